"""Measures the product beside its baselines, and prints the tables in the docs."""

from pathlib import Path

STUDIES = Path(__file__).parents[1] / "studies"
STUDIES_0_1 = Path(__file__).parent / "studies-0.1"  # as that release had them, where they have changed
