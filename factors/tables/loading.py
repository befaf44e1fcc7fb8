"""From a file or a frame to DuckDB, whatever its format."""

import glob
import re
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

from factors.errors import InputError, TunerError
from factors.tables.decoding import open_bytes, open_text, usual_encoding
from factors.tables.delimited import DelimitedFile
from factors.tables.header import find_header, holds_lists
from factors.tables.names import plain
from factors.tables.options import FileForm
from factors.tables.parts import Part
from factors.tables.sql import explained, literal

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
        scan = f"read_parquet({literal(glob.escape(str(path.absolute())))}, hive_partitioning = false)"
        with explained(f"{path}: not a readable Parquet file", "Write it again"):
            return _typed(connection, scan, str(path), form)
    key, encoding = f"{section}.encoding", form.encoding or usual_encoding(path)
    try:
        with TemporaryDirectory(prefix="tuner-") as scratch, open_text(path, encoding, key) as text:
            copy, head = Path(scratch, "rows"), list(islice(text, HEAD_LINES))
            if not (start := "".join(head).lstrip()):
                raise InputError(f"{path}: the file is empty. Export it again.")
            if not form.delimiter and (re.match(JSON_START, start) or path.suffix in (".jsonl", ".ndjson")):
                with copy.open("w", encoding="utf-8") as rows:
                    rows.writelines(chain(head, text))
                part = _load_json(connection, copy, name, path, form, is_array=start[0] == "[")
            elif not form.columns and holds_lists(head):
                raise InputError(
                    f"{path}: each line seems to list one user's items, but each line must be one event. "
                    "Write a line for each user and item."
                )
            else:
                header = find_header(head, form, expected)
                with explained(str(path), f"Check its quotes, and {section}.delimiter"):
                    file = DelimitedFile(path, header, form, section)
                    part = file.load(connection, chain(head[header.last_line :], text), copy, name)
                if header.first_line > 1:
                    part.notes.append(f"{path.name} was read from its header on line {header.first_line}.")
    except OSError as error:
        raise TunerError(f"{path}: can't make a working copy: {error}. Free space, or set TMPDIR.") from None
    if encoding == "cp1252" and not form.encoding:
        part.notes.append(f"{path.name} was read as Windows-1252. If it isn't, set {key}.")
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


def _load_json(
    connection: duckdb.DuckDBPyConnection, copy: Path, name: str, path: Path, form: FileForm, is_array: bool
) -> Part:
    """Values are read as text, since DuckDB would round long IDs and guess at the order in dates."""
    layout = literal("array" if is_array else "newline_delimited")
    scan = f"read_json({literal(str(copy))}, format = {layout}, hive_partitioning = false, records = true"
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
        where = f"{path}, record {int(line[1]) - 1}" if line else path
        raise InputError(
            f"{where}: not JSON Lines. Write one JSON object a line, in double quotes."
        ) from None
    return _typed(connection, name, str(path), form)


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
    return f"nullif(trim({column}::VARCHAR), '')" if kind in ("varchar", "blob", "enum") else column
