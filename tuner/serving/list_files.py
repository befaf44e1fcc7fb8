"""Writes users' lists as they come, so that memory doesn't grow with the number of users."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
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

ROWS_AT_ONCE = 50_000  # An insert takes milliseconds, however few rows it has.


class OutputBlock(NamedTuple):
    """Some users' lists, one after another."""

    users: Sequence[str]
    lengths: NDArray[np.intp]  # (users,)
    items: NDArray[np.object_]  # (rows,): each user's IDs, best first
    numbers: NDArray[np.float64]  # (columns, rows)

    @classmethod
    def joined(cls, blocks: Iterable["OutputBlock"]) -> "OutputBlock":
        users, lengths, items, numbers = zip(*blocks, strict=True)
        return cls(list(chain(*users)), np.concatenate(lengths), np.concatenate(items), np.hstack(numbers))

    def guarded(self, guard: FormulaGuard) -> "OutputBlock":
        """With an apostrophe before each ID that a spreadsheet would run."""
        items = np.array(guard.cells(self.items.tolist()), dtype=object)
        return self._replace(users=guard.cells(self.users), items=items)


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
            for block in _in_larger_blocks(blocks):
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
            items = iter(block.items.tolist())
            for user, length in zip(block.users, block.lengths.tolist(), strict=True):
                cells = [user, *islice(items, length)]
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


def _in_larger_blocks(blocks: Iterable[OutputBlock]) -> Iterator[OutputBlock]:
    waiting, n_rows = [], 0
    for block in blocks:
        waiting.append(block)
        n_rows += len(block.items)
        if n_rows >= ROWS_AT_ONCE:
            yield OutputBlock.joined(waiting)
            waiting, n_rows = [], 0
    if waiting:
        yield OutputBlock.joined(waiting)


def _columns(block: OutputBlock) -> list[NDArray[Any]]:
    lengths = block.lengths
    ranks = np.arange(1, len(block.items) + 1) - np.repeat(lengths.cumsum() - lengths, lengths)
    return [np.repeat(np.array(block.users, dtype=object), lengths), block.items, ranks, *block.numbers]


def _insert(connection: duckdb.DuckDBPyConnection, block: OutputBlock) -> None:
    connection.register("block", {f"c{n}": array for n, array in enumerate(_columns(block))})
    connection.execute("INSERT INTO scratch.lists FROM block")
