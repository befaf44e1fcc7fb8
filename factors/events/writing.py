"""Writes the split, for training outside models."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from factors.data import Indices
from factors.events.log import Log
from factors.events.splitting import divide
from factors.files import replacing

SPLIT_FILES = ("train.csv", "test-train.csv", "tune.csv", "test.csv")


def write_split(log: Log, folder: Path) -> None:
    """The events that train for the tuning users and for the test users, and each group's held-out pairs."""
    division, items = divide(log), log.item_labels(log.item_ids)
    stages = (division.tune, division.test)
    events = [np.flatnonzero(stage.train) for stage in stages]
    all_rows = [rows[np.lexsort((log.steps[rows], log.users[rows]))] for rows in events]
    all_rows += [log.latest_rows(stage.held_out) for stage in stages]
    for name, rows in zip(SPLIT_FILES, all_rows, strict=True):
        columns = {"user": _cells(log.user_ids, log.users[rows]), "item": _cells(items, log.items[rows])}
        if log.times and "train" in name:
            columns["time"] = _cells(log.times.labels(), log.steps[rows])
        with replacing(folder / name) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(columns)
            writer.writerows(zip(*columns.values(), strict=True))


def _cells(labels: Sequence[str], codes: Indices) -> list[str]:
    return [labels[code] for code in codes.tolist()]
