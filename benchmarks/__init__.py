"""Measures the product beside its baselines, and prints the tables in the docs."""
