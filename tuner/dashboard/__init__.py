"""A ranking and optuna-dashboard on a study's database, made read-only and kept private."""
