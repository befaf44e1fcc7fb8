"""Delimited text into DuckDB, keeping track of each row's line."""

import csv
import io
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from factors.errors import InputError, TunerError
from factors.inputs.decoding import CHUNK, detect_encoding, open_text
from factors.inputs.names import plain
from factors.inputs.options import FileForm
from factors.inputs.sql import literal, reason

HEAD_LINES = 200  # the header is looked for in these
DELIMITERS = (",", "\t", ";", "|", "::")
DIALECT = """quote = '"', escape = '"', comment = '', header = false, hive_partitioning = false"""


@dataclass(frozen=True)
class Record:
    """A row of the file. A quoted cell can make it span several lines."""

    first_line: int
    last_line: int
    cells: list[str]

    def count(self, names: set[str]) -> int:
        return len(names.intersection(map(plain, self.cells)))


@dataclass(frozen=True)
class Layout:
    """What is needed to read a file's rows."""

    path: Path
    encoding: str
    delimiter: str
    names: list[str]
    skipped_lines: int  # the header and all above it

    def place(self, row: int) -> str:
        """Reads the file again, so this is for error messages only."""
        with open_text(self.path, self.encoding, None) as text:
            records = _records(islice(text, self.skipped_lines, None), self.delimiter)
            record = next(islice(records, row, None), None)
        where = f"line {self.skipped_lines + record.first_line}" if record else f"row {row + 1}"
        return f"{self.path}, {where}"


def load_delimited(
    connection: duckdb.DuckDBPyConnection, path: Path, form: FileForm, section: str, expected: Sequence[str]
) -> Layout:
    """Fills the table `cells` with text columns c0, c1, ... Empty cells are NULL; empty rows are left out."""
    key = f"{section}.encoding"
    encoding = form.encoding or detect_encoding(path, key)
    wanted = {plain(name) for name in form.columns or expected}
    try:
        # DuckDB gets a plain copy: UTF-8, one kind of line end, no header, and no wildcard in its name.
        with TemporaryDirectory(prefix="tuner-") as scratch:
            copy = Path(scratch, "rows.csv")
            with open_text(path, encoding, key) as text:
                head = list(islice(text, HEAD_LINES))
                delimiter = (
                    form.delimiter
                    or _delimiter_between(wanted, head)
                    or _sniff_delimiter(connection, head, Path(scratch, "head.csv"))
                )
                records = list(_records(head, delimiter))
                if not records:
                    raise InputError(f"{path}: the file is empty. Check {section}.path.")
                names, skipped_lines = _header(records, form.columns, wanted)
                with copy.open("w", encoding="utf-8", newline="\n") as rows:
                    rows.writelines(head[skipped_lines:])
                    shutil.copyfileobj(text, rows, CHUNK)
            layout = Layout(path, encoding, delimiter, names, skipped_lines)
            _parse(connection, copy, layout)
            _refuse_malformed_rows(connection, copy, layout, section, named=form.columns is not None)
    except OSError as error:
        raise TunerError(f"{path}: can't make a working copy: {error}. Free space, or set TMPDIR.") from None
    except duckdb.InvalidInputException as error:
        raise InputError(f"{path}: {reason(error)}. Check its quotes, and {section}.delimiter.") from None
    return layout


def _delimiter_between(wanted: set[str], head: list[str]) -> str | None:
    """The delimiter under which a line holds the study's column names. A title can't mislead this."""
    found = {d: max((r.count(wanted) for r in _records(head, d)), default=0) for d in DELIMITERS}
    return max(found, key=found.__getitem__) if any(found.values()) else None


def _sniff_delimiter(connection: duckdb.DuckDBPyConnection, head: list[str], sample: Path) -> str:
    """We take only the delimiter: the sniffer's idea of where the header is can skip good rows."""
    lines = [line.replace('"', "") if line.count('"') % 2 else line for line in head if line.strip()]
    sample.write_text("".join(lines) or ",", "utf-8", newline="\n")
    found = connection.execute(
        f"SELECT Delimiter FROM sniff_csv(?, {DIALECT}, ignore_errors = true, all_varchar = true)",
        [str(sample)],
    )
    return str(found.fetchall()[0][0])


def _records(lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    """The rows that are not empty."""
    mark = delimiter if len(delimiter) == 1 else "\x1f"  # the csv module takes one character only
    csv.field_size_limit(2**31 - 1)
    reader = csv.reader((line.replace(delimiter, mark) for line in lines), delimiter=mark)
    first_line = 1
    for cells in reader:
        if any(stripped := [cell.strip() for cell in cells]):
            yield Record(first_line, reader.line_num, stripped)
        first_line = reader.line_num + 1


def _header(records: list[Record], columns: Sequence[str] | None, wanted: set[str]) -> tuple[list[str], int]:
    """The columns' names, and the number of lines before the first row."""
    header = max(records, key=lambda record: record.count(wanted))
    if columns and header.count(wanted) < len(wanted):
        worded_differently = [_resembles(record.cells, columns) for record in records[:2]] == [True, False]
        return list(columns), records[0].last_line if worded_differently else 0
    if not header.count(wanted):
        width = Counter(len(record.cells) for record in records).most_common(1)[0][0]
        header = next((r for r in records if 2 * sum(map(bool, r.cells)) > width), records[0])
    return header.cells, header.last_line


def _resembles(cells: list[str], columns: Sequence[str]) -> bool:
    """Whether half of the cells hold their column's name, as "userId" holds "user"."""
    return 2 * sum(plain(name) in plain(cell) for name, cell in zip(columns, cells, strict=False)) >= len(
        columns
    )


def _parse(connection: duckdb.DuckDBPyConnection, copy: Path, layout: Layout) -> None:
    columns = [f"c{n}" for n in range(len(layout.names))]
    connection.execute(
        f"""
        CREATE TABLE cells AS FROM (
            SELECT {", ".join(f"nullif(trim({column}), '') AS {column}" for column in columns)}
            FROM read_csv(
                {literal(str(copy))}, {DIALECT}, delim = {literal(layout.delimiter)}, new_line = '\\n',
                columns = {dict.fromkeys(columns, "VARCHAR")}, auto_detect = false, store_rejects = true
            )
        ) WHERE coalesce({", ".join(columns)}) IS NOT NULL
        """
    )


def _refuse_malformed_rows(
    connection: duckdb.DuckDBPyConnection, copy: Path, layout: Layout, section: str, named: bool
) -> None:
    rejected = connection.execute(
        """SELECT line_byte_position, csv_line, error_type FROM reject_errors
           WHERE trim(csv_line, ?) <> '' ORDER BY line_byte_position, error_type LIMIT 1""",
        [f" \t\n{layout.delimiter}"],
    ).fetchall()
    for position, text, problem in rejected:
        with copy.open("rb") as file:
            before = file.read(max(position - 1, 0))
        line = layout.skipped_lines + before.count(b"\n") + len(text) - len(text.lstrip("\n")) + 1
        start = text.strip("\n").partition("\n")[0]
        if "COLUMNS" in problem:
            found = len(next(_records(io.StringIO(text), layout.delimiter)).cells)
            source = f"{section}.columns" if named else "the header"
            what = f"{source} has {len(layout.names)} columns, but this row has {found}"
        else:
            what = "a quote is not closed, or text follows it" if "QUOTE" in problem else problem.lower()
        raise InputError(
            f"{layout.path}, line {line}: {what}: {start[:80]!r}. "
            f"Mend the row, or set {section}.delimiter if it isn't {layout.delimiter!r}."
        )
