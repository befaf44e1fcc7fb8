"""The studies of the quality benchmarks, with other options for their factors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks import STUDIES
from tests.studies import Study
from tuner.spec.metric import Metric

LAST_SPLIT = Path(__file__).parent / "last-split"  # It has the dated studies, with the `last` split.
DATA_SETS = ["amazon-beauty", "amazon-sports", "online-retail", "movietweetings"]
METRIC = Metric("ndcg", 10)

EVERY_KIND = "*"
Recipe = Mapping[str, Mapping[str, Any]]  # options by factor kind


def open_study(name: str, data: Path, work: Path, recipe: Recipe | None = None) -> Study:
    """Opens a study that holds out each user's last items."""
    path = next(path for folder in (LAST_SPLIT, STUDIES) if (path := folder / f"{name}.toml").exists())
    study, recipe = Study(path, data=data / name, dir=work), recipe or {}
    factors = {
        label: factor.with_options({**recipe.get(EVERY_KIND, {}), **recipe.get(factor.kind, {})})
        for label, factor in study.file.factors.items()
    }
    study.file = study.file.model_copy(update={"metric": str(METRIC), "factors": factors})
    return study
