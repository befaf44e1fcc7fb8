"""The delimiter and the header, from a file's first lines."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from statistics import mode

from factors.tables.names import plain
from factors.tables.options import FileForm

DELIMITERS = ("\t", ";", "::", ",", "|")  # among equals the first wins: it is the rarer inside a cell


@dataclass(frozen=True)
class Header:
    delimiter: str
    names: list[str]
    first_line: int = 0  # 0 if the file has none
    last_line: int = 0


def find_header(head: list[str], form: FileForm, expected: Sequence[str]) -> Header:
    """DuckDB's sniffer can't be told the names to look for, and may skip good rows as a title."""
    given, wanted = list(form.columns or ()), {plain(name) for name in form.columns or expected}

    def known(row: Header) -> int:
        hits = len(wanted.intersection(map(plain, row.names))) if len(row.names) > 1 else 0
        return hits if hits > 1 or not any(map(str.isdigit, row.names)) else 0

    def fit(rows: list[Header]) -> tuple[int, ...]:
        width = mode(widths := [len(row.names) for row in rows])
        return max(map(known, rows)), width == len(given), widths.count(width) * (width > 1), width

    delimiters = [form.delimiter] if form.delimiter else DELIMITERS
    rows = max((_filled_rows(head, delimiter, form.quoted) for delimiter in delimiters), key=fit)
    # A title fills no more than half of a row.
    width = mode(len(row.names) for row in rows)
    header = max(rows, key=lambda row: (known(row), 2 * sum(map(bool, row.names)) > width))
    if not given or wanted.issubset(map(plain, header.names)):
        return header
    if [_resembles(row.names, given) for row in rows[:2]] == [True, False]:
        return replace(rows[0], names=given)
    return Header(header.delimiter, given)


def holds_lists(head: list[str]) -> bool:
    """Whether the lines are bare IDs in varying numbers, as in "user item item item"."""
    lines = [re.split(r"[,:]? |[\t,]", line.strip(" \n")) for line in head if line.strip()]
    are_ids = all(re.fullmatch(r"[A-Za-z_]*\d+", cell) for cells in lines for cell in cells)
    return are_ids and len(set(map(len, lines))) > 2


def split_rows(
    lines: Iterable[str], delimiter: str, quoted: bool, skip: int = 0, strict: bool = False
) -> Iterator[tuple[int, int, list[str]]]:
    """Each row's first line, last line and cells. If `strict`, a stray quote is a `csv.Error`."""
    mark = delimiter if len(delimiter) == 1 else "\x1f"  # the csv module takes one character
    lines = (line.replace(delimiter, mark) for line in islice(lines, skip, None))
    if mark != " ":  # and no spaces after a closing quote
        padding = re.compile(rf'("[^"]*")( +(?={re.escape(mark)}|$))?')
        lines = (padding.sub(r"\1", line) if '" ' in line else line for line in lines)
    quote = '"' if quoted else None
    reader = csv.reader(lines, delimiter=mark, quotechar=quote, skipinitialspace=mark != " ", strict=strict)
    last = skip
    for cells in reader:
        first, last = last + 1, skip + reader.line_num
        yield first, last, cells if mark == delimiter else [cell.replace(mark, delimiter) for cell in cells]


def _filled_rows(head: list[str], delimiter: str, quoted: bool) -> list[Header]:
    rows = []
    with suppress(csv.Error):  # at a huge cell, which is past the header
        for first, last, cells in split_rows(head, delimiter, quoted):
            rows.append(Header(delimiter, [cell.strip() for cell in cells], first, last))
    return [row for row in rows if any(row.names)] or [Header(delimiter, [""])]


def _resembles(cells: list[str], columns: Sequence[str]) -> bool:
    """Whether half of the cells hold their column's name, as "userId" holds "user"."""
    alike = sum(plain(name) in plain(cell) for name, cell in zip(columns, cells, strict=False))
    return 2 * alike >= len(columns)
