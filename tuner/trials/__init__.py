"""Stores trials in SQLite or PostgreSQL, in Optuna's schema. The database is the only record of progress."""
