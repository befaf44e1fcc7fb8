"""From a file or a frame to DuckDB, whatever its format."""

import glob
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb

from factors.errors import InputError
from factors.tables.decoding import TextFile, open_bytes
from factors.tables.delimited import DelimitedFile
from factors.tables.frames import scannable
from factors.tables.header import find_header, holds_lists
from factors.tables.names import RECIPES, plain
from factors.tables.nested import JsonValue, extract_json, json_members
from factors.tables.options import FileForm
from factors.tables.parts import Part, part_of
from factors.tables.sql import explained, literal, only_file

HEAD_LINES = 200  # the header is looked for in these
MOST_JSON_KEYS = 10_000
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
            return _renamed(_describe_parquet(connection, path), form)
    file = TextFile(path, form.encoding, section and f"{section}.encoding")
    head = list(islice(file.lines(), HEAD_LINES))
    if not (start := "".join(head).lstrip()):
        raise InputError(f"{path}: the file is empty. Export it again.")
    if not form.delimiter and (re.match(JSON_START, start) or path.suffix in (".jsonl", ".ndjson")):
        return _renamed(_load_json(connection, file, name, is_array=start[0] == "["), form)
    if not form.columns and not form.query and holds_lists(head):
        raise InputError(
            f"{path}: each line seems to list one user's items, but each line must be one event. "
            f"Write a line for each user and item, or reshape the file with a query: see {RECIPES}."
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
    prepared = scannable(frame)
    connection.register("frame", prepared.data)
    casts = ", ".join(f"c{n}::JSON AS c{n}" for n in sorted(prepared.json_columns))
    scan = f"(SELECT * REPLACE ({casts}) FROM frame)" if casts else "frame"
    part = part_of(connection, scan, prepared.names, source)
    return _renamed(replace(part, with_floats=prepared.with_floats), form)


def _describe_parquet(connection: duckdb.DuckDBPyConnection, path: Path) -> Part:
    scan, pattern = f"read_parquet({only_file(path)})", literal(glob.escape(str(path.absolute())))
    written = {name for (name,) in connection.sql(f"SELECT name FROM parquet_schema({pattern})").fetchall()}
    # DuckDB calls a column ID_1 if it has met one called id.
    names = [n if n in written else re.sub(r"_\d+$", "", n) for n in connection.sql(f"FROM {scan}").columns]
    return part_of(connection, scan, names, str(path))


def _load_json(connection: duckdb.DuckDBPyConnection, file: TextFile, name: str, is_array: bool) -> Part:
    """Scalars are read as text, since DuckDB would round long IDs and guess at the order in dates."""
    if not file.is_utf8:
        raise InputError(
            f"{file.path}: JSON must be UTF-8, and this is read as {file.encoding}. Save it as UTF-8."
        )
    deque(file.batches(), maxlen=0)  # DuckDB doesn't notice that a packed file is cut short
    source, layout = str(file.path), "array" if is_array else "newline_delimited"
    scan = (
        f"read_json_objects({only_file(file.path)}, compression = '{file.compression}', format = '{layout}')"
    )
    advice = "not JSON Lines. Write one JSON object a line, in double quotes."
    try:
        connection.execute(f"CREATE TABLE records AS SELECT json FROM {scan}")
    except duckdb.InvalidInputException as error:
        line = re.search(r"Malformed JSON.* in line (\d+)", str(error))  # it counts records, from 2
        where = f"{source}, record {int(line[1]) - 1}" if line else source
        raise InputError(f"{where}: {advice}") from None
    others = "SELECT rowid FROM records WHERE NOT starts_with(json, '{') LIMIT 1"
    if found := connection.sql(others).fetchall():
        raise InputError(f"{source}, record {found[0][0] + 1}: {advice}")
    members = json_members(connection, "FROM records", "json", source, MOST_JSON_KEYS)
    if members is None:
        raise InputError(f"{source}: the records have over {MOST_JSON_KEYS:,} different keys. Export fewer.")
    if not members:
        raise InputError(f"{source}: the file is empty. Export it again.")
    parsing, cells = extract_json(
        "json", [JsonValue((key,), shape) for key, shape in members.items()], "record"
    )
    columns = ", ".join(f"{cell} AS c{n}" for n, cell in enumerate(cells))
    connection.execute(f"CREATE TABLE {name} AS SELECT {columns} FROM (SELECT {parsing} FROM records)")
    connection.execute("DROP TABLE records")
    return Part(
        f"FROM {name}",
        [key.strip() for key in members],
        lambda row: f"{source}, row {row + 1}",
        with_floats=frozenset(key.strip() for key, shape in members.items() if shape == "float"),
    )


def _renamed(part: Part, form: FileForm) -> Part:
    """`columns` renames the columns in order, unless they have those names already."""
    if not form.columns or len(form.columns) != len(part.names):
        return part
    is_named_so = {*map(plain, part.names)} == {*map(plain, form.columns)}
    return part if is_named_so else replace(part, names=list(form.columns))
