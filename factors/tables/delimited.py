"""Delimited text into DuckDB, with no row dropped in silence."""

import io
import shutil
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from factors.errors import InputError, TunerError
from factors.tables.decoding import CHUNK, detect_encoding, open_text
from factors.tables.layout import Dialect, Layout, delimiter_between, find_header
from factors.tables.names import plain
from factors.tables.options import FileForm
from factors.tables.parts import Part
from factors.tables.sql import literal, reason

HEAD_LINES = 200  # the header is looked for in these


def load_delimited(
    connection: duckdb.DuckDBPyConnection,
    path: Path,
    name: str,
    form: FileForm,
    section: str,
    expected: Sequence[str],
) -> Part:
    """Fills the table `name` with text columns c0, c1, ... Empty cells are NULL; empty rows are left out."""
    key = f"{section}.encoding"
    encoding = form.encoding or detect_encoding(path, key)
    wanted = {plain(name) for name in form.columns or expected}
    try:
        with TemporaryDirectory(prefix="tuner-") as scratch, open_text(path, encoding, key) as text:
            copy = Path(scratch, "rows.csv")
            head = list(islice(text, HEAD_LINES))
            delimiter = form.delimiter or delimiter_between(wanted, head) or _sniff(connection, head, copy)
            dialect = Dialect(delimiter, form.quoted)
            if not (records := list(dialect.records(head))):
                raise InputError(f"{path}: the file is empty. Export it again.")
            layout = Layout(path, encoding, dialect, find_header(records, form.columns, wanted))
            # DuckDB gets a plain copy: UTF-8, one kind of line end, no header, and no wildcard in its name.
            with copy.open("w", encoding="utf-8", newline="\n") as rows:
                rows.writelines(head[layout.header.last_line :])
                shutil.copyfileobj(text, rows, CHUNK)
            _parse(connection, copy, layout, name)
            _refuse_malformed_rows(connection, copy, layout, section, named=form.columns is not None)
    except OSError as error:
        raise TunerError(f"{path}: can't make a working copy: {error}. Free space, or set TMPDIR.") from None
    except duckdb.InvalidInputException as error:
        raise InputError(f"{path}: {reason(error)}. Check its quotes, and {section}.delimiter.") from None
    header, notes = layout.header, []
    if header.first_line > 1:
        notes.append(f"{path.name} was read from its header on line {header.first_line}.")
    if encoding == "cp1252" and not form.encoding:
        notes.append(f"{path.name} was read as Windows-1252. If it isn't, set {key}.")
    return Part(f"FROM {name}", header.cells, layout.place, delimiter, notes)


def _sniff(connection: duckdb.DuckDBPyConnection, head: list[str], sample: Path) -> str:
    """We take only the delimiter: the sniffer's idea of where the header is can skip good rows."""
    # It gives up at a quote that is not closed, which we would rather report with its line.
    lines = [line.replace('"', "") if line.count('"') % 2 else line for line in head if line.strip()]
    sample.write_text("".join(lines) or ",", "utf-8", newline="\n")
    found = connection.execute(
        f"SELECT Delimiter FROM sniff_csv(?, {_settings(True)}, ignore_errors = true, all_varchar = true)",
        [str(sample)],
    )
    return str(found.fetchall()[0][0])


def _settings(quoted: bool) -> str:
    quote = literal('"' if quoted else "")
    return f"quote = {quote}, escape = {quote}, comment = '', header = false, hive_partitioning = false"


def _parse(connection: duckdb.DuckDBPyConnection, copy: Path, layout: Layout, name: str) -> None:
    columns = [f"c{n}" for n in range(len(layout.header.cells))]
    connection.execute(
        f"""
        CREATE TABLE {name} AS FROM (
            SELECT {", ".join(f"nullif(trim({column}), '') AS {column}" for column in columns)}
            FROM read_csv(
                {literal(str(copy))}, {_settings(layout.dialect.quoted)}, new_line = '\\n',
                delim = {literal(layout.dialect.delimiter)}, columns = {dict.fromkeys(columns, "VARCHAR")},
                auto_detect = false, store_rejects = true
            )
        ) WHERE coalesce({", ".join(columns)}) IS NOT NULL
        """
    )


def _refuse_malformed_rows(
    connection: duckdb.DuckDBPyConnection, copy: Path, layout: Layout, section: str, named: bool
) -> None:
    delimiter = layout.dialect.delimiter
    # For an open quote DuckDB's line can be the one before, so only its byte is trusted.
    rejected = connection.execute(
        """SELECT CASE WHEN error_type::VARCHAR LIKE '%QUOTE%' THEN byte_position
                       ELSE line_byte_position + len(csv_line) - len(ltrim(csv_line, chr(10))) END AS byte,
                  csv_line, error_type
           FROM reject_errors WHERE error_type::VARCHAR NOT LIKE '%COLUMNS' OR trim(csv_line, ?) <> ''
           ORDER BY byte, error_type LIMIT 1""",
        [f' \t\n"{delimiter}'],
    ).fetchone()
    if rejected is None:
        return
    position, row, problem = rejected
    with copy.open("rb") as file:
        before = file.read(max(position - 1, 0))
        shown = (before[before.rfind(b"\n") + 1 :] + file.readline()).decode(errors="replace").rstrip("\n")
    line = layout.header.last_line + before.count(b"\n") + 1
    what, mend = problem.lower(), f"set {section}.delimiter if it isn't {delimiter!r}"
    if "QUOTE" in problem:
        what, mend = "a quote is not closed, or text follows it", f"set {section}.quoted = false"
    elif "COLUMNS" in problem and (record := next(layout.dialect.records(io.StringIO(row)), None)):
        source = f"{section}.columns" if named else "the header"
        what = f"{source} has {len(layout.header.cells)} columns, but this row has {len(record.cells)}"
    raise InputError(f"{layout.path}, line {line}: {what}: {shown[:80]!r}. Mend the row, or {mend}.")
