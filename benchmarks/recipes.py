"""The studies of the quality benchmarks, with other options for their factors."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks import STUDIES
from tuner.proposal import proposing as init
from tuner.spec.metric import Metric
from tuner.study import Study

DATA_SETS = ["amazon-beauty", "amazon-sports", "online-retail", "movietweetings"]
METRIC = Metric("ndcg", 10)

EVERY_KIND = "*"
Recipe = Mapping[str, Mapping[str, Any]]  # options by factor kind


def open_study(name: str, data: Path, work: Path, recipe: Recipe | None = None) -> Study:
    study, recipe = Study(STUDIES / f"{name}.toml", data=data / name, dir=work), recipe or {}
    factors = {
        label: factor.with_options({**recipe.get(EVERY_KIND, {}), **recipe.get(factor.kind, {})})
        for label, factor in study.file.factors.items()
    }
    study.file = study.file.model_copy(update={"metric": str(METRIC), "factors": factors})
    return study


def proposed_recipe() -> Recipe:
    """What `tuner init` writes. The kinds that it doesn't propose get the floor and scale of popularity."""
    tables = tomllib.loads(init.FACTORS + init.FACTORS_WITH_TIME)["factors"].values()
    recipe = {table.pop("kind"): table for table in tables}
    return recipe | {EVERY_KIND: recipe["popularity"]}
