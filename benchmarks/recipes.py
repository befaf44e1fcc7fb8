"""The studies of the quality benchmarks, with other options for their factors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks import STUDIES, STUDIES_0_1
from tests.studies import Study
from tuner.spec.metric import Metric

DATA_SETS = ["amazon-beauty", "amazon-sports", "online-retail", "movietweetings"]
METRIC = Metric("ndcg", 10)

EVERY_KIND = "*"
Recipe = Mapping[str, Mapping[str, Any]]  # options by factor kind


def open_study(name: str, data: Path, work: Path, recipe: Recipe | None = None) -> Study:
    """With the split and the factors of release 0.1, so that figures compare across releases."""
    path = next(path for folder in (STUDIES_0_1, STUDIES) if (path := folder / f"{name}.toml").exists())
    study, recipe = Study(path, data=data / name, dir=work), recipe or {}
    factors = {
        label: factor.with_options({**recipe.get(EVERY_KIND, {}), **recipe.get(factor.kind, {})})
        for label, factor in study.file.factors.items()
    }
    study.file = study.file.model_copy(update={"metric": str(METRIC), "factors": factors})
    return study
