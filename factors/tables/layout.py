"""Where the header and the rows of a delimited file are."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from factors.tables.decoding import open_text
from factors.tables.names import plain

DELIMITERS = (",", "\t", ";", "|", "::")


@dataclass(frozen=True)
class Record:
    """A row of the file. A quoted cell can make it span several lines."""

    first_line: int
    last_line: int
    cells: list[str]

    def count(self, names: set[str]) -> int:
        return len(names.intersection(map(plain, self.cells)))


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quoted: bool

    def records(self, lines: Iterable[str]) -> Iterator[Record]:
        """The rows that are not empty."""
        mark = self.delimiter if len(self.delimiter) == 1 else "\x1f"  # the csv module takes one character
        csv.field_size_limit(2**31 - 1)
        reader = csv.reader(
            (line.replace(self.delimiter, mark) for line in lines),
            delimiter=mark,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=mark != " ",
        )
        first_line = 1
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield Record(first_line, reader.line_num, stripped)
            first_line = reader.line_num + 1


@dataclass(frozen=True)
class Layout:
    """What is needed to read a file's rows."""

    path: Path
    encoding: str
    dialect: Dialect
    header: Record  # on line 0 if the file has none

    def place(self, row: int) -> str:
        """Reads the file again, so this is for error messages only."""
        with open_text(self.path, self.encoding, None) as text:
            records = self.dialect.records(islice(text, self.header.last_line, None))
            record = next(islice(records, row, None), None)
        where = f"line {self.header.last_line + record.first_line}" if record else f"row {row + 1}"
        return f"{self.path}, {where}"


def delimiter_between(wanted: set[str], head: list[str]) -> str | None:
    """The delimiter under which a line holds the study's column names. A title can't mislead this."""

    def most_names(delimiter: str) -> int:
        records = Dialect(delimiter, quoted=True).records(head)
        return max((record.count(wanted) for record in records if len(record.cells) > 1), default=0)

    best = max(DELIMITERS, key=most_names)
    return best if most_names(best) else None


def find_header(records: list[Record], columns: Sequence[str] | None, wanted: set[str]) -> Record:
    """The first row with the most of the wanted names. A title fills no more than half of a row."""
    width = Counter(len(record.cells) for record in records).most_common(1)[0][0]
    header = max(records, key=lambda record: (record.count(wanted), 2 * sum(map(bool, record.cells)) > width))
    if columns is None or header.count(wanted) == len(wanted):
        return header
    if [_resembles(record.cells, columns) for record in records[:2]] == [True, False]:
        return Record(records[0].first_line, records[0].last_line, list(columns))
    return Record(0, 0, list(columns))


def _resembles(cells: list[str], columns: Sequence[str]) -> bool:
    """Whether half of the cells hold their column's name, as "userId" holds "user"."""
    alike = sum(plain(name) in plain(cell) for name, cell in zip(columns, cells, strict=False))
    return 2 * alike >= len(columns)
