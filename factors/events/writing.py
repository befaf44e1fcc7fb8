"""Writes the split, for training outside models."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from factors.data import Indices
from factors.events.log import Log
from factors.events.splitting import select_events
from factors.files import replacing
from factors.formulas import FormulaGuard

SPLIT_FILES = ("train.csv", "test-train.csv", "tune.csv", "test.csv")


def write_split(log: Log, folder: Path) -> int:
    """Writes the training events of the tuning and of the test users, and each group's held-out pairs.

    Returns how many IDs got an apostrophe because a spreadsheet would run them.
    """
    tune, test, _ = select_events(log)
    items, guard = log.item_labels(log.item_ids), FormulaGuard()
    events = [np.flatnonzero(fold.train) for fold in (tune[0], test[0])]
    all_rows = [rows[np.lexsort((log.steps[rows], log.users[rows]))] for rows in events]
    all_rows += [
        log.latest_rows(np.any([fold.asked.held_out for fold in folds], axis=0)) for folds in (tune, test)
    ]
    for name, rows in zip(SPLIT_FILES, all_rows, strict=True):
        columns = {
            "user": guard.cells(_cells(log.user_ids, log.users[rows])),
            "item": guard.cells(_cells(items, log.items[rows])),
        }
        if log.times and "train" in name:
            columns["time"] = _cells(log.times.labels(), log.steps[rows])
        _write_csv(folder / name, columns)
    return guard.count


def _write_csv(path: Path, columns: dict[str, Sequence[str]]) -> None:
    # Some versions of `csv` leave a carriage return unquoted, and what follows it would start a row.
    has_returns = any("\r" in cell for cells in columns.values() for cell in set(cells))
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(
            file, lineterminator="\n", quoting=csv.QUOTE_ALL if has_returns else csv.QUOTE_MINIMAL
        )
        writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))


def _cells(labels: Sequence[str], codes: Indices) -> list[str]:
    return [labels[code] for code in codes.tolist()]
