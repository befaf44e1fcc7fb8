"""Finds the delimiter and the header in a file's first lines."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import mode

from factors.tables.decoding import TextFile
from factors.tables.limits import MAX_COLUMNS, check_columns
from factors.tables.names import plain
from factors.tables.options import FileForm
from factors.tables.quotes import IN_QUOTES

DELIMITERS = ("\t", ";", "::", ",", "|")  # Among equals the first wins: it is the rarer inside a cell.
NO_DELIMITER = "\x1f"  # Text has no unit separators, so each whole line is one cell.
HEAD_LINES = 200  # The header is looked for in these lines,
HEAD_SIZE = 1 << 21  # or in as many of them as fit in this many characters.


@dataclass(frozen=True)
class Header:
    """A line that may be the header. Lines count from 1, and are 0 if the file has no header."""

    delimiter: str
    names: list[str]
    first_line: int = 0
    last_line: int = 0
    text: str = ""  # the file up to the header's line feed; only the header that was chosen has it


def read_head(file: TextFile) -> str:
    """The lines in which the header is looked for."""
    head = ""
    for batch in file.batches():
        head += batch
        if len(head) >= HEAD_SIZE or head.count("\n") >= HEAD_LINES:
            break
    lines = head[:HEAD_SIZE].split("\n", HEAD_LINES)
    is_last_cut = len(head) > HEAD_SIZE and any(lines[:-1])
    return "\n".join(lines[:-1] if is_last_cut else lines[:HEAD_LINES])


def find_header(file: TextFile, head: str, form: FileForm, expected: Sequence[str]) -> Header:
    """Takes the delimiter and the line that show most of the `expected` names, or else the most even rows.

    DuckDB's sniffer can't be told the names to look for, and may skip good rows as a title.
    """
    given = list(form.columns or ())
    wanted = {plain(name) for name in given or expected}

    def known_names(row: Header) -> int:
        whole_row = plain("\0".join(row.names))
        if len(row.names) == 1 or not any(name in whole_row for name in wanted):
            return 0
        found = len(wanted.intersection(map(plain, row.names)))
        is_chance = found == 1 and any(map(str.isdigit, row.names))
        return 0 if is_chance else found

    def fit(rows: list[Header]) -> tuple[int, ...]:
        widths = [len(row.names) for row in rows]
        width = mode(widths)
        even_rows = widths.count(width) if width > 1 else 0
        return max(map(known_names, rows)), width == len(given), even_rows, width

    delimiters = [form.delimiter] if form.delimiter else [mark for mark in DELIMITERS if mark in head]
    if len(given) == 1 and not form.delimiter:
        delimiters = [NO_DELIMITER]
    rows = max((_filled_rows(head, mark, form.quoted) for mark in delimiters or DELIMITERS[:1]), key=fit)
    # A title fills no more than half of a row.
    width = mode(len(row.names) for row in rows)
    header = max(rows, key=lambda row: (known_names(row), 2 * sum(map(bool, row.names)) > width))
    check_columns(f"{file.path}, line {header.first_line}", len(header.names))
    if given and not wanted.issubset(map(plain, header.names)):
        if [_resembles(row.names, given) for row in rows[:2]] != [True, False]:
            return Header(header.delimiter, given)
        header = replace(rows[0], names=given)
    return replace(header, text="".join(f"{line}\n" for line in head.split("\n")[: header.last_line]))


def holds_lists(head: str) -> bool:
    """Whether the lines are bare IDs in varying numbers, as in "user item item item"."""
    lengths = set()
    for line in filter(str.strip, head.split("\n")):
        cells = re.split(r"[,:]? |[\t,]", line.strip(" "), maxsplit=MAX_COLUMNS)[:MAX_COLUMNS]
        if not all(re.fullmatch(r"[A-Za-z_]*\d+", cell) for cell in cells):
            return False
        lengths.add(len(cells))
    return len(lengths) > 2


def _filled_rows(head: str, delimiter: str, quoted: bool) -> list[Header]:
    """Each row that is not empty, as if it were the header. Names past the limit are not told apart."""
    mark, padding = re.escape(delimiter), "" if delimiter == " " else " *"
    in_quotes = re.compile(rf"{padding}({IN_QUOTES}){padding}(?={mark}|\n|\Z)")
    end_of_name = re.compile(rf"{mark}|\n|\Z")
    rows, start, line = [], 0, 1
    while start < len(head):
        end = head.find("\n", start) % (len(head) + 1)  # The last line may have no line feed.
        if quoted and '"' in head[start:end]:
            names: list[str] = []
            position = start
            while len(names) <= MAX_COLUMNS:
                name = in_quotes.match(head, position)
                stop = end_of_name.search(head, name.end() if name else position)
                assert stop
                names.append(name[1][1:-1].replace('""', '"') if name else head[position : stop.start()])
                position = stop.end()
                if stop[0] != delimiter:
                    end = stop.start()
                    break
        else:
            names = head[start:end].split(delimiter, MAX_COLUMNS)
        last_line = line + head.count("\n", start, end)
        rows.append(Header(delimiter, [name.strip() for name in names], line, last_line))
        start, line = end + 1, last_line + 1
    return [row for row in rows if any(row.names)] or [Header(delimiter, [""])]


def _resembles(cells: list[str], columns: Sequence[str]) -> bool:
    """Whether half of the cells hold their column's name, as "userId" holds "user"."""
    alike = sum(plain(name) in plain(cell) for name, cell in zip(columns, cells, strict=False))
    return 2 * alike >= len(columns)
