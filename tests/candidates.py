"""Made-up lists of candidates, and studies of them."""

import numpy as np
import pandas as pd

from tuner import Study

PLANTED = {"ctr": 0.6, "margin": 0.3, "fresh": 0.1, "noise": 0.0}


def shown(n_lists=120, longest=30, seed=0, n_items=400):
    """Lists of many lengths, a day apart. Their three best under PLANTED have the grades 3, 2 and 1."""
    random = np.random.default_rng(seed)
    lengths = random.integers(4, longest + 1, n_lists)
    requests = np.arange(n_lists).repeat(lengths)
    frame = pd.DataFrame(
        {
            "request": [f"r{n}" for n in requests],
            "item": [f"i{n}" for length in lengths for n in random.choice(n_items, length, replace=False)],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(requests, "D"),
            **{name: random.uniform(0.05, 1, len(requests)).round(6) for name in PLANTED},
        }
    )
    merit = sum(weight * np.log(frame[name]) for name, weight in PLANTED.items())
    place = merit.groupby(frame.request).rank(ascending=False, method="first")
    return frame.assign(clicked=(4 - place).clip(lower=0).astype(int))


def study_of(frame, folder, names=("ctr", "margin"), *, options=None, keys=None, **tables):
    source = {"data": frame} if hasattr(frame, "columns") else {"path": str(frame)}
    study = {
        "metric": "ndcg@10",
        "candidates": source | {"user": "request", "label": "clicked"} | (keys or {}),
        "factors": {name: {"kind": "column"} | (options or {}) for name in names},
        "search": {"trials": 48},
    }
    return Study(study | tables, dir=folder)
