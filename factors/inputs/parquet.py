"""Parquet into DuckDB."""

import glob
from pathlib import Path

import duckdb

from factors.errors import InputError
from factors.inputs.decoding import open_bytes
from factors.inputs.sql import reason


def is_parquet(path: Path) -> bool:
    with open_bytes(path) as file:
        start = file.read(5)
    return start[:4] == b"PAR1" and not start[4:].isalnum()


def load_parquet(connection: duckdb.DuckDBPyConnection, path: Path) -> list[str]:
    """Fills the table `cells` with columns c0, c1, ... of the file's own types, and returns their names."""
    try:
        file = connection.read_parquet(glob.escape(str(path.absolute())), hive_partitioning=False)
        columns = [
            f"nullif(trim(#{n + 1}), '') AS c{n}" if str(sql_type) == "VARCHAR" else f"#{n + 1} AS c{n}"
            for n, sql_type in enumerate(file.types)
        ]
        file.project(", ".join(columns)).create("cells")
    except duckdb.OutOfMemoryException:
        raise
    except duckdb.Error as error:
        raise InputError(f"{path}: not a readable Parquet file: {reason(error)}. Write it again.") from None
    return [name.strip() for name in file.columns]
