"""Keeps the study's [rules] in a list. Testing, `recommend` and the served models all do that here."""
