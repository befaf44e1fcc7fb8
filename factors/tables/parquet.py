"""Parquet into DuckDB."""

import glob
from pathlib import Path

import duckdb

from factors.errors import InputError
from factors.tables.decoding import open_bytes
from factors.tables.sql import reason


def is_parquet(path: Path) -> bool:
    with open_bytes(path) as file:
        start = file.read(5)
    return start[:4] == b"PAR1" and not start[4:].isalnum()


def load_parquet(connection: duckdb.DuckDBPyConnection, path: Path) -> list[str]:
    """Fills the table `cells` with columns c0, c1, ... of the file's own types, and returns their names."""
    try:
        file = connection.read_parquet(glob.escape(str(path.absolute())), hive_partitioning=False)
        columns = [f"{_cell(f'#{n + 1}', str(kind))} AS c{n}" for n, kind in enumerate(file.types)]
        file.project(", ".join(columns)).create("cells")
    except duckdb.OutOfMemoryException:
        raise
    except duckdb.Error as error:
        raise InputError(f"{path}: not a readable Parquet file: {reason(error)}. Write it again.") from None
    return [name.strip() for name in file.columns]


def _cell(column: str, sql_type: str) -> str:
    """SQL that gives what the same cell would in a text file."""
    if sql_type in ("FLOAT", "DOUBLE"):
        return f"nullif({column}, 'NaN'::{sql_type})"  # DuckDB holds NaN to be above every number
    if sql_type == "BLOB":  # some writers don't mark their strings as text
        column = f"coalesce(try(decode({column})), {column}::VARCHAR)"
    return f"nullif(trim({column}), '')" if sql_type in ("VARCHAR", "BLOB") else column
