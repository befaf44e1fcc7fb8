"""Writes the split, for training outside models."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from factors.data import Indices
from factors.errors import InputError, TunerError
from factors.inputs.attributes import same_file
from factors.inputs.holding_out import latest_rows
from factors.inputs.log import Log
from factors.inputs.splitting import divide
from factors.inputs.summary import Summary


def write_split(log: Log, folder: Path) -> Summary:
    """train.csv has each training event; tune.csv and test.csv have each held-out pair."""
    paths = [folder / name for name in ("train.csv", "tune.csv", "test.csv")]
    for path in paths:
        if any(same_file(path, source) for source in log.input_files()):
            raise InputError(
                f"{path} is an input of the study, and would be overwritten. Choose another folder."
            )
    division = divide(log)
    train = np.flatnonzero(division.train)
    train = train[np.lexsort((log.steps[train], log.users[train]))]
    items = [log.spellings.get(item, item) for item in log.item_ids]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        all_rows = (train, latest_rows(log, division.tune), latest_rows(log, division.test))
        for path, rows in zip(paths, all_rows, strict=True):
            columns = {"user": _cells(log.user_ids, log.users[rows]), "item": _cells(items, log.items[rows])}
            if log.times and rows is train:
                columns["time"] = _cells(log.times.labels(), log.steps[rows])
            _write(path, columns)
    except (FileExistsError, NotADirectoryError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"{error.filename}: {str(error.strerror).lower()}. Choose another folder.") from None
    except OSError as error:
        raise TunerError(f"{folder}: can't write the split: {error.strerror}.") from None
    return division.summary


def _cells(labels: Sequence[str], codes: Indices) -> list[str]:
    return [labels[code] for code in codes.tolist()]


def _write(path: Path, columns: dict[str, list[str]]) -> None:
    """Renamed into place, so that a file cut short is never trained on."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(columns)
            writer.writerows(zip(*columns.values(), strict=True))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
