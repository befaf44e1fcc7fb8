"""`tuner init`: from a log to a study that suits it."""
