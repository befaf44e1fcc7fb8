"""Writes the split, for training outside models."""

import csv
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from factors.data import Attribute, Indices
from factors.events.log import Log
from factors.events.moments import window_name
from factors.events.splitting import select_events
from factors.files import replacing
from factors.formulas import FormulaGuard, guarded
from factors.tables.names import plain


def write_split(log: Log, folder: Path, checked: Callable[[Path], Path]) -> int:
    """Writes the events that the factors are fitted on, and the pairs that tuning and testing hold out.

    With several windows, each also gets a file of its training events. `checked` may refuse a path before
    anything is written. Returns how many IDs got an apostrophe because a spreadsheet would run them.
    """
    tune, test, _ = select_events(log)
    everything = np.ones(len(log.users), bool)
    training = {"train.csv": tune[0].train, "test-train.csv": test[0].train, "final-train.csv": everything}
    if len(tune + test) > 2:
        training |= {f"train-{window_name(fold.cut.start or 0)}.csv": fold.train for fold in tune + test}
    held_out = {"tune.csv": tune, "test.csv": test}
    paths = {name: checked(folder / name) for name in (*training, *held_out)}
    items, times, guard = log.item_labels(log.item_ids), log.times and log.times.labels(), FormulaGuard()

    def pairs(rows: NDArray[np.intp]) -> dict[str, Sequence[str]]:
        return {
            "user": guard.cells(_cells(log.user_ids, log.users[rows])),
            "item": guard.cells(_cells(items, log.items[rows])),
        }

    by_time, others = np.lexsort((log.steps, log.users)), _other_columns(log)
    for name, is_training in training.items():
        rows = by_time[is_training[by_time]]
        columns = pairs(rows) | ({"time": _cells(times, log.steps[rows])} if times else {})
        columns |= {header: _cells(column.values, column.codes[rows]) for header, column in others.items()}
        _write_csv(paths[name], columns)
    for name, folds in held_out.items():
        _write_csv(paths[name], pairs(log.latest_rows(np.any([f.asked.held_out for f in folds], axis=0))))
    return guard.count


def _other_columns(log: Log) -> dict[str, Attribute]:
    """The log's other columns by their headers, guarded against spreadsheets. Code -1 gives an empty cell."""
    events, found = log.options.events, {}
    for name, column in log.other_columns.items():
        if events.ordered or plain(name) != plain(events.time or "time"):
            header = f"{name} in the log" if plain(name) in ("user", "item", "time") else guarded(name)
            found[header] = Attribute(column.codes, [*map(guarded, column.values), ""])
    return found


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
