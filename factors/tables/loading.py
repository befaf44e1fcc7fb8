"""Tells a file's format, and loads the file or a frame into DuckDB."""

import glob
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb

from factors.errors import InputError
from factors.tables.decoding import TextFile, encoding_notes, open_bytes
from factors.tables.delimited import DelimitedReader
from factors.tables.frames import scannable
from factors.tables.header import Header, find_header, holds_lists, read_head
from factors.tables.limits import MAX_COLUMNS, MAX_LINE_LENGTH, check_columns, check_expansion
from factors.tables.names import RECIPES, plain
from factors.tables.nested import JsonValue, extract_json, json_members
from factors.tables.options import FileForm
from factors.tables.parts import TablePart, part_of
from factors.tables.positions import DelimitedFile
from factors.tables.sql import explained, literal, only_file, prepare_for_columns

JSON_START = r"""(\[\s*)?\{\s*["']"""


def is_parquet(path: Path) -> bool:
    with open_bytes(path) as file:
        start = file.read(5)
    return start[:4] == b"PAR1" and not start[4:].isalnum()


def load_files(
    connection: duckdb.DuckDBPyConnection,
    paths: Sequence[Path],
    form: FileForm,
    section: str,
    expected: Sequence[str],
) -> tuple[dict[Path, TablePart], list[str]]:
    """The parts, each under its first file, and notes on their encoding.

    Text goes into the tables part0, part1 and so on; Parquet is only described.
    """
    parts: dict[Path, TablePart] = {}
    texts: list[TextFile] = []
    waiting: list[DelimitedFile] = []  # small files that are alike, and make one part

    def load_waiting() -> None:
        if waiting:
            reader = DelimitedReader(connection, f"part{len(parts)}", list(waiting), form, section)
            parts[waiting[0].text.path] = reader.load()
            waiting.clear()

    for path in paths:
        if is_parquet(path):
            load_waiting()
            with explained(f"{path}: not a readable Parquet file", "Write it again"):
                parts[path] = _renamed(_describe_parquet(connection, path), form)
            continue
        texts.append(text := TextFile(path, form.encoding, section and f"{section}.encoding"))
        if not (start := next(filter(None, map(str.lstrip, text.chunks())), "")):
            raise InputError(f"{path}: the file is empty. Export it again.")
        if not form.delimiter and (re.match(JSON_START, start) or path.suffix in (".jsonl", ".ndjson")):
            load_waiting()
            parts[path] = _renamed(_load_json(connection, text, f"part{len(parts)}", start[0] == "["), form)
            continue
        file = DelimitedFile(text, _header_of(text, form, expected, waiting[-1].header if waiting else None))
        if waiting and not file.can_join(waiting[-1]):
            load_waiting()
        waiting.append(file)
    load_waiting()
    return parts, encoding_notes(texts)


def _header_of(text: TextFile, form: FileForm, expected: Sequence[str], previous: Header | None) -> Header:
    """`previous` is the header of the file before, which spares the search if this file starts alike."""
    head = read_head(text)
    if previous and previous.text and head.startswith(previous.text):
        return previous
    if not form.columns and not form.query and holds_lists(head):
        raise InputError(
            f"{text.path}: each line seems to list one user's items, but each line must be one event. "
            f"Write a line for each user and item, or reshape the file with a query: see {RECIPES}."
        )
    return find_header(text, head, form, expected)


def load_frame(connection: duckdb.DuckDBPyConnection, frame: Any, source: str, form: FileForm) -> TablePart:
    """The frame is scanned where it lies."""
    prepared = scannable(frame)
    connection.register("frame", prepared.data)
    casts = ", ".join(f"c{n}::JSON AS c{n}" for n in sorted(prepared.json_columns))
    scan = f"(SELECT * REPLACE ({casts}) FROM frame)" if casts else "frame"
    part = part_of(connection, scan, prepared.names, source)
    return _renamed(replace(part, with_floats=prepared.with_floats), form)


def _describe_parquet(connection: duckdb.DuckDBPyConnection, path: Path) -> TablePart:
    scan, pattern = f"read_parquet({only_file(path)})", literal(glob.escape(str(path.absolute())))
    schema = connection.sql(f"SELECT name, type FROM parquet_schema({pattern})").fetchall()
    check_columns(str(path), sum(physical_type is not None for _, physical_type in schema))
    # A cell counts as a byte at least, as it would in a text file.
    sizes = f"SELECT sum(greatest(total_uncompressed_size, num_values)) FROM parquet_metadata({pattern})"
    check_expansion(path, path.stat().st_size, connection.execute(sizes).fetchall()[0][0] or 0)
    written = {name for name, _ in schema}
    # DuckDB calls a column ID_1 if it has met one called id.
    names = [n if n in written else re.sub(r"_\d+$", "", n) for n in connection.sql(f"FROM {scan}").columns]
    return part_of(connection, scan, names, str(path))


def _load_json(connection: duckdb.DuckDBPyConnection, file: TextFile, name: str, is_array: bool) -> TablePart:
    """Scalars are read as text, since DuckDB would round long IDs and guess at the order in dates."""
    # This pass checks the encoding and the limits. DuckDB doesn't notice that a packed file is cut short.
    deque(file.chunks() if is_array else file.batches(), maxlen=0)
    source, layout = str(file.path), "array" if is_array else "newline_delimited"
    advice = "not JSON Lines. Write one JSON object a line, in double quotes."
    try:
        with file.for_duckdb(connection) as text:
            scan = f"read_json_objects({text}, format = '{layout}', maximum_object_size = {MAX_LINE_LENGTH})"
            connection.execute(f"CREATE TABLE records AS SELECT json FROM {scan}")
    except duckdb.InvalidInputException as error:
        if "maximum_object_size" in str(error):
            advice = f"a record is longer than the limit of {MAX_LINE_LENGTH:,} bytes. Split it into rows."
        line = re.search(r"Malformed JSON.* in line (\d+)", str(error))  # it counts records, from 2
        where = f"{source}, record {int(line[1]) - 1}" if line else source
        raise InputError(f"{where}: {advice}") from None
    others = "SELECT rowid FROM records WHERE NOT starts_with(json, '{') LIMIT 1"
    if found := connection.sql(others).fetchall():
        raise InputError(f"{source}, record {found[0][0] + 1}: {advice}")
    members = json_members(connection, "FROM records", "json", source, MAX_COLUMNS)
    if members is None:
        raise InputError(f"{source}: the records have over {MAX_COLUMNS:,} different keys. Export fewer.")
    if not members:
        raise InputError(f"{source}: the file is empty. Export it again.")
    prepare_for_columns(connection, len(members))
    parsing, cells = extract_json(
        "json", [JsonValue((key,), shape) for key, shape in members.items()], "record"
    )
    columns = ", ".join(f"{cell} AS c{n}" for n, cell in enumerate(cells))
    connection.execute(f"CREATE TABLE {name} AS SELECT {columns} FROM (SELECT {parsing} FROM records)")
    connection.execute("DROP TABLE records")
    return TablePart(
        f"FROM {name}",
        [key.strip() for key in members],
        lambda row: f"{source}, row {row + 1}",
        with_floats=frozenset(key.strip() for key, shape in members.items() if shape == "float"),
    )


def _renamed(part: TablePart, form: FileForm) -> TablePart:
    """`columns` renames the columns in order, unless they have those names already."""
    if not form.columns or len(form.columns) != len(part.names):
        return part
    is_named_so = {*map(plain, part.names)} == {*map(plain, form.columns)}
    return part if is_named_so else replace(part, names=list(form.columns))
