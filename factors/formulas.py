"""Keeps users' text from running as a formula when a file that we wrote is opened in a spreadsheet."""

import re
from collections.abc import Sequence

# Spreadsheets skip leading spaces and quotes. Text that already has an apostrophe there gets one more, so
# that two IDs never become the same.
_FORMULA_START = re.compile("[\\s\"']*[-=+@\uff0d\uff1d\uff0b\uff20]")
# With no bracket, bar, quote or other operator, text such as -12, @ann or +49 170 can't call anything.
_HARMLESS = re.compile(r"'*[-+@][\w .,@-]*")


def is_formula(text: str) -> bool:
    return _FORMULA_START.match(text) is not None and _HARMLESS.fullmatch(text) is None


def guarded(text: str) -> str:
    """A leading apostrophe makes a spreadsheet treat a formula as text."""
    return f"'{text}" if is_formula(text) else text


def guarded_setting(text: str) -> str:
    """Puts an apostrophe before text that starts with one, or like a formula, even a harmless -a.

    It is for text that only we read back, which we do by taking one apostrophe off.
    """
    return f"'{text}" if text.startswith("'") or _FORMULA_START.match(text) else text


class FormulaGuard:
    """Guards the IDs of one output, and counts the distinct ones that it changes."""

    def __init__(self) -> None:
        self._changed: set[str] = set()

    @property
    def count(self) -> int:
        return len(self._changed)

    def cells(self, ids: Sequence[str]) -> Sequence[str]:
        formulas = {text: guarded(text) for text in set(ids) if is_formula(text)}
        self._changed.update(formulas)
        return [formulas.get(text, text) for text in ids] if formulas else ids


def guard_note(count: int) -> str:
    return f"IDs that a spreadsheet would run as formulas: {count:,}. They got a leading apostrophe."


def without_guards(ids: Sequence[str], known: Sequence[str]) -> Sequence[str]:
    """Restores the `known` IDs in a file that was made from a guarded one, such as a model's scores."""
    formulas = set(filter(is_formula, ids))
    if not formulas or not all(text.startswith("'") for text in formulas):
        return ids  # A formula with no apostrophe shows that the file has the exact IDs.
    originals = {guarded(text): text for text in known if is_formula(text)}
    return [originals.get(text, text) for text in ids]
