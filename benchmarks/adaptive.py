"""What the adaptive blend costs the reference study and a served model, and what it finds in noise."""

import time
import tomllib
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import STUDIES
from benchmarks.tables import markdown
from tests.candidates import study_of
from tests.studies import Study

SEEDS = 20
LISTS, LENGTH, COLUMNS = 2000, 50, ("a", "b", "c")
REQUESTS = 500
ROUNDS = 3


def run(data: Path, work: Path) -> str:
    figures = in_noise(work) | costs(data, work)  # in this order, so that the costs hold no compiling
    return markdown(["Figure", "Measured"], [list(figure) for figure in figures.items()])


def costs(data: Path, work: Path) -> dict[str, str]:
    table = tomllib.loads((STUDIES / "amazon-sports.toml").read_text(encoding="utf-8"))
    seconds = []
    for n, adaptive in enumerate((False, True) * ROUNDS):  # in turns, as the host's speed varies
        keys = {"search": {"adaptive": adaptive}}
        study = Study(table | keys, data=data / "amazon-sports", dir=work / f"run-{n}")
        began = time.process_time()
        report = study.run(workers=1)
        seconds.append(time.process_time() - began)
    assert report.adaptive
    models, times = [study.fit(report.best), study.fit(report.adaptive)], np.empty((REQUESTS, 2))
    for request, model in np.ndindex(times.shape):
        began = time.process_time()
        models[model].recommend(user=study.folds.test[0].train.user_ids[request])
        times[request, model] = time.process_time() - began
    without, with_it = min(seconds[::2]), min(seconds[1::2])
    plain, reordered = np.median(times, axis=0) * 1e3
    return {
        "The reference study on one worker": f"{with_it:.0f} s against {without:.0f} s without it: "
        f"{with_it / without - 1:+.0%}",
        "Its model's median request": f"{reordered:.1f} ms against {plain:.1f} ms for the plain winner",
    }


def in_noise(work: Path) -> dict[str, str]:
    """Lists with one click each, and columns that know nothing of it."""
    counts: Counter[str] = Counter()
    rows = np.arange(LISTS * LENGTH)
    for seed in range(SEEDS):
        random = np.random.default_rng(seed)
        frame = pd.DataFrame({name: random.random(len(rows)) for name in COLUMNS})
        frame["request"], frame["item"] = np.divmod(rows, LENGTH)
        frame["clicked"] = frame["item"] == random.integers(LENGTH, size=LISTS).repeat(LENGTH)
        report = study_of(frame, work / f"noise-{seed}", COLUMNS, search={}).run(workers=1)
        assert report.adaptive
        recommended = report.recommended is report.adaptive
        counts["In noise, recommended"] += recommended
        counts["In noise, recommended and called a gain"] += recommended and report.outcome == "gain"
    return {label: f"{count} of {SEEDS} seeds" for label, count in counts.items()}
