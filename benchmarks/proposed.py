"""Takes a backtest's first part through the default workflow, as a user would: init, run, export and fit."""

import json
import re
import resource
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

import tuner


@dataclass(frozen=True)
class Proposed:
    """What `init`'s study came to."""

    study: dict[str, Any]
    report: dict[str, Any]
    model: tuner.Model  # as loaded from its folder
    cpu_seconds: float  # of `tuner run`

    @property
    def claimed(self) -> float:
        """The test score that the report gave for the weights that it recommended."""
        return float(self.report["recommended"]["test"])

    @property
    def lists_repeats(self) -> bool:
        return self.study["split"].get("exclude_seen") is False


def tune_proposal(events: pd.DataFrame, folder: Path, metric: str, *init_arguments: str) -> Proposed:
    """Runs the study that `init` proposes for these events, edited only for the metric."""
    folder.mkdir(parents=True)
    log, study, weights = folder / "events.csv", folder / "study.toml", folder / "weights.json"
    events.to_csv(log, index=False)
    run_tuner("init", log, *init_arguments, "-o", study)
    text = with_metric(study.read_text(encoding="utf-8"), metric)
    study.write_text(text, encoding="utf-8")
    before = _cpu_seconds_of_children()
    report = run_tuner("run", study, "--workers", 1)
    cpu_seconds = _cpu_seconds_of_children() - before
    run_tuner("export", study, "-o", weights)
    run_tuner("fit", study, "--weights", weights, "-o", folder / "model")
    return Proposed(tomllib.loads(text), report, tuner.load(folder / "model"), cpu_seconds)


def with_metric(study_text: str, metric: str) -> str:
    return re.sub(r"(?m)^metric = .*", f'metric = "{metric}"', study_text)


def items_in(recommended: list[tuple[str, float]]) -> list[str]:
    return [item for item, _ in recommended]


def run_tuner(*arguments: object) -> Any:
    """Runs a command, and returns its JSON."""
    command = [sys.executable, "-m", "tuner", *map(str, arguments), "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise subprocess.SubprocessError(result.stderr)
    return json.loads(result.stdout)


def _cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
