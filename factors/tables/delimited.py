"""Delimited text into DuckDB, with every line of the file accounted for."""

import csv
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from itertools import islice

import duckdb
import numpy as np

from factors.errors import InputError
from factors.tables.decoding import TextFile
from factors.tables.header import Header, split_rows
from factors.tables.options import FileForm
from factors.tables.parts import Part
from factors.tables.sql import raise_as_builtin, trimmed

BATCH_CHARACTERS, BATCH_ROWS = 1 << 24, 20_000
LONGEST_CELL = 50_000_000  # or an open quote could take in a whole file
OPEN_QUOTE = "a quote is not closed, or text follows it"
SWALLOWS = "a quote opens here and takes in the next rows"


class StrayQuoteError(InputError):
    """Tab-separated files and their like are often written with no quoting, unlike those of spreadsheets."""


@dataclass
class DelimitedFile:
    file: TextFile
    header: Header
    form: FileForm
    section: str  # empty if the study has no keys for this file
    ragged: int = 0  # rows left out so far

    def load(self, connection: duckdb.DuckDBPyConnection, name: str) -> Part:
        """Fills the table `name` with text columns. Empty cells are NULL; empty rows are left out."""
        path, names, delimiter = self.file.path, self.header.names, self.header.delimiter
        connection.execute(f"CREATE TABLE {name} ({', '.join(f'c{n} VARCHAR' for n in range(len(names)))})")
        lines = self._load_at_once(connection, name) or self._load_by_row(connection, name)
        note = f"Rows of {path.name} left out: {self.ragged:,} with too few or too many cells."
        notes = [note] if self.ragged else []
        return Part(f"FROM {name}", names, lambda row: f"{path}, line {lines[row]}", delimiter, notes)

    def _load_at_once(self, connection: duckdb.DuckDBPyConnection, name: str) -> "array[int] | None":
        """The rows' lines, if DuckDB finds a row on each that isn't empty. It can drop or join lines."""
        delimiter, quote, start = self.header.delimiter, '"' * self.form.quoted, self.header.last_line + 1
        types, lines = dict.fromkeys(connection.table(name).columns, "VARCHAR"), array("q")
        read = partial(connection.read_csv, columns=types, sep=delimiter, quotechar=quote, escapechar=quote)
        for text in self.file.batches(BATCH_CHARACTERS, skip=self.header.last_line):
            # It misreads "a" "b", a quote after two spaces, and "a":b::c.
            if quote and '"' in text and ('" "' in text or '  "' in text or len(delimiter) > 1):
                return None
            data = b"\n" + text.encode()  # or it would take a first U+FEFF for a byte-order mark
            lengths = np.diff(np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")), append=len(data))
            lines.frombytes((start + np.flatnonzero(lengths > 1)).tobytes())
            start += len(lengths) - 1
            try:
                rows = read(BytesIO(data), auto_detect=False).select(trimmed("COLUMNS(*)"))
                rows.filter(f"coalesce({', '.join(types)}) IS NOT NULL").insert_into(name)
            except duckdb.Error as error:
                raise_as_builtin(error)
                return None
            if len(connection.table(name)) != len(lines):
                return None
        return lines

    def _load_by_row(self, connection: duckdb.DuckDBPyConnection, name: str) -> "array[int]":
        """Reads any other file, or says what is wrong with it. Returns the line that each row starts on."""
        columns, lines = range(len(self.header.names)), array("L")
        connection.execute(f"CREATE OR REPLACE TABLE {name} AS FROM {name} LIMIT 0")  # so rowid starts at 0
        # One long text is the quickest to hand over. Line ends are "\n" by now, so no cell holds a "\r".
        insert = f"""INSERT INTO {name} SELECT {", ".join(trimmed(f"cells[{n + 1}]") for n in columns)}
                     FROM (SELECT split(unnest(split(?, '\r;')), '\r,') AS cells)"""
        rows, usual_limit = map("\r,".join, self._checked_rows(lines)), csv.field_size_limit(LONGEST_CELL)
        try:
            while batch := "\r;".join(islice(rows, BATCH_ROWS)):
                connection.execute(insert, [batch])
        finally:
            csv.field_size_limit(usual_limit)
        return lines

    def _checked_rows(self, lines: "array[int]") -> Iterator[list[str]]:
        """Adds each row's first line to `lines`."""
        delimiter, width, last = self.header.delimiter, len(self.header.names), self.header.last_line
        spanning: dict[int, bool] = {}  # for each row of several lines: do they all look like whole rows?
        rows = split_rows(self.file.lines(), delimiter, self.form.quoted, skip=last, strict=True)
        try:
            for first, last, cells in rows:
                if not "".join(cells).strip():
                    continue
                if len(cells) >= width and not any(cells[width:]):
                    if last > first:
                        pieces = filter(None, delimiter.join(cells).split("\n"))
                        spanning[first] = all(piece.count(delimiter) == width - 1 for piece in pieces)
                    lines.append(first)
                    yield cells
                elif last > first:
                    raise self._error(first, OPEN_QUOTE, "quoted = false")
                elif self.form.skip_ragged:
                    self.ragged += 1
                else:
                    named_by = f"{self.section}.columns" if self.form.columns else "the header"
                    what = f"{named_by} has {width} columns, but this row has {len(cells)}"
                    keys = f"delimiter if it isn't {delimiter!r}, or set {self.section}.skip_ragged = true"
                    raise self._error(first, what, f"{keys} to skip and count such rows")
        except csv.Error:
            raise self._error(last + 1, OPEN_QUOTE, "quoted = false") from None
        swallowing = [line for line, are_rows in spanning.items() if are_rows]
        if 2 * len(swallowing) > len(spanning) and "quoted" not in self.form.model_fields_set:
            raise self._error(swallowing[0], SWALLOWS, "quoted = false, or to true if they are one cell")

    def _error(self, line: int, what: str, keys: str) -> InputError:
        text = next(islice(self.file.lines(), line - 1, None)).rstrip("\n")
        mend = f"Mend the row, or set {self.section}.{keys}" if self.section else "Mend the row"
        may_be_unquoted = what in (OPEN_QUOTE, SWALLOWS) and self.header.delimiter not in (",", ";")
        kind = StrayQuoteError if may_be_unquoted else InputError
        return kind(f"{self.file.path}, line {line}: {what}: {text[:80]!r}. {mend}.")
