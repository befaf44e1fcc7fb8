"""Where a row is in its delimited file.

The lines below the headers that are not empty are numbered from 0 through all files that are read together.
Such a number is called a position.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from factors.tables.decoding import TextFile
from factors.tables.header import Header

SMALL_FILE = 1 << 22  # bytes


@dataclass(frozen=True)
class DelimitedFile:
    text: TextFile
    header: Header

    def can_join(self, other: "DelimitedFile") -> bool:
        """Whether both are read as one text. A large file is quicker to read alone, by its path."""
        are_small = all(file.text.path.stat().st_size < SMALL_FILE for file in (self, other))
        return are_small and (self.header.delimiter, self.header.names) == (
            other.header.delimiter,
            other.header.names,
        )

    def body(self) -> Iterator[str]:
        """The lines below the header, in batches that end with a line feed."""
        for batch in self.text.batches(skip=self.header.last_line):
            yield batch if batch.endswith("\n") else batch + "\n"

    def locate(self, remaining: int) -> tuple[str, str]:
        """The name for messages, and the text, of the line that so many lines with text precede."""
        first_line = self.header.last_line + 1
        for batch in self.body():
            if remaining < (count := count_lines(batch.encode())):
                filled = (pair for pair in enumerate(batch.split("\n"), first_line) if pair[1])
                line, text = next(islice(filled, remaining, None))
                return f"{self.text.path}, line {line}", text
            remaining -= count
            first_line += batch.count("\n")
        return str(self.text.path), ""


@dataclass
class LineMap:
    """Tells the position of each row, from the few lines that start no row."""

    rejected: list[int] = field(default_factory=list)  # the positions of lines that DuckDB made no row of
    spanning: list[int] = field(default_factory=list)  # the rows that have several lines
    extra_lines: list[int] = field(default_factory=lambda: [0])  # of the first n of those rows together
    empty: list[int] = field(default_factory=list)  # the rows that were removed as all their cells are empty

    def lines_of(self, rows: int) -> int:
        """The number of lines that DuckDB's first `rows` rows have."""
        return rows + self.extra_lines[bisect_left(self.spanning, rows)]

    def position(self, row: int) -> int:
        return nth_without(self.lines_of(nth_without(row, self.empty)), self.rejected)


def starts_line(data: bytes) -> NDArray[np.bool_]:
    """For each byte but the first: does it follow a line feed, without being one?"""
    is_end = np.frombuffer(data, np.uint8) == ord("\n")
    return np.asarray(is_end[:-1] > is_end[1:])


def count_lines(data: bytes) -> int:
    """The number of lines that are not empty."""
    return int(np.count_nonzero(starts_line(data))) + (data[:1] not in (b"", b"\n"))


def nth_without(n: int, removed: Sequence[int]) -> int:
    """The n-th number from 0 that is not among the sorted `removed`."""
    return n + bisect_right(range(len(removed)), n, key=lambda i: removed[i] - i)
