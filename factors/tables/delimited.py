"""Delimited text into DuckDB, with every line of the file accounted for."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import duckdb

from factors.errors import InputError
from factors.tables.decoding import open_text
from factors.tables.header import Header, split_lines
from factors.tables.options import FileForm
from factors.tables.parts import Part
from factors.tables.sql import literal


class StrayQuoteError(InputError):
    """The file may be one whose quotes are plain characters."""


@dataclass
class DelimitedFile:
    path: Path
    encoding: str
    header: Header
    form: FileForm
    section: str

    def load(self, connection: duckdb.DuckDBPyConnection, text: Iterator[str], copy: Path, name: str) -> Part:
        """Fills the table `name` with text columns. Empty cells are NULL; empty rows are left out."""
        lines = self._copy(text, copy)
        cells = [f"c{n}" for n in range(len(self.header.names))]
        delimiter, quote = literal(self.header.delimiter), literal('"' if self.form.quoted else "")
        connection.execute(
            f"""CREATE TABLE {name} AS SELECT nullif(trim(COLUMNS(*)), '') FROM read_csv(
                    {literal(str(copy))}, delim = {delimiter}, quote = {quote}, escape = {quote},
                    columns = {dict.fromkeys(cells, "VARCHAR")}, header = false, new_line = '\\n',
                    comment = '', auto_detect = false, hive_partitioning = false, store_rejects = true
                ) WHERE {" OR ".join(f"regexp_matches({cell}, {self._filled})" for cell in cells)}"""
        )
        ragged = self._ragged_lines(connection, copy)
        count = len(connection.table(name)) + len(ragged)
        # For each row of several lines: how many more it has, and whether each would make a whole row.
        tall = [] if count == lines else self._tall_rows(connection, name, cells)

        def line_of(row: int) -> int:
            position = row + sum(more for earlier, more, _ in tall if earlier < row)
            return next(islice((n for n, _ in self._lines() if n not in ragged), position, None), 0)

        swallowing = [row for row, _, whole in tall if whole]
        if 2 * len(swallowing) > len(tall) and "quoted" not in self.form.model_fields_set:
            raise StrayQuoteError(
                f"{self.path}, line {line_of(swallowing[0])}: a quote opens here and takes in the next rows. "
                f"Set {self.section}.quoted = false, or {self.section}.quoted = true if they are one cell."
            )
        if lost := lines - count - sum(more for _, more, _ in tall):  # DuckDB may drop these without a word
            line, longest = max(self._lines(), key=lambda line: len(line[1]))
            raise InputError(
                f"{self.path}: {lost:,} of its {lines:,} lines could not be read. Look for an open quote, or "
                f"a row too long (over 2 MB). The longest is line {line}, with {len(longest):,} characters."
            )
        note = f"Rows of {self.path.name} left out: {len(ragged):,} with too few or too many cells."
        return Part(
            f"FROM {name}",
            self.header.names,
            lambda row: f"{self.path}, line {line_of(row)}",
            self.header.delimiter,
            [note] if ragged else [],
        )

    @property
    def _blank(self) -> str:
        """A line of only these characters is an empty row."""
        return ' \t\n\xa0"' + self.header.delimiter

    @property
    def _filled(self) -> str:
        return literal("[^" + "".join(rf"\x{{{ord(character):x}}}" for character in self._blank) + "]")

    def _lines(self) -> Iterator[tuple[int, str]]:
        """The filled lines below the header. This reads the file again, so it is for messages only."""
        with open_text(self.path, self.encoding) as text:
            lines = islice(enumerate(text, 1), self.header.last_line, None)
            yield from ((n, line) for n, line in lines if line.strip(self._blank))

    def _copy(self, text: Iterator[str], copy: Path) -> int:
        """Writes the rows as UTF-8 with one kind of line end, and counts the filled lines."""
        empty = re.compile(f"\n[{re.escape(self._blank.replace(chr(10), ''))}]*(?=\n)")
        lines = 0
        with copy.open("w", encoding="utf-8", newline="\n") as rows:
            while batch := list(islice(text, 10_000)):
                rows.write(chunk := "".join(batch).removesuffix("\n") + "\n")
                lines += len(batch) - len(empty.findall("\n" + chunk))
        return lines

    def _ragged_lines(self, connection: duckdb.DuckDBPyConnection, copy: Path) -> set[int]:
        """The lines that `skip_ragged` leaves out. Any other row that DuckDB rejected is an error."""
        # DuckDB numbers rows and not lines, so only its byte is trusted.
        rejected = connection.execute(
            f"""SELECT DISTINCT CASE WHEN error_type::VARCHAR LIKE '%QUOTE%' THEN byte_position
                    ELSE line_byte_position + len(csv_line) - len(ltrim(csv_line, chr(10))) END AS byte,
                    error_type::VARCHAR AS problem, contains(trim(csv_line, chr(10)), chr(10))
                FROM reject_errors WHERE regexp_matches(csv_line, {self._filled}) OR problem LIKE '%QUOTE%'
                ORDER BY byte, problem {"" if self.form.skip_ragged else "LIMIT 1"}"""
        ).fetchall()
        connection.execute("DROP TABLE reject_errors; DROP TABLE reject_scans")
        ragged, line, text = set(), self.header.last_line, b""
        with copy.open("rb") as file:
            for byte, problem, is_tall in rejected:
                while file.tell() < byte and (following := file.readline()):
                    line, text = line + 1, following
                if is_tall or "COLUMNS" not in problem or not self.form.skip_ragged:
                    raise self._malformed(line, text.decode().rstrip("\n"), "QUOTE" if is_tall else problem)
                ragged.add(line)
        return ragged

    def _malformed(self, line: int, text: str, problem: str) -> InputError:
        section, place = self.section, f"{self.path}, line {line}"
        if "SIZE" in problem:
            return InputError(f"{place}: the line is too long. Keep it under 2 MB, or use Parquet.")
        if "COLUMNS" not in problem:
            return StrayQuoteError(
                f"{place}: a quote is not closed, or text follows it: {text[:80]!r}. "
                f"Mend the row, or set {section}.quoted = false."
            )
        source = f"{section}.columns" if self.form.columns else "the header"
        delimiter = self.header.delimiter
        width = sum(len(row.names) for row in split_lines([text], delimiter, self.form.quoted))
        return (StrayQuoteError if '"' in text else InputError)(
            f"{place}: {source} has {len(self.header.names)} columns, but this row has {width}: "
            f"{text[:80]!r}. Mend the row, set {section}.delimiter if it isn't {delimiter!r}, "
            f"or set {section}.skip_ragged = true to skip and count such rows."
        )

    def _tall_rows(
        self, connection: duckdb.DuckDBPyConnection, name: str, cells: list[str]
    ) -> list[tuple[int, int, bool]]:
        delimiter = literal(self.header.delimiter)
        row = f"concat_ws({delimiter}, {', '.join(f'concat({cell})' for cell in cells)})"
        lines = f"[x FOR x IN split({row}, chr(10)) IF regexp_matches(x, {self._filled})]"
        whole = f"list_bool_and([len(split(x, {delimiter})) = {len(cells)} FOR x IN lines])"
        return connection.execute(
            f"""SELECT row, len(lines) - 1, {whole}
                FROM (SELECT rowid AS row, {lines} AS lines FROM {name} WHERE contains({row}, chr(10)))
                WHERE len(lines) > 1 ORDER BY row"""
        ).fetchall()
