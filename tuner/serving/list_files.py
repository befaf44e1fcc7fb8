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
from factors.tables.frames import as_frame
from factors.tables.sql import connect, identifier, literal, reason


class ListBlock(NamedTuple):
    users: Sequence[str]
    items: Sequence[NDArray[np.object_]]  # each user's IDs, best first
    numbers: NDArray[np.float64]  # columns × all those items


def write_table(path: Path, blocks: Iterable[ListBlock], number_columns: Sequence[str]) -> None:
    """CSV or Parquet, by the ending. DuckDB can't append to either, so the rows gather on disk first."""
    columns = ['"user" VARCHAR, item VARCHAR, rank INTEGER']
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
                _insert(connection, block)
            form = path.suffix.lower().removeprefix(".")
            options = f"FORMAT {form}, USE_TMP_FILE false"  # DuckDB's own draft would be readable by all
            connection.execute(f"COPY scratch.lists TO {literal(str(draft.absolute()))} ({options})")
        except duckdb.OperationalError as error:
            raise TunerError(f"Can't write {path}: {reason(error)}. Mend that and run again.") from None


def write_submission(path: Path, blocks: Iterable[ListBlock]) -> None:
    """The Nameling challenge's form: a line a user, with the ID and then the items, between tabs."""
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        for block in blocks:
            for user, items in zip(block.users, block.items, strict=True):
                cells = [user, *items.tolist()]
                if re.search(r"[\t\r\n]", "".join(cells)):
                    raise InputError(
                        f"{path}: an ID in the list of {user!r} holds a tab or a line break, "
                        "which a submission file can't. Write CSV or Parquet."
                    )
                file.write("\t".join(cells) + "\n")


def lists_frame(blocks: Iterable[ListBlock], number_columns: Sequence[str]) -> Any:
    parts = [_columns(block) for block in blocks]
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    names = ["user", "item", "rank", *number_columns]
    return as_frame(dict(zip(names, columns or [np.empty(0)] * len(names), strict=True)))


def _columns(block: ListBlock) -> list[NDArray[Any]]:
    lengths = [len(items) for items in block.items]
    return [
        np.repeat(np.array(block.users, dtype=object), lengths),
        np.concatenate(block.items),
        np.concatenate([np.arange(1, length + 1) for length in lengths]),
        *block.numbers,
    ]


def _insert(connection: duckdb.DuckDBPyConnection, block: ListBlock) -> None:
    connection.register("block", {f"c{n}": array for n, array in enumerate(_columns(block))})
    connection.execute("INSERT INTO scratch.lists FROM block")
