"""Tables in, score matrices out. Nothing here knows about ranking, search or trial storage."""
