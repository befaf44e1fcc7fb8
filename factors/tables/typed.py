"""Sources whose columns have types: Parquet and frames."""

import glob
from pathlib import Path
from typing import Any

import duckdb

from factors.errors import InputError
from factors.tables.decoding import open_bytes
from factors.tables.names import plain
from factors.tables.options import FileForm
from factors.tables.parts import Part
from factors.tables.sql import literal, reason


def is_parquet(path: Path) -> bool:
    with open_bytes(path) as file:
        start = file.read(5)
    return start[:4] == b"PAR1" and not start[4:].isalnum()


def load_parquet(connection: duckdb.DuckDBPyConnection, path: Path, form: FileForm) -> Part:
    scan = f"read_parquet({literal(glob.escape(str(path.absolute())))}, hive_partitioning = false)"
    try:
        return _part(connection, scan, str(path), form)
    except duckdb.OutOfMemoryException:
        raise
    except duckdb.Error as error:
        raise InputError(f"{path}: not a readable Parquet file: {reason(error)}. Write it again.") from None


def load_frame(connection: duckdb.DuckDBPyConnection, frame: Any, source: str, form: FileForm) -> Part:
    """The frame is scanned where it lies, and never copied."""
    if hasattr(frame, "reset_index"):  # pandas: a named index is a column, as in the frame's file
        levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        frame = frame.reset_index(levels) if levels else frame
    try:
        connection.register("frame", frame)
        return _part(connection, "frame", source, form)
    except duckdb.Error as error:
        raise InputError(
            f"{source}: {reason(error)}. Keep only columns of text, numbers and times."
        ) from None


def _part(connection: duckdb.DuckDBPyConnection, scan: str, source: str, form: FileForm) -> Part:
    found = connection.sql(f"FROM {scan}")
    names = [name.strip() for name in found.columns]
    if form.columns and len(form.columns) == len(names):
        names = names if {*map(plain, names)} == {*map(plain, form.columns)} else list(form.columns)
    cells = [f"{_cell(f'#{n + 1}', str(kind))} AS c{n}" for n, kind in enumerate(found.types)]
    return Part(
        f"FROM (SELECT {', '.join(cells)} FROM {scan})", names, lambda row: f"{source}, row {row + 1}"
    )


def _cell(column: str, sql_type: str) -> str:
    """SQL that gives what the same cell would in a text file."""
    if sql_type in ("FLOAT", "DOUBLE"):
        return f"nullif({column}, 'NaN'::{sql_type})"  # DuckDB holds NaN to be above every number
    if sql_type == "BLOB":  # some writers don't mark their strings as text
        column = f"coalesce(try(decode({column})), {column}::VARCHAR)"
    is_text = sql_type in ("VARCHAR", "BLOB") or (sql_type.startswith("ENUM") and sql_type.endswith(")"))
    return f"nullif(trim({column}::VARCHAR), '')" if is_text else column
