"""The rows of a file or a frame, and several files as one table."""

import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from urllib.parse import unquote

import duckdb
from duckdb.sqltypes import DuckDBPyType

from factors.errors import InputError
from factors.tables.names import places_of, plain
from factors.tables.sql import as_text, literal, prepare_for_columns, trimmed


@dataclass(frozen=True)
class TablePart:
    """The rows of a file, a frame, or several files."""

    rows: str  # "FROM ...", with the columns c0, c1, ...
    names: list[str]
    place: Callable[[int], str]  # the file and line of a row, counted from 0; slow
    delimiter: str | None = None
    notes: list[str] = field(default_factory=list)  # what was assumed in reading it
    with_floats: frozenset[str] = frozenset()  # the names of text columns in which some cells were floats
    first_rows: Mapping[Path, int] = field(default_factory=dict)  # of each file, if it has several


def part_of(connection: duckdb.DuckDBPyConnection, scan: str, names: Sequence[str], source: str) -> TablePart:
    """The rows of a table whose columns have types. `scan` is what follows FROM."""
    prepare_for_columns(connection, len(names))
    types = connection.sql(f"FROM {scan}").types
    cells = ", ".join(f"{cleaned(f'#{n + 1}', sql_type)} AS c{n}" for n, sql_type in enumerate(types))
    names = [name.strip() for name in names]
    return TablePart(f"FROM (SELECT {cells} FROM {scan})", names, lambda row: f"{source}, row {row + 1}")


def cleaned(cell: str, sql_type: DuckDBPyType) -> str:
    """SQL that gives what the same cell would in a text file."""
    kind = sql_type.id
    if str(sql_type) == "JSON" or kind in ("map", "variant"):
        return f"nullif({cell}::JSON, 'null')"
    if kind in ("float", "double"):
        return f"nullif({cell}, 'NaN'::{kind})"  # DuckDB holds NaN to be above every number
    if kind == "blob":  # some writers don't mark their strings as text
        cell = f"coalesce(try(decode({cell})), {cell}::VARCHAR)"
    return trimmed(f"{cell}::VARCHAR") if kind in ("varchar", "blob", "enum") else cell


def is_nested(sql_type: str) -> bool:
    """Whether the cells of a column may be objects or lists."""
    return sql_type.startswith(("JSON", "STRUCT", "MAP")) or sql_type.endswith("]")


def stack(
    connection: duckdb.DuckDBPyConnection, parts: Mapping[Path, TablePart], needed: Sequence[str]
) -> TablePart:
    """Columns are matched by name. One that a file lacks is empty there, unless it is needed.

    Each part is given under its first file.
    """
    first_rows = [part.first_rows or {file: 0} for file, part in parts.items()]
    top = Path(os.path.commonpath([file.absolute().parent for files in first_rows for file in files]))
    names: list[str] = []
    columns_named: dict[str, list[int]] = defaultdict(list)  # the places in `names` of each plain name
    files: list[dict[int, tuple[str, str]]] = []  # each part's SQL and type, for each of `names` that it has
    for part, its_files in zip(parts.values(), first_rows, strict=True):
        types = connection.sql(part.rows).types
        own = [(name, f"c{n}", str(types[n])) for n, name in enumerate(part.names) if name]
        told = _path_columns(its_files, top)
        own += [(name, cell, "VARCHAR") for name, cell in told.items() if not places_of(name, part.names)]
        files.append({})
        for name, cell, sql_type in own:
            alike = columns_named[plain(name)]
            matches = [n for n in alike if names[n] == name] or alike
            column = next((n for n in matches if n not in files[-1]), len(names))
            if column == len(names):
                names.append(name)
                alike.append(column)
            files[-1][column] = cell, sql_type

    for column in (column for name in needed for column in places_of(name, names)):
        if file_without := next(
            (file for file, has in zip(parts, files, strict=True) if column not in has), None
        ):
            raise InputError(
                f'{file_without}: no column "{names[column]}", which other files have. '
                "Give it the same header, or leave it out with a pattern such as *.csv."
            )

    types_of = [{cells[n][1] for cells in files if n in cells} for n in range(len(names))]
    selects = []
    for cells, part in zip(files, parts.values(), strict=True):
        sql = {n: _in_common_type(*cell, types_of[n]) for n, cell in cells.items()}
        columns = ", ".join(f"{sql.get(n, 'NULL')} AS c{n}" for n in range(len(names)))
        selects.append(f"SELECT {columns} {part.rows}")
    each = list(parts.values())
    starts = [0, *accumulate(len(connection.sql(part.rows)) for part in each)]

    def place(row: int) -> str:
        n = bisect_right(starts, row) - 1
        return each[n].place(row - starts[n])

    notes = [note for part in each for note in part.notes]
    with_floats = frozenset(name for part in each for name in part.with_floats)
    return TablePart(
        f"FROM ({' UNION ALL '.join(selects)})", names, place, each[0].delimiter, notes, with_floats
    )


def _in_common_type(cell: str, sql_type: str, all_types: set[str]) -> str:
    """Where the files give a column different types, it is text, or JSON if any of them is nested."""
    if len(all_types) == 1:
        return cell
    return f"to_json({cell})" if any(map(is_nested, all_types)) else as_text(cell, sql_type)


def _path_columns(first_rows: Mapping[Path, int], top: Path) -> dict[str, str]:
    """SQL for the columns that the paths of a part's files give, seen from the folder `top`."""
    told = [_told_by_path(file.absolute().relative_to(top)) for file in first_rows]
    names = dict.fromkeys(name for values in told for name in values)
    starts = list(first_rows.values())
    return {name: _by_row(starts, [values.get(name, "NULL::VARCHAR") for values in told]) for name in names}


def _by_row(starts: Sequence[int], values: Sequence[str]) -> str:
    """SQL that gives each value from its start to the next, by a binary search on `rowid`."""
    if len(set(values)) == 1:
        return values[0]
    half = len(values) // 2
    before, after = _by_row(starts[:half], values[:half]), _by_row(starts[half:], values[half:])
    return f"CASE WHEN rowid < {starts[half]} THEN {before} ELSE {after} END"


def _told_by_path(path: Path) -> dict[str, str]:
    """The file's name, and the columns that Spark moves into folder names such as country=DE."""
    pairs = (unquote(folder).split("=", 1) for folder in path.parent.parts if "=" in folder)
    told = {
        name: "NULL::VARCHAR" if text == "__HIVE_DEFAULT_PARTITION__" else literal(text)
        for name, text in pairs
    }
    return told | {"filename": literal(path.as_posix())}


def store(connection: duckdb.DuckDBPyConnection, part: TablePart) -> None:
    """Makes the rows the table `cells`, and drops the other tables, but for a query's `rows`."""
    if part.rows == "FROM part0":
        connection.execute("ALTER TABLE part0 RENAME TO cells")
        return
    tables = connection.sql("SELECT table_name FROM duckdb_tables() WHERE table_name <> 'rows'").fetchall()
    connection.execute(f"CREATE TABLE cells AS {part.rows}")
    for (name,) in tables:
        connection.execute(f"DROP TABLE {name}")
