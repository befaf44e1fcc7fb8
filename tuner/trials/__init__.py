"""Trials in SQL, in Optuna's schema. The database alone says what is done."""
