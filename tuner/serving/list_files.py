"""Writes users' lists as they come, so that memory doesn't grow with the number of users."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import duckdb
import numpy as np
from numpy.typing import NDArray

from factors.errors import InputError, TunerError
from factors.files import DRAFT_SUFFIX, replacing
from factors.formulas import FormulaGuard
from factors.tables.frames import as_frame
from factors.tables.sql import connect, identifier, literal, reason


class OutputBlock(NamedTuple):
    """Some users' lists."""

    users: Sequence[str]
    items: Sequence[NDArray[np.object_]]  # each user's IDs, best first
    numbers: NDArray[np.float64]  # columns × all those items

    def guarded(self, guard: FormulaGuard) -> "OutputBlock":
        """With an apostrophe before each ID that a spreadsheet would run."""
        items = [np.array(guard.cells(ids.tolist()), dtype=object) for ids in self.items]
        return OutputBlock(guard.cells(self.users), items, self.numbers)


def write_table(path: Path, blocks: Iterable[OutputBlock], owner: str, number_columns: Sequence[str]) -> int:
    """Writes CSV or Parquet, by the ending, and returns how many IDs were guarded. Parquet's never are.

    `owner` names the first column. DuckDB can't append to either format, so rows are gathered on disk first.
    """
    form, guard = path.suffix.lower().removeprefix("."), FormulaGuard()
    columns = [f"{identifier(owner)} VARCHAR, item VARCHAR, rank INTEGER"]
    columns += [f"{identifier(name)} DOUBLE" for name in number_columns]
    with (
        replacing(path) as draft,
        TemporaryDirectory(DRAFT_SUFFIX, ".", path.parent.absolute()) as scratch,
        connect() as connection,
    ):
        try:
            connection.execute(
                f"""SET threads = 1; SET memory_limit = '{256 + 8 * len(number_columns)}MB';
                    ATTACH {literal(str(Path(scratch, "rows")))} AS scratch;
                    CREATE TABLE scratch.lists ({", ".join(columns)})"""
            )
            for block in blocks:
                _insert(connection, block.guarded(guard) if form == "csv" else block)
            options = f"FORMAT {form}, USE_TMP_FILE false"  # DuckDB's own draft would be readable by all
            connection.execute(f"COPY scratch.lists TO {literal(str(draft.absolute()))} ({options})")
        except duckdb.OperationalError as error:
            raise TunerError(f"Can't write {path}: {reason(error)}. Fix that and run again.") from None
    return guard.count


def write_submission(path: Path, blocks: Iterable[OutputBlock]) -> int:
    """Writes the Nameling challenge's form: a line for each user, with the ID and the items between tabs.

    Returns how many IDs were guarded.
    """
    guard = FormulaGuard()
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        for block in blocks:
            for user, items in zip(block.users, block.items, strict=True):
                cells = [user, *items.tolist()]
                if re.search(r"[\t\r\n]", "".join(cells)):
                    raise InputError(
                        f"{path}: an ID in the list of {user!r} holds a tab or a line break, "
                        "which a submission file can't. Write CSV or Parquet."
                    )
                file.write("\t".join(guard.cells(cells)) + "\n")
    return guard.count


def lists_frame(blocks: Iterable[OutputBlock], owner: str, number_columns: Sequence[str]) -> Any:
    parts = [_columns(block) for block in blocks]
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    names = [owner, "item", "rank", *number_columns]
    return as_frame(dict(zip(names, columns or [np.empty(0)] * len(names), strict=True)))


def _columns(block: OutputBlock) -> list[NDArray[Any]]:
    lengths = [len(items) for items in block.items]
    return [
        np.repeat(np.array(block.users, dtype=object), lengths),
        np.concatenate(block.items),
        np.concatenate([np.arange(1, length + 1) for length in lengths]),
        *block.numbers,
    ]


def _insert(connection: duckdb.DuckDBPyConnection, block: OutputBlock) -> None:
    connection.register("block", {f"c{n}": array for n, array in enumerate(_columns(block))})
    connection.execute("INSERT INTO scratch.lists FROM block")
