"""Tells a file's format, and loads the file or a frame into DuckDB."""

import re
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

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
from factors.tables.positions import SMALL_FILE, DelimitedFile
from factors.tables.sql import explained, file_list, only_file, prepare_for_columns, raise_as_builtin

JSON_START = r"""(\[\s*)?\{\s*["']"""
NOT_JSON_LINES = "not JSON Lines. Write one JSON object a line, in double quotes."
# A cell counts as a byte at least, as it would in a text file.
PARQUET_BYTES = "sum(greatest(total_uncompressed_size, num_values))"


class JsonFile(NamedTuple):
    text: TextFile
    is_array: bool  # or else it has an object on each line


Source = Path | JsonFile | DelimitedFile  # A bare path is a Parquet file.
Joined = tuple[TablePart, list[int]]  # several files' rows, and how many each has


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

    Text goes into the tables part0, part1 and so on. Parquet is only described, unless files are joined.
    """
    sources: list[Source] = []
    for path in paths:
        previous = sources[-1].header if sources and isinstance(sources[-1], DelimitedFile) else None
        sources.append(_source_at(path, form, section, expected, previous))
    parts: dict[Path, TablePart] = {}
    for files in _joinable_runs(sources):
        first, name = files[0], f"part{len(parts)}"
        if isinstance(first, DelimitedFile):
            parts[first.text.path] = DelimitedReader(connection, name, files, form, section).load()
        elif len(files) > 1 and not form.columns and (joined := _join(connection, files, name, expected)):
            parts[_path_of(first)] = joined
        else:
            for file in files:
                parts[_path_of(file)] = _renamed(_load_alone(connection, file, f"part{len(parts)}"), form)
    return parts, encoding_notes([source.text for source in sources if not isinstance(source, Path)])


def _source_at(
    path: Path, form: FileForm, section: str, expected: Sequence[str], previous: Header | None
) -> Source:
    if is_parquet(path):
        return path
    text = TextFile(path, form.encoding, section and f"{section}.encoding")
    if not (start := next(filter(None, map(str.lstrip, text.chunks())), "")):
        raise InputError(f"{path}: the file is empty. Export it again.")
    if not form.delimiter and (re.match(JSON_START, start) or path.suffix in (".jsonl", ".ndjson")):
        return JsonFile(text, start[0] == "[")
    return DelimitedFile(text, _header_of(text, form, expected, previous))


def _path_of(source: Source) -> Path:
    return source if isinstance(source, Path) else source.text.path


def _joinable_runs(sources: Sequence[Source]) -> list[list[Any]]:
    """Groups neighbouring files that are small and alike. A query for each would take most of the time."""
    runs: list[list[Source]] = []
    for source in sources:
        if runs and _can_join(runs[-1][-1], source):
            runs[-1].append(source)
        else:
            runs.append([source])
    return runs


def _can_join(one: Source, other: Source) -> bool:
    if isinstance(one, DelimitedFile) and isinstance(other, DelimitedFile):
        return one.can_join(other)
    if isinstance(one, JsonFile) and isinstance(other, JsonFile):
        is_plain = one.text.is_utf8 and not (one.is_array or other.is_array)
        are_alike = is_plain and one.text.compression == other.text.compression
    else:
        are_alike = isinstance(one, Path) and isinstance(other, Path)
    return are_alike and all(_path_of(source).stat().st_size < SMALL_FILE for source in (one, other))


def _load_alone(connection: duckdb.DuckDBPyConnection, file: Path | JsonFile, name: str) -> TablePart:
    if isinstance(file, JsonFile):
        return _load_json(connection, file.text, name, file.is_array)
    with explained(f"{file}: not a readable Parquet file", "Write it again"):
        return _describe_parquet(connection, file)


def _join(
    connection: duckdb.DuckDBPyConnection, files: list[Any], name: str, expected: Sequence[str]
) -> TablePart | None:
    """Loads Parquet files or JSON Lines into one table. It returns None if they differ or one has a fault.

    They are then read one by one, which reconciles their columns or names the file with the fault.
    """
    paths = list(map(_path_of, files))
    try:
        if isinstance(files[0], JsonFile):
            found = _join_json(connection, [file.text for file in files], name, expected)
        else:
            found = _join_parquet(connection, paths, name)
    except (duckdb.Error, InputError) as error:
        raise_as_builtin(error)
        found = None
    if not found:
        connection.execute(f"DROP TABLE IF EXISTS records; DROP TABLE IF EXISTS {name}")
        return None
    part, row_counts = found
    starts = [0, *accumulate(row_counts[:-1])]

    def place(row: int) -> str:
        n = bisect_right(starts, row) - 1
        return f"{paths[n]}, row {row - starts[n] + 1}"

    return replace(part, place=place, first_rows=dict(zip(paths, starts, strict=True)))


def _join_parquet(connection: duckdb.DuckDBPyConnection, paths: list[Path], name: str) -> Joined | None:
    patterns = file_list(paths)
    field = "struct_pack(*COLUMNS(* EXCLUDE file_name))"
    fields = f"FROM parquet_schema({patterns}) SELECT file_name, {field} AS field"
    schemas = f"SELECT list(field ORDER BY field.column_id) AS schema FROM ({fields}) GROUP BY file_name"
    if connection.execute(f"SELECT count(DISTINCT schema) FROM ({schemas})").fetchall() != [(1,)]:
        return None
    sizes = connection.execute(
        f"""SELECT file_name, {PARQUET_BYTES}, sum(row_group_num_rows) FILTER (column_id = 0)
            FROM parquet_metadata({patterns}) GROUP BY file_name"""
    ).fetchall()
    row_counts = dict.fromkeys((path.absolute() for path in paths), 0)
    for file_name, n_bytes, n_rows in sizes:
        check_expansion(path := Path(file_name), path.stat().st_size, n_bytes or 0)
        row_counts[path] = n_rows
    if len(row_counts) != len(paths):
        return None
    names = _describe_parquet(connection, paths[0]).names
    part = part_of(connection, f"read_parquet({patterns}, hive_partitioning = false)", names, "")
    connection.execute(f"CREATE TABLE {name} AS {part.rows}")
    return replace(part, rows=f"FROM {name}"), list(row_counts.values())


def _join_json(
    connection: duckdb.DuckDBPyConnection, files: list[TextFile], name: str, expected: Sequence[str]
) -> Joined | None:
    for file in files:
        deque(file.batches(), maxlen=0)  # as in `_load_json`
    connection.execute(
        f"""CREATE TABLE records AS SELECT json, file_index FROM read_json_objects(
                {file_list([file.path for file in files])}, hive_partitioning = false,
                compression = '{files[0].compression}', format = 'newline_delimited',
                maximum_object_size = {MAX_LINE_LENGTH})"""
    )
    counts = connection.execute("SELECT count(*) FROM records GROUP BY file_index ORDER BY file_index")
    row_counts = [count for (count,) in counts.fetchall()]
    layouts = "SELECT DISTINCT file_index, json_keys(json) AS keys FROM records"
    files_with = connection.execute(
        f"SELECT key, count(DISTINCT file_index) FROM ({layouts}), unnest(keys) AS each(key) GROUP BY key"
    ).fetchall()
    # A key that some files lack is fine, unless it is needed or may be another's spelling there.
    wanted = {plain(part) for column in expected for part in (column, column.partition(".")[0])}
    spellings = Counter(plain(key) for key, _ in files_with)
    lacking = [plain(key) for key, n_files in files_with if n_files < len(files)]
    if len(row_counts) != len(files) or any(key in wanted or spellings[key] > 1 for key in lacking):
        return None
    return _columns_of_records(connection, name, ""), row_counts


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
    scan, pattern = f"read_parquet({only_file(path)})", file_list([path])
    schema = connection.sql(f"SELECT name, type FROM parquet_schema({pattern})").fetchall()
    check_columns(str(path), sum(physical_type is not None for _, physical_type in schema))
    sizes = f"SELECT {PARQUET_BYTES} FROM parquet_metadata({pattern})"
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
    advice = NOT_JSON_LINES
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
    return _columns_of_records(connection, name, source)


def _columns_of_records(connection: duckdb.DuckDBPyConnection, name: str, source: str) -> TablePart:
    """Turns the table `records` into the table `name`, which has a column for each of their keys."""
    others = "SELECT rowid FROM records WHERE NOT starts_with(json, '{') LIMIT 1"
    if found := connection.sql(others).fetchall():
        raise InputError(f"{source}, record {found[0][0] + 1}: {NOT_JSON_LINES}")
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
