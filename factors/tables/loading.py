"""From a file or a frame to DuckDB, whatever its format."""

import re
from collections import deque
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb

from factors.errors import InputError
from factors.tables.decoding import TextFile, open_bytes
from factors.tables.delimited import DelimitedFile
from factors.tables.header import find_header, holds_lists
from factors.tables.names import plain
from factors.tables.options import FileForm
from factors.tables.parts import Part
from factors.tables.sql import explained, literal, only_file, trimmed

HEAD_LINES = 200  # the header is looked for in these
JSON_START = r"""(\[\s*)?\{\s*["']"""


def is_parquet(path: Path) -> bool:
    with open_bytes(path) as file:
        start = file.read(5)
    return start[:4] == b"PAR1" and not start[4:].isalnum()


def load_file(
    connection: duckdb.DuckDBPyConnection,
    path: Path,
    name: str,
    form: FileForm,
    section: str,
    expected: Sequence[str],
) -> Part:
    """Text goes into the table `name`; Parquet is only described."""
    if is_parquet(path):
        with explained(f"{path}: not a readable Parquet file", "Write it again"):
            return _typed(connection, f"read_parquet({only_file(path)})", str(path), form)
    file = TextFile(path, form.encoding, section and f"{section}.encoding")
    head = list(islice(file.lines(), HEAD_LINES))
    if not (start := "".join(head).lstrip()):
        raise InputError(f"{path}: the file is empty. Export it again.")
    if not form.delimiter and (re.match(JSON_START, start) or path.suffix in (".jsonl", ".ndjson")):
        _load_json(connection, file, name, is_array=start[0] == "[")
        return _typed(connection, name, str(path), form)
    if not form.columns and holds_lists(head):
        raise InputError(
            f"{path}: each line seems to list one user's items, but each line must be one event. "
            "Write a line for each user and item."
        )
    header = find_header(head, form, expected)
    part = DelimitedFile(file, header, form, section).load(connection, name)
    if file.encoding == "cp1252" and not form.encoding and section:
        part.notes.append(f"{path.name} was read as Windows-1252. If it isn't, set {section}.encoding.")
    if header.first_line > 1:
        part.notes.append(f"{path.name} was read from its header on line {header.first_line}.")
    return part


def load_frame(connection: duckdb.DuckDBPyConnection, frame: Any, source: str, form: FileForm) -> Part:
    """The frame is scanned where it lies."""
    if hasattr(frame, "reset_index"):  # pandas
        levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        frame = frame.reset_index(levels) if levels else frame.copy(deep=False)
        for name, dtype in frame.dtypes.items():
            if getattr(dtype, "tz", None):  # DuckDB would cut these to microseconds
                frame[name] = frame[name].dt.tz_convert(None)
    with explained(source, "Keep only columns of text, numbers and times"):
        connection.register("frame", frame)
        return _typed(connection, "frame", source, form)


def _load_json(connection: duckdb.DuckDBPyConnection, file: TextFile, name: str, is_array: bool) -> None:
    """Values are read as text, since DuckDB would round long IDs and guess at the order in dates."""
    if not file.is_utf8:
        raise InputError(
            f"{file.path}: JSON must be UTF-8, and this is read as {file.encoding}. Save it as UTF-8."
        )
    deque(file.batches(), maxlen=0)  # DuckDB doesn't notice that a packed file is cut short
    source = f"{only_file(file.path)}, compression = '{file.compression}'"
    scan = f"read_json({source}, format = '{'array' if is_array else 'newline_delimited'}', records = true"
    try:
        found = connection.sql(
            f"FROM {scan}, sample_size = -1, maximum_depth = 2, map_inference_threshold = -1)"
        )
        columns = ", ".join(
            f"{literal(key)}: '{'VARCHAR[]' if kind.id == 'list' else 'VARCHAR'}'"
            for key, kind in zip(found.columns, found.types, strict=True)
        )
        connection.execute(f"CREATE TABLE {name} AS FROM {scan}, columns = {{{columns}}})")
    except (duckdb.InvalidInputException, duckdb.BinderException) as error:
        line = re.search(r"Malformed JSON.* in line (\d+)", str(error))  # it counts records, from 2
        where = f"{file.path}, record {int(line[1]) - 1}" if line else file.path
        raise InputError(
            f"{where}: not JSON Lines. Write one JSON object a line, in double quotes."
        ) from None


def _typed(connection: duckdb.DuckDBPyConnection, scan: str, source: str, form: FileForm) -> Part:
    found = connection.sql(f"FROM {scan}")
    names = [name.strip() for name in found.columns]
    if form.columns and len(form.columns) == len(names):
        names = names if {*map(plain, names)} == {*map(plain, form.columns)} else list(form.columns)
    cells = ", ".join(f"{_cell(f'#{n + 1}', kind.id)} AS c{n}" for n, kind in enumerate(found.types))
    return Part(f"FROM (SELECT {cells} FROM {scan})", names, lambda row: f"{source}, row {row + 1}")


def _cell(column: str, kind: str) -> str:
    """SQL that gives what the same cell would in a text file."""
    if kind in ("float", "double"):
        return f"nullif({column}, 'NaN'::{kind})"  # DuckDB holds NaN to be above every number
    if kind == "blob":  # some writers don't mark their strings as text
        column = f"coalesce(try(decode({column})), {column}::VARCHAR)"
    return trimmed(f"{column}::VARCHAR") if kind in ("varchar", "blob", "enum") else column
