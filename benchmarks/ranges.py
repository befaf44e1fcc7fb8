"""A range with 24 fits against a grid of 100 points over the same values, for EASE and for ALS."""

import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tuner
from benchmarks.tables import markdown
from factors.ranges import Range

LOGS = ["ifdb", "foursquare"]
SEEDS = 5  # The first is the default.
ITEMS, USERS = 2000, 2000  # A sample of the log keeps the grids to a few minutes.
# For each option, the ends of its logarithmic range and its number of points in the grid.
CASES = {
    "ease": {"l2": (10.0, 5000.0, 100)},
    "als": {"dimensions": (8, 64, 4), "l2": (1.0, 300.0, 5), "confidence": (1.0, 50.0, 5)},
}


@dataclass(frozen=True)
class Outcome:
    report: tuner.Report
    cpu_seconds: float
    peak_bytes: int


def run(data: Path, work: Path) -> str:
    rows = [row for log in LOGS for row in compare(data, log, work)]
    header = ["Log", "Options", "Grid's NDCG@10", "Range, against it", "On test", "CPU time", "Peak disk"]
    return markdown(header, rows)


def compare(data: Path, log: str, work: Path) -> list[list[str]]:
    events, rows = sample(pd.read_csv(data / log / "events.csv.gz")), []
    for kind, options in CASES.items():
        ranges = {name: Range(low=low, high=high, log=True) for name, (low, high, _) in options.items()}
        tables = {name: of_option.as_table() for name, of_option in ranges.items()}
        lists = {name: list(map(ranges[name].at, np.linspace(0, 1, n))) for name, (*_, n) in options.items()}
        study(events[: len(events) // 8], kind, tables, work, fits=9)  # loads libraries and compiled code
        grid = study(events, kind, lists, work)
        ranged = [study(events, kind, tables, work, seed=seed) for seed in range(SEEDS)]
        tune = [outcome.report.best.tune / grid.report.best.tune - 1 for outcome in ranged]
        test = [outcome.report.best.test / grid.report.best.test - 1 for outcome in ranged]
        seconds = np.mean([outcome.cpu_seconds for outcome in ranged])
        peak = max(outcome.peak_bytes for outcome in ranged)
        rows.append(
            [
                log,
                f"`{kind}`: {', '.join(f'`{name}`' for name in options)}",
                f"{grid.report.best.tune:.4f}",
                f"{np.mean(tune):+.2%} ({min(tune):+.2%} to {max(tune):+.2%})",
                f"{np.mean(test):+.1%}",
                f"{seconds / grid.cpu_seconds:.2f} of {grid.cpu_seconds:.0f} s",
                f"{peak / grid.peak_bytes:.3f} of {grid.peak_bytes / 1e6:,.0f} MB",
            ]
        )
    return rows


def sample(events: pd.DataFrame) -> pd.DataFrame:
    """The events of the most active users with the most popular items."""
    events = events[events.item.isin(events.item.value_counts().index[:ITEMS])]
    return events[events.user.isin(events.user.value_counts().index[:USERS])]


def study(events: pd.DataFrame, kind: str, options: dict[str, Any], work: Path, **search: int) -> Outcome:
    """Runs a whole study of the factor and popularity, with one worker and from no store."""
    table = {
        "metric": "ndcg@10",
        "events": {"data": events[["user", "item"]]},
        "factors": {kind: {"kind": kind, **options}, "popular": {"kind": "popularity"}},
        "search": {"adaptive": False, **search},
    }
    folder, ended, began = work / "state", threading.Event(), time.process_time()
    with ThreadPoolExecutor(1) as watcher:
        watching = watcher.submit(_watch, folder, ended)
        try:
            report = tuner.Study(table, dir=folder).run(workers=1)
        finally:
            ended.set()
    peak_bytes, seconds_of_watcher = watching.result()
    cpu_seconds = time.process_time() - began - seconds_of_watcher
    shutil.rmtree(folder)
    return Outcome(report, cpu_seconds, peak_bytes)


def _watch(folder: Path, ended: threading.Event) -> tuple[int, float]:
    """Returns the folder's largest size, and the CPU time that it took to watch it."""
    peak = 0
    while not ended.wait(0.25):
        peak = max(peak, _bytes_in(folder))
    return max(peak, _bytes_in(folder)), time.thread_time()


def _bytes_in(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):  # The run has just removed it.
                total += Path(parent, name).stat().st_size
    return total
