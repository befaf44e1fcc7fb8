"""Writes the split, for training outside models."""

import csv
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from factors.data import Indices
from factors.events.log import Log
from factors.events.moments import window_name
from factors.events.splitting import select_events
from factors.files import replacing
from factors.formulas import FormulaGuard


def write_split(log: Log, folder: Path, checked: Callable[[Path], Path]) -> int:
    """Writes the events that the factors are fitted on, and the pairs that tuning and testing hold out.

    With several windows, each also gets a file of its training events. `checked` may refuse a path before
    anything is written. Returns how many IDs got an apostrophe because a spreadsheet would run them.
    """
    tune, test, _ = select_events(log)
    training = {"train.csv": tune[0], "test-train.csv": test[0]}
    if len(tune + test) > 2:
        training |= {f"train-{window_name(fold.cut.start or 0)}.csv": fold for fold in tune + test}
    held_out = {"tune.csv": tune, "test.csv": test}
    paths = {name: checked(folder / name) for name in (*training, *held_out)}
    items, times, guard = log.item_labels(log.item_ids), log.times and log.times.labels(), FormulaGuard()

    def pairs(rows: NDArray[np.intp]) -> dict[str, Sequence[str]]:
        return {
            "user": guard.cells(_cells(log.user_ids, log.users[rows])),
            "item": guard.cells(_cells(items, log.items[rows])),
        }

    by_time = np.lexsort((log.steps, log.users))
    for name, fold in training.items():
        rows = by_time[fold.train[by_time]]
        _write_csv(paths[name], pairs(rows) | ({"time": _cells(times, log.steps[rows])} if times else {}))
    for name, folds in held_out.items():
        _write_csv(paths[name], pairs(log.latest_rows(np.any([f.asked.held_out for f in folds], axis=0))))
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
