"""Serves a ranking of a study's combinations and optuna-dashboard, both read-only and private."""
