"""Delimited text into DuckDB, with every line of the files accounted for.

DuckDB reads a UTF-8 file by its path. Any other text is handed to it in pieces from memory: other encodings,
many small files, and a file in which it met an odd row, since it can list a piece's odd rows cheaply.
DuckDB may drop a row unasked, so its rows are counted against the lines, as `positions` describes.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO

import duckdb
import numpy as np

from factors.errors import InputError
from factors.tables.limits import MAX_COLUMNS, MAX_LINE_LENGTH, check_columns
from factors.tables.options import FileForm
from factors.tables.parts import TablePart
from factors.tables.positions import DelimitedFile, LineMap, count_lines, nth_without, starts_line
from factors.tables.quotes import QuoteChecks
from factors.tables.sql import literal, only_file, prepare_for_columns, raise_as_builtin

PIECE_SIZE = 1 << 20  # characters; a piece of a table with over 100 columns is larger in proportion
MAX_REJECTS = 200_000  # in one piece. DuckDB spends a kilobyte on each cell that a row lacks or has too many.
OPEN_QUOTE = "a quote is not closed, or text follows it"
LOST_ROWS = "rows are lost from here on, as happens after a stray quote"
SWALLOWED_ROWS = "a quote opens here and takes in the next rows"


class StrayQuoteError(InputError):
    """Tab-separated files and their like are often written with no quoting, unlike those of spreadsheets."""


@dataclass(frozen=True)
class Reject:
    """A row that DuckDB could not fit into the columns."""

    start: int  # in the bytes of its piece
    has_open_quote: bool
    cells: int


class DelimitedReader:
    """Reads files that have the same delimiter and columns into the table `name`, as text.

    `section` is their table in the study file, and is empty if the study has no keys for them.
    """

    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        name: str,
        files: Sequence[DelimitedFile],
        form: FileForm,
        section: str,
    ) -> None:
        self.connection, self.name, self.files = connection, name, files
        self.form, self.section = form, section
        self.delimiter, self.names = files[0].header.delimiter, files[0].header.names
        self.columns = [f"c{n}" for n in range(len(self.names))]
        self.file_starts = [0]  # the position of each file's first line, and the end of the last file
        self.may_have_spaces = self.has_padded_quotes = False
        self.ragged = [0] * len(files)  # each file's rows that `skip_ragged` left out
        self.quotes = QuoteChecks(self.delimiter, form.quoted)

    def load(self) -> TablePart:
        """Fills the table. Empty cells are NULL, and empty rows are left out."""
        self._survey()
        prepare_for_columns(self.connection, len(self.columns))
        if not self._read_by_path():
            self._read_in_pieces()
        self._remove_empty_rows()
        self._check_rows_of_several_lines()
        rows = range(self.rows)
        first_rows = [bisect_left(rows, start, key=self.lines.position) for start in self.file_starts[:-1]]
        return TablePart(
            f"FROM {self.name}",
            self.names,
            lambda row: self._locate(self.lines.position(row))[0],
            self.delimiter,
            list(self._notes()),
            first_rows={file.text.path: row for file, row in zip(self.files, first_rows, strict=True)},
        )

    def _survey(self) -> None:
        """Counts the lines. This pass also meets the limits and the encoding before any row is kept."""
        for file in self.files:
            position = self.file_starts[-1]
            for batch in file.body():
                self.may_have_spaces |= " " in batch or not batch.isascii()
                self._check_long_line(batch[: batch.index("\n")], position)  # Only a first line can be long.
                self.has_padded_quotes = self.has_padded_quotes or self.quotes.are_padded(batch)
                if self.quotes.may_be_misread(batch):
                    stray = self.quotes.line_with_text_after_quote(batch)
                    if stray is not None:
                        raise self._quote_error(position + stray)
                position += count_lines(batch.encode())
            self.file_starts.append(position)

    def _check_long_line(self, line: str, position: int) -> None:
        """Refuses a row with so many cells that DuckDB would run out of memory in listing them."""
        if len(line) > MAX_REJECTS:
            unquoted = "".join(line.split('"')[::2]) if self.form.quoted else line
            if (cells := unquoted.count(self.delimiter) + 1) > MAX_COLUMNS:
                check_columns(self._locate(position)[0], cells)

    def _start_table(self) -> None:
        columns = ", ".join(f"{column} VARCHAR" for column in self.columns)
        self.connection.execute(f"CREATE OR REPLACE TABLE {self.name} ({columns})")
        self.rows, self.lines = 0, LineMap()
        self.swallowing: list[int] = []  # the rows of several lines that each look like a whole row

    def _read_by_path(self) -> bool:
        """Lets DuckDB read a single file itself, on all cores. Returns whether that gave every row."""
        text, header = self.files[0].text, self.files[0].header
        if len(self.files) > 1 or not text.is_utf8 or header.last_line > 1 or self.has_padded_quotes:
            return False
        self._start_table()
        quote, delimiter = literal('"' if self.form.quoted else ""), literal(self.delimiter)
        scan = f"""FROM read_csv({only_file(text.path)}, compression = '{text.compression}',
                   columns = {dict.fromkeys(self.columns, "VARCHAR")}, auto_detect = false, header = false,
                   skip = {header.last_line}, sep = {delimiter}, quote = {quote}, escape = {quote},
                   allow_quoted_nulls = {len(self.columns) > 1})"""
        try:
            self._insert(self.connection.sql(scan), self.file_starts[-1])
        except duckdb.Error as error:
            raise_as_builtin(error)
            return False
        return self.lines.lines_of(self.rows) == self.file_starts[-1]

    def _read_in_pieces(self) -> None:
        self._start_table()
        pending: list[str] = []
        size, unfinished = 0, ""
        for piece in self._pieces():
            pending.append(piece)
            size += len(piece)
            if size >= len(unfinished):  # A long row is tried again only when its text has doubled.
                unfinished = self._read_piece(unfinished + "".join(pending))
                pending, size = [], 0
            if len(unfinished) > MAX_LINE_LENGTH:
                raise self._quote_error(self._lines_read())
        if unfinished and self._read_piece(unfinished + "".join(pending)):
            raise self._quote_error(self._lines_read())
        self.connection.execute("DROP TABLE IF EXISTS reject_errors; DROP TABLE IF EXISTS reject_scans")

    def _pieces(self) -> Iterator[str]:
        """The text of all files, in pieces of whole lines."""
        batches, size = [], 0
        for file in self.files:
            for batch in file.body():
                batches.append(batch)
                size += len(batch)
                if size >= PIECE_SIZE * max(1, len(self.columns) // 100):
                    yield from self._split_if_ragged("".join(batches))
                    batches, size = [], 0
        if batches:
            yield from self._split_if_ragged("".join(batches))

    def _split_if_ragged(self, text: str) -> Iterator[str]:
        """Halves a piece until the cells that it lacks, or has too many, are few enough to be listed."""
        surplus = text.count(self.delimiter) - text.count("\n") * (len(self.columns) - 1)
        if abs(surplus) <= MAX_REJECTS:
            yield text
        elif middle := text.rfind("\n", 0, len(text) // 2) + 1 or text.find("\n", 0, -1) + 1:
            yield from self._split_if_ragged(text[:middle])
            yield from self._split_if_ragged(text[middle:])
        else:
            yield text

    def _read_piece(self, text: str) -> str:
        """Adds the rows of whole lines. Returns the last row if its quote may be closed in the next piece."""
        if self.has_padded_quotes:
            text = self.quotes.without_padding(text)
        if self.may_have_spaces and f"{self.delimiter} \n" in text:  # DuckDB allows only empty extra cells.
            cells = rf"(?>.*?{re.escape(self.delimiter)}){{{len(self.columns)}}}"
            text = re.sub(rf"(?m)^({cells}) $", r"\1", text)
        data = b"\n" + text.encode()  # DuckDB would take a first U+FEFF for a byte-order mark.
        line_starts = np.flatnonzero(starts_line(data)) + 1
        first_position, quote = self._lines_read(), '"' if self.form.quoted else ""
        self.connection.execute("DROP TABLE IF EXISTS reject_errors; DROP TABLE IF EXISTS reject_scans")
        try:
            scan = self.connection.read_csv(
                BytesIO(data),
                columns=dict.fromkeys(self.columns, "VARCHAR"),
                auto_detect=False,
                header=False,
                sep=self.delimiter,
                quotechar=quote,
                escapechar=quote,
                allow_quoted_nulls=len(self.columns) > 1,
                max_line_size=len(data) + 16,
                buffer_size=len(data) + 32,
                parallel=False,
                store_rejects=True,
            )
            self._insert(scan, len(line_starts))
        except duckdb.Error as error:
            raise_as_builtin(error)
            raise self._quote_error(first_position, LOST_ROWS) from None

        def line_at(number: int) -> str:
            return data[line_starts[number] : data.index(b"\n", line_starts[number])].decode()

        def text_from(number: int) -> str:
            return data[line_starts[number] :].decode() if number < len(line_starts) else ""

        rejects = {int(np.searchsorted(line_starts, reject.start)): reject for reject in self._rejects()}
        lines_read = self._lines_read() - first_position + len(rejects)
        if rejects.get(lines_read - 1) and self.quotes.is_unfinished_row(text_from(lines_read - 1)):
            lines_read -= 1
            del rejects[lines_read]
        # DuckDB drops some rows with a stray quote and lists no reject, so all that is left over is checked.
        rest = text_from(lines_read)
        adds_up = lines_read == len(line_starts) or self.quotes.is_unfinished_row(rest)
        if not adds_up and (stray := self.quotes.line_with_text_after_quote(text)) is not None:
            raise self._quote_error(first_position + stray)
        for number, reject in rejects.items():
            if reject.has_open_quote or self.quotes.is_unfinished_row(line_at(number)):
                raise self._quote_error(first_position + number)
        if not adds_up:
            odd = (n for n in range(len(line_starts)) if line_at(n).count('"') % 2)
            raise self._quote_error(first_position + next(odd, 0), LOST_ROWS)
        for number, reject in rejects.items():
            self._skip_or_refuse(reject, first_position + number, line_at(number))
        return rest

    def _insert(self, scan: duckdb.DuckDBPyRelation, lines: int) -> None:
        """Adds the rows that DuckDB finds in this many lines, and notes those that have several lines."""
        if len(self.columns) == 1:  # Here DuckDB makes a row of an empty line too.
            scan = scan.filter("c0 IS NOT NULL")
        if self.may_have_spaces:
            scan = scan.select("trim(COLUMNS(*))")
        if self.may_have_spaces or len(self.columns) == 1:
            # As one expression, `nullif` would trim each cell twice.
            scan = scan.select("nullif(COLUMNS(*), '')")
        scan.insert_into(self.name)
        first_row, self.rows = self.rows, len(self.connection.table(self.name))
        if self.form.quoted and self.rows - first_row != lines:
            self._note_rows_of_several_lines(first_row)

    def _note_rows_of_several_lines(self, first_row: int) -> None:
        delimiter, cells = literal(self.delimiter), "concat(*COLUMNS(*))"
        filled = ", ".join(f"coalesce({column}, '')" for column in self.columns)
        found = self.connection.sql(
            rf"""SELECT row, len(lines) - 1 AS extra, has_returns,
                    list_bool_and([len(split(line, {delimiter})) = {len(self.columns)}
                                   FOR line IN lines IF line <> '']) IS TRUE AS swallows
                 FROM (SELECT rowid AS row, contains({cells}, chr(13)) AS has_returns,
                           regexp_split_to_array(concat_ws({delimiter}, {filled}), '[\r\n]+') AS lines
                       FROM {self.name} WHERE rowid >= {first_row} AND contains({cells}, chr(10)))
                 ORDER BY row"""
        ).fetchnumpy()
        self.lines.spanning += found["row"].tolist()
        self.lines.extra_lines += (self.lines.extra_lines[-1] + np.cumsum(found["extra"])).tolist()
        self.swallowing += found["row"][found["swallows"]].tolist()
        if found["has_returns"].any():
            changes = ", ".join(rf"{c} = regexp_replace({c}, '\r\n?', chr(10), 'g')" for c in self.columns)
            self.connection.execute(
                f"UPDATE {self.name} SET {changes} WHERE contains(concat({', '.join(self.columns)}), chr(13))"
            )

    def _rejects(self) -> list[Reject]:
        """The rejects of the last piece, in order. DuckDB lists a row once for each cell that is amiss."""
        found = self.connection.execute(
            r"""SELECT line_byte_position - 1 AS start, bool_or(error_type = 'UNQUOTED VALUE'),
                    coalesce(min(cells) FILTER (error_type = 'MISSING COLUMNS'), max(cells))
                FROM (SELECT *, try_cast(regexp_extract(error_message, 'Found: (\d+)', 1) AS INT) AS cells
                      FROM reject_errors)
                GROUP BY start ORDER BY start"""
        )
        return [Reject(*row) for row in found.fetchall()]

    def _skip_or_refuse(self, reject: Reject, position: int, line: str) -> None:
        """Skips a row that is blank, or ragged under `skip_ragged`."""
        if line.replace(self.delimiter, "").replace('"', "" if self.form.quoted else '"').strip():
            if not self.form.skip_ragged:
                named_by = f"{self.section}.columns" if self.form.columns else "the header"
                raise self._error(
                    position,
                    f"{named_by} has {len(self.columns)} columns, but this row has {reject.cells}",
                    f"delimiter if it isn't {self.delimiter!r}, or set {self.section}.skip_ragged = true "
                    "to skip and count such rows",
                )
            self.ragged[bisect_right(self.file_starts, position) - 1] += 1
        self.lines.rejected.append(position)

    def _lines_read(self) -> int:
        return self.lines.lines_of(self.rows) + len(self.lines.rejected)

    def _remove_empty_rows(self) -> None:
        is_empty = f"c0 IS NULL AND coalesce({', '.join(self.columns)}) IS NULL"
        found = self.connection.sql(f"SELECT rowid AS row FROM {self.name} WHERE {is_empty} ORDER BY row")
        self.lines.empty = found.fetchnumpy()["row"].tolist()
        if self.lines.empty:  # After a DELETE, `rowid` would have gaps.
            self.connection.execute(
                f"CREATE OR REPLACE TABLE {self.name} AS FROM {self.name} WHERE NOT ({is_empty})"
            )
            self.rows -= len(self.lines.empty)

    def _check_rows_of_several_lines(self) -> None:
        """Refuses a quote that is closed only in the next file, and stray quotes that happen to pair up."""

        def position(row: int) -> int:
            return nth_without(self.lines.lines_of(row), self.lines.rejected)

        spanning, extra_lines = self.lines.spanning, self.lines.extra_lines
        for file_start in self.file_starts[1:-1]:
            if before := bisect_left(spanning, file_start, key=position):
                start = position(spanning[before - 1])
                if start + extra_lines[before] - extra_lines[before - 1] >= file_start:
                    raise self._quote_error(start)
        if 2 * len(self.swallowing) > len(spanning) and "quoted" not in self.form.model_fields_set:
            raise self._quote_error(position(self.swallowing[0]), SWALLOWED_ROWS)

    def _notes(self) -> Iterator[str]:
        for file, ragged in zip(self.files, self.ragged, strict=True):
            name = file.text.path.name
            if ragged:
                yield f"Rows of {name} left out: {ragged:,} with too few or too many cells."
            if file.header.first_line > 1:
                yield f"{name} was read from its header on line {file.header.first_line}."

    def _locate(self, position: int) -> tuple[str, str]:
        """The file and line of a position, as messages name them, and that line's text. This is slow."""
        number = min(bisect_right(self.file_starts, position), len(self.files)) - 1
        return self.files[number].locate(position - self.file_starts[number])

    def _error(self, position: int, what: str, keys: str, kind: type[InputError] = InputError) -> InputError:
        where, text = self._locate(position)
        fix = f"Fix the row, or set {self.section}.{keys}" if self.section else "Fix the row"
        return kind(f"{where}: {what}: {text[:80]!r}. {fix}.")

    def _quote_error(self, position: int, what: str = OPEN_QUOTE) -> InputError:
        keys = (
            "quoted = false, or to true if they are one cell" if what == SWALLOWED_ROWS else "quoted = false"
        )
        kind = InputError if self.delimiter in (",", ";") else StrayQuoteError
        return self._error(position, what, keys, kind)
