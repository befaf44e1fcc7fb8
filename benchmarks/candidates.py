"""50,000 lists of 200 candidates with six scores: from the frame to the verdict, and one trial."""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.commands import watch_module
from benchmarks.searches import time_search
from benchmarks.tables import markdown
from tests.studies import Study

LISTS, LENGTH, ITEMS, K = 50_000, 200, 100_003, 10
PLANTED = {"ctr": 0.4, "cvr": 0.25, "similar": 0.2, "margin": 0.1, "fresh": 0.05, "noise": 0.0}
FLOOR, SHARPNESS = 0.01, 4
SPLITS = {
    "The default: 5,000 and 20,000": {},
    "All: 25,000 each": {"tune_users": 25_000, "test_users": 25_000},
}


def run(data: Path, work: Path) -> str:
    rows = []
    for name, split in SPLITS.items():
        usage = watch_module(work, "benchmarks.candidates", tempfile.mkdtemp(dir=work), json.dumps(split))
        found = usage.result
        error = max(abs(found["weights"].get(factor, 0) - weight) for factor, weight in PLANTED.items())
        sizes = [f"{size / 1e9:.2f} GB" for size in (usage.private_bytes, found["frame"])]
        rows.append([name, f"{found['seconds']:.0f} s", *sizes, found["outcome"], f"{error:.3f}"])
    header = [
        "Lists",
        "CPU time",
        "Peak private memory",
        "Of it, the frame",
        "Outcome",
        "Weights' error",
    ]
    return "\n\n".join([markdown(header, rows), _trials(work)])


def shown(n_lists: int = LISTS) -> pd.DataFrame:
    """Each list has one click, drawn in proportion to a power of the planted blend."""
    random, shape = np.random.default_rng(0), (n_lists, LENGTH)
    common, merit, columns = random.standard_normal(shape, np.float32), random.gumbel(size=shape), {}
    for name, weight in PLANTED.items():
        columns[name] = scores = np.exp(0.4 * common + random.normal(0, 0.7, shape))
        merit += SHARPNESS * weight * _log_d(scores)
    first, stride = random.integers(1, ITEMS, (2, n_lists, 1))
    columns |= {
        "request": np.arange(n_lists).repeat(LENGTH),
        "item": (first + stride * np.arange(LENGTH)) % ITEMS,
        "clicked": (merit == merit.max(axis=1, keepdims=True)).astype(np.int64),
    }
    return pd.DataFrame({name: column.ravel() for name, column in columns.items()}, copy=False)


def study_of(frame: pd.DataFrame, folder: Path, split: dict[str, int]) -> Study:
    candidates = {"data": frame, "user": "request", "label": "clicked"}
    factors = {name: {"kind": "column"} for name in PLANTED}
    study = {"metric": f"ndcg@{K}", "candidates": candidates, "split": split, "factors": factors}
    return Study(study, dir=folder)


def _log_d(scores: np.ndarray) -> np.ndarray:
    return np.log(FLOOR + (1 - FLOOR) * scores / scores.max(axis=1, keepdims=True))


def _trials(work: Path) -> str:
    frame, rows = shown(), []
    for split in SPLITS.values():
        study = study_of(frame, Path(tempfile.mkdtemp(dir=work)), split)
        study.build()
        timing, theirs = time_search(study), _numpy_seconds(frame, study)
        times = [f"{timing.preparation:.1f} s", f"{timing.trial * 1e3:.2f} ms", f"{theirs * 1e3:.1f} ms"]
        rows.append([f"{len(study.folds.tune[0].requests):,}", *times, f"{theirs / timing.trial:.0f}×"])
    return markdown(["Tuning lists", "Indexing", "A trial", "NumPy blend and sort", "Ratio"], rows)


def _numpy_seconds(frame: pd.DataFrame, study: Study) -> float:
    """The best of five calls on the tuning lists, with float32 logarithms worked out beforehand."""
    (tune,) = study.folds.tune
    lists = [int(tune.train.user_ids[user]) for user in tune.requests.rows]
    tables = {name: frame[name].to_numpy().reshape(-1, LENGTH)[lists] for name in (*PLANTED, "clicked")}
    logs = np.stack([_log_d(tables[name]).astype(np.float32).ravel() for name in PLANTED])
    weights, discounts = np.float32([*PLANTED.values()]), 1 / np.log2(np.arange(K) + 2)
    times = []
    with threadpool_limits(1):
        for _ in range(5):
            began = time.perf_counter()
            best = (-weights @ logs).reshape(-1, LENGTH).argsort(axis=1)[:, :K]
            score = (np.take_along_axis(tables["clicked"], best, axis=1) @ discounts).mean()
            times.append(time.perf_counter() - began)
    (ours,) = study.evaluate(PLANTED).metrics.values()
    if abs(score - ours) > 1e-3 * ours:
        raise AssertionError(f"the baseline scores {score}, and we score {ours}")
    return min(times)


def _frame_to_verdict(folder: str, split: str) -> None:
    frame = shown()
    began = time.process_time()
    report = study_of(frame, Path(folder), json.loads(split)).run(workers=1)
    found = {"seconds": time.process_time() - began, "frame": int(frame.memory_usage().sum())}
    print(json.dumps(found | {"outcome": report.outcome, "weights": report.best.weight_set.weights}))


if __name__ == "__main__":
    _frame_to_verdict(*sys.argv[1:])
