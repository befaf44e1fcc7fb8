"""Reads any table of a study, or a list of IDs.

with read_table(options, folder, "factors.mine", expected=["user", "score"]) as table:
    users = table.codes(table.column("user", key="user"))
    scores = read_numbers(table, table.column("score", key="score"))
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import duckdb
import numpy as np

from factors.data import Attribute
from factors.errors import InputError
from factors.tables.decoding import TextFile
from factors.tables.loading import is_parquet, load_files, load_frame
from factors.tables.names import words_in
from factors.tables.nested import with_paths
from factors.tables.options import FileForm, OptionalTable, TableOptions
from factors.tables.parts import TablePart, stack, store
from factors.tables.reshaping import reshaped
from factors.tables.sql import connect, explained, raise_as_builtin, seal
from factors.tables.table import Table


def read_table(
    options: OptionalTable,
    folder: Path,
    section: str,
    expected: Sequence[str] = (),
    likely: Sequence[str] = (),
) -> Table:
    """Reads files or a frame. The `expected` and `likely` names tell the header from a title above it."""
    connection, is_frame = connect(), options.data is not None
    source = f"{section}.data" if is_frame else ", ".join(str(folder / path) for path in options.path)

    def table_with(part: TablePart) -> Table:
        about = part.names, part.place, part.delimiter, part.notes, part.with_floats
        return Table(connection, source, section, options, *about)

    try:
        if is_frame:
            failing = explained(source, "Keep only columns of text, numbers and times")
        else:
            part = _load_files(connection, options, folder, section, expected, likely)
            failing = explained(f"{source}: not a readable Parquet file", "Write it again")
        with failing:
            if is_frame:
                part = load_frame(connection, options.data, source, options)
            if not options.query:
                part = with_paths(connection, part, source)
            if is_frame and not options.query:
                numbered = f"SELECT *, row_number() OVER () - 1 AS rowid {part.rows}"
                connection.execute(f"CREATE VIEW cells AS {numbered}")
            else:
                store(connection, part)
        seal(connection)
        if options.query:
            part = reshaped(table_with(part), options.query)
            store(connection, part := with_paths(connection, part, source))
    except (RuntimeError, duckdb.OutOfMemoryException) as error:
        raise_as_builtin(error)
        raise
    return table_with(part)


def _load_files(
    connection: duckdb.DuckDBPyConnection,
    options: OptionalTable,
    folder: Path,
    section: str,
    expected: Sequence[str],
    likely: Sequence[str],
) -> TablePart:
    files = options.files(folder)
    if empty := next(filter(os.path.isdir, files), None):
        raise InputError(f"{empty}: the folder has no files to read. Check {section}.path.")
    in_header = [*expected, *likely, *words_in(options.query or "")]
    parts, notes = load_files(connection, files, options, section, in_header)
    if files == [folder / options.path[0]]:
        return replace(parts[files[0]], notes=[*notes, *parts[files[0]].notes])
    # What a query needs of each file, only it can tell. A path needs the column that it leads into.
    needed = [] if options.query else [*expected, *(name.partition(".")[0] for name in expected)]
    whole = stack(connection, parts, needed)
    return replace(whole, notes=[*notes, *whole.notes])


def table_of(
    columns: Mapping[str, Attribute], source: str, section: str, form: FileForm, place: Callable[[int], str]
) -> Table:
    """A table of text columns that are already in memory."""
    connection = connect()
    arrays = {
        f"c{n}": np.array([*c.values, ""], dtype=object)[c.codes] for n, c in enumerate(columns.values())
    }
    connection.register("arrays", arrays)
    connection.execute("CREATE TABLE cells AS SELECT nullif(COLUMNS(*)::VARCHAR, '') AS '\\0' FROM arrays")
    connection.unregister("arrays")
    seal(connection)
    return Table(connection, source, section, form, list(columns), place)


def read_ids(path: Path, encoding: str | None = None, key: str | None = None) -> list[str]:
    """One ID a line, in order and with any repeats. `key` is as for `TextFile`."""
    if is_parquet(path):
        with read_table(TableOptions(path=(path.name,)), path.parent, "") as table:
            if len(table.names) > 1:
                raise InputError(f"{path}: found the columns {', '.join(table.names)}. Keep only the IDs.")
            lines = table.array(f"coalesce({table.text(0)}, '')").tolist()
    else:
        lines = [_unquoted(line.strip()) for line in TextFile(path, encoding, key).lines()]
    if not any(lines):
        raise InputError(f"{path}: the file is empty. Write one ID a line.")
    return [line for line in lines if line]


def _unquoted(line: str) -> str:
    quoted = len(line) > 1 and line[0] == line[-1] == '"'
    return line[1:-1].replace('""', '"').strip() if quoted else line
