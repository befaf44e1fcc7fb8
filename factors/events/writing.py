"""Writes the split, for training outside models."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from factors.data import Indices
from factors.events.holding_out import latest_rows
from factors.events.log import Log
from factors.events.splitting import divide
from factors.files import replacing

SPLIT_FILES = ("train.csv", "tune.csv", "test.csv")


def write_split(log: Log, folder: Path) -> None:
    """train.csv has each training event; tune.csv and test.csv have each held-out pair."""
    division = divide(log)
    train = np.flatnonzero(division.train)
    train = train[np.lexsort((log.steps[train], log.users[train]))]
    items = log.item_labels()
    all_rows = (train, latest_rows(log, division.tune), latest_rows(log, division.test))
    for name, rows in zip(SPLIT_FILES, all_rows, strict=True):
        columns = {"user": _cells(log.user_ids, log.users[rows]), "item": _cells(items, log.items[rows])}
        if log.times and rows is train:
            columns["time"] = _cells(log.times.labels(), log.steps[rows])
        with replacing(folder / name) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(columns)
            writer.writerows(zip(*columns.values(), strict=True))


def _cells(labels: Sequence[str], codes: Indices) -> list[str]:
    return [labels[code] for code in codes.tolist()]
