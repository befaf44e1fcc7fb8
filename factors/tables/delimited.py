"""Delimited text into DuckDB, with every line of the file accounted for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import duckdb

from factors.errors import InputError
from factors.tables.header import Header, split_lines
from factors.tables.options import FileForm
from factors.tables.parts import Part
from factors.tables.sql import literal

MARK = "\x1e"  # in DuckDB's copy, each line that isn't empty starts with this and its number, as a cell
LONGEST_LINE = 2_000_000  # DuckDB's limit


class StrayQuoteError(InputError):
    """Tab-separated files and their like are often written with no quoting, unlike those of spreadsheets."""


@dataclass
class DelimitedFile:
    path: Path
    header: Header
    form: FileForm
    section: str

    def load(self, connection: duckdb.DuckDBPyConnection, text: Iterable[str], copy: Path, name: str) -> Part:
        """Fills the table `name` with text columns. Empty cells are NULL; empty rows are left out."""
        lines = self._copy(text, copy)
        columns = [f"c{n}" for n in range(len(self.header.names))]
        types = dict.fromkeys(["line", *columns], "VARCHAR")
        quote = literal('"' if self.form.quoted else "")
        connection.execute(
            f"""CREATE TABLE {name} AS SELECT nullif(trim(COLUMNS('^c')), ''), line[2:]::INTEGER AS line
                FROM read_csv(
                    {literal(str(copy))}, delim = {literal(self.header.delimiter)}, quote = {quote},
                    escape = {quote}, columns = {types}, header = false, comment = '',
                    new_line = '\\n', auto_detect = false, hive_partitioning = false, store_rejects = true
                ) AS file WHERE starts_with(file.line, '{MARK}')"""
        )
        ragged = self._count_ragged(connection, copy)
        numbers = connection.sql(f"SELECT line FROM {name}").fetchnumpy()["line"]
        if (lost := lines - len(numbers) - ragged) and lost != self._join_lines(connection, name, columns):
            raise InputError(
                f"{self.path}: some lines could not be read. Look for a quote that is not closed."
            )
        note = f"Rows of {self.path.name} left out: {ragged:,} with too few or too many cells."
        notes, delimiter = [note] if ragged else [], self.header.delimiter
        return Part(f"FROM {name}", self.header.names, lambda row: self._at(numbers[row]), delimiter, notes)

    def _at(self, line: object) -> str:
        return f"{self.path}, line {line}"

    def _copy(self, text: Iterable[str], copy: Path) -> int:
        delimiter, lines = self.header.delimiter, 0
        empty = f' \t\n\xa0"{delimiter}'
        with copy.open("w", encoding="utf-8", newline="\n") as rows:
            for n, line in enumerate(text, self.header.last_line + 1):
                if len(line) > LONGEST_LINE:  # DuckDB may drop it without a word
                    raise InputError(
                        f"{self._at(n)}: the line is too long. Keep it under 2 MB, or use Parquet."
                    )
                lines += (is_filled := bool(line.strip(empty)))
                rows.write(f"{MARK}{n}{delimiter}{line}" if is_filled else line)
        return lines

    def _count_ragged(self, connection: duckdb.DuckDBPyConnection, copy: Path) -> int:
        """The rows that `skip_ragged` leaves out. Any other row that DuckDB rejected is an error."""
        rejected = connection.execute(
            f"""SELECT any_value(csv_line) AS text,
                    min(byte_position) FILTER (error_type::VARCHAR NOT LIKE '%COLUMNS') AS byte
                FROM reject_errors GROUP BY line HAVING contains(text, '{MARK}') OR byte > 0 ORDER BY line"""
        ).fetchall()
        connection.execute("DROP TABLE reject_errors; DROP TABLE reject_scans")
        section, delimiter = self.section, self.header.delimiter
        for row, byte in rejected:
            if byte:  # at a bad quote DuckDB may give the wrong row, so only its byte is trusted
                with copy.open("rb") as file:
                    row = MARK + (file.read(byte).rpartition(MARK.encode())[2] + file.readline()).decode()
            lines = re.findall(rf"{MARK}(\d+){re.escape(delimiter)}(.*)", row)
            n, line = next(((n, line) for n, line in lines if '"' in line), lines[0])
            if byte or len(lines) > 1:
                raise self._stray_quote(
                    n, f"a quote is not closed, or text follows it: {line[:80]!r}. Mend the row"
                )
            if not self.form.skip_ragged:
                width = sum(len(row.names) for row in split_lines([line], delimiter, self.form.quoted))
                raise InputError(
                    f"{self._at(n)}: {f'{section}.columns' if self.form.columns else 'the header'} has "
                    f"{len(self.header.names)} columns, but this row has {width}: {line[:80]!r}. "
                    f"Mend the row, set {section}.delimiter if it isn't {delimiter!r}, or set "
                    f"{section}.skip_ragged = true to skip and count such rows."
                )
        return len(rejected)

    def _join_lines(self, connection: duckdb.DuckDBPyConnection, name: str, cells: Iterable[str]) -> int:
        """Takes the line numbers out of quoted cells, and counts them."""
        delimiter = literal(self.header.delimiter)
        pieces = (
            f"split(concat_ws({delimiter}, line, {', '.join(map('concat({})'.format, cells))}), '\n{MARK}')"
        )
        width = len(self.header.names) + 1
        are_rows = f"list_bool_and([len(split(x, {delimiter})) = {width} FOR x IN pieces])"
        ((count, share, first),) = connection.execute(
            f"""SELECT sum(len(pieces) - 1), avg({are_rows}::INTEGER), min(line) FILTER ({are_rows})
                FROM (SELECT line, {pieces} AS pieces FROM {name}) WHERE len(pieces) > 1"""
        ).fetchall()
        if count and share > 0.5 and "quoted" not in self.form.model_fields_set:
            mend = f"Set {self.section}.quoted = true if they are one cell"
            raise self._stray_quote(first, f"a quote opens here and takes in the next rows. {mend}")
        number = literal(rf"\n{MARK}\d+({re.escape(self.header.delimiter)})?")
        changes = (f"{cell} = regexp_replace({cell}, {number}, chr(10), 'g')" for cell in cells)
        connection.execute(f"UPDATE {name} SET {', '.join(changes)} WHERE len({pieces}) > 1")
        return int(count or 0)

    def _stray_quote(self, line: object, what: str) -> InputError:
        kind = InputError if self.header.delimiter in (",", ";") else StrayQuoteError
        return kind(f"{self._at(line)}: {what}, or set {self.section}.quoted = false.")
