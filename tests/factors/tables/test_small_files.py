"""Small Parquet and JSON files are read together, with the result of reading them one by one."""

import gzip
import json

import pandas as pd
import pytest

from factors.errors import InputError
from factors.tables import loading
from factors.tables.options import TableOptions
from factors.tables.reading import read_table

ROWS = [{"user": f"u{n}", "item": n, "ITEM ": "x", "about": {"price": n + 0.5}} for n in range(9)]


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pd.DataFrame(rows or ROWS)[: len(rows)].to_parquet(path, row_group_size=2)
    else:
        lines = "".join(json.dumps(row) + "\n" for row in rows).encode()
        path.write_bytes(gzip.compress(lines) if path.suffix == ".gz" else lines)


def outcome(folder):
    try:
        with read_table(TableOptions(path=("log",)), folder, "events", ["user"]) as table:
            cells = table.connection.sql("FROM cells").fetchall()
            columns = dict(zip(table.names, zip(table.types, *cells, strict=True), strict=True))
            return columns, [table.place(row) for row in range(len(table))]
    except InputError as error:
        return str(error)


def changed(rows, **cells):
    return [{key: cell for key, cell in (row | cells).items() if cell is not None} for row in rows]


@pytest.mark.parametrize("ending", ["parquet", "jsonl", "jsonl.gz"])
@pytest.mark.parametrize(
    "middle",
    [
        ROWS[3:6],
        [],
        changed(ROWS[3:6], user=None),
        changed(ROWS[3:6], user=None, User="u"),
        changed(ROWS[3:6], item="text"),
        changed(ROWS[3:6], about=None, more=1),
        [dict(reversed(row.items())) for row in ROWS[3:6]],
        "cut short",
    ],
)
def test_joined_files_read_as_they_do_one_by_one(tmp_path, monkeypatch, ending, middle):
    paths = [tmp_path / f"log/day={n}/part[{n}].{ending}" for n in range(3)]
    for path, rows in zip(
        paths, [ROWS[:3], ROWS if middle == "cut short" else middle, ROWS[6:]], strict=True
    ):
        write(path, rows)
    if middle == "cut short":
        paths[1].write_bytes(paths[1].read_bytes()[:-9])
    with monkeypatch.context() as patch:
        if middle == ROWS[3:6] and list(middle[0]) == list(ROWS[0]):
            patch.delattr(loading, "_load_alone")  # These files must be joined.
        joined = outcome(tmp_path)
    monkeypatch.setattr(loading, "SMALL_FILE", 0)
    assert joined == outcome(tmp_path)
