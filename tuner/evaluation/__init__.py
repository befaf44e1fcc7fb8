"""Scores weight sets: many on the tuning users, or a few on any holdout."""
