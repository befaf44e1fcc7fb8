"""Checks for the uses of quotes that DuckDB would misread in silence."""

import re

IN_QUOTES = r'"(?:[^"]++|"")*+"'


class QuoteChecks:
    """The checks for one delimiter. They take whole lines, and find nothing unless the text is `quoted`."""

    def __init__(self, delimiter: str, quoted: bool) -> None:
        self._delimiter, self._quoted = delimiter, quoted
        mark, spaces = re.escape(delimiter), "" if delimiter == " " else " *+"
        cell_start, cell_end = rf"(?:(?<={mark})|(?<![^\n]))", rf"{spaces}(?:{mark}|\n)"
        # A quote before a cell's end may close a cell that began earlier, so it is not taken to open one.
        quoted_cell = rf'(?!"{cell_end}){IN_QUOTES}'
        self._padding = re.compile(rf"{cell_start}  ++(?={quoted_cell}{cell_end})")
        self._text_after_quote = re.compile(rf'{cell_start}{spaces}(?!""){quoted_cell}(?!{cell_end})')
        self._quote_after_quote = re.compile(rf'"(?<!{mark}")(?<!\n") +"')
        cell = rf'(?:{spaces}{IN_QUOTES}{spaces}|(?!{spaces}")(?:(?!{mark}).)*+)'
        self._unfinished_row = re.compile(rf'(?:{cell}{mark})*+{spaces}"(?:[^"]++|"")*+')

    def are_padded(self, text: str) -> bool:
        """Whether a quoted cell follows two spaces. DuckDB would keep its quotes as characters."""
        is_possible = self._has_quotes(text) and self._delimiter != " " and " " in text and '  "' in text
        return is_possible and bool(self._padding.search(text))

    def without_padding(self, text: str) -> str:
        return self._padding.sub("", text)

    def may_be_misread(self, text: str) -> bool:
        """A quick test for `"a" "b"`, and for `"a":b` among `::`, from which DuckDB drops characters."""
        if not self._has_quotes(text) or self._delimiter == " ":
            return False
        return len(self._delimiter) > 1 or (" " in text and bool(self._quote_after_quote.search(text)))

    def line_with_text_after_quote(self, text: str) -> int | None:
        """Where the first such cell starts, counting from 0 the lines that are not empty."""
        found = self._text_after_quote.search(text) if self._has_quotes(text) else None
        return sum(map(bool, text[: found.start()].split("\n")[:-1])) if found else None

    def is_unfinished_row(self, text: str) -> bool:
        """Whether the text is the start of one row, and ends inside a quoted cell."""
        return self._has_quotes(text) and bool(self._unfinished_row.fullmatch(text))

    def _has_quotes(self, text: str) -> bool:
        return self._quoted and '"' in text
