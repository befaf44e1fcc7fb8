"""Lists of candidates that a first stage offered, in place of an event log."""
