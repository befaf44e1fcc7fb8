"""Measures the product beside its baselines, and prints the tables in the docs."""

from pathlib import Path

STUDIES = Path(__file__).parents[1] / "studies"
