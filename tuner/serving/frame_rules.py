"""Works out what the rules need to know of each row in a frame of candidates that comes with a request."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import narwhals as nw
import numpy as np

from factors.data import Attribute, Mask
from factors.events.rules import as_flags, meeting
from factors.rules import USUAL_SEPARATOR
from factors.tables.coding import coded
from factors.tables.formats import cell_as_text, cleaned, query
from factors.tables.names import places_of, quote_paths, words_in
from factors.tables.options import FileForm

Column = nw.Series[Any]

# Text that a table might read as a number, a date or a boolean has a digit or is one of these words.
_MAY_BE_TYPED = re.compile(r".*\d.*|true|false|[+-]?(inf|infinity|nan)", re.IGNORECASE | re.DOTALL)
# Text that a cast reads just as a table would, by the type that it is cast to. The first that fits counts.
_WHOLE, _DAY, _CLOCK = r"-?(0|[1-9]\d{0,14})", r"\d{4}-\d\d-\d\d", r"[ T]\d\d:\d\d:\d\d(\.\d{1,6})?"
_PLAINLY_WRITTEN = {
    "BIGINT": re.compile(_WHOLE, re.ASCII),
    "DOUBLE": re.compile(rf"{_WHOLE}(\.\d+)?", re.ASCII),
    "BOOLEAN": re.compile("true|false", re.ASCII | re.IGNORECASE),
    "TIMESTAMP": re.compile(f"{_DAY}({_CLOCK})?", re.ASCII),
    "TIMESTAMPTZ::TIMESTAMP": re.compile(rf"{_DAY}{_CLOCK}(Z|[+-]\d\d:\d\d)", re.ASCII),
}


def as_texts(column: Column) -> Attribute:
    """A column as a text file would have it. A list's values are joined."""
    return coded(list(map(_text, column.to_list())))


def _text(cell: Any) -> str | None:
    if isinstance(cell := cleaned(cell), list | tuple):
        return USUAL_SEPARATOR.join(filter(None, map(_text, cell)))
    return None if cell is None else cell_as_text(cell)


def rows_meeting(sql: str, find: Callable[[str], Column | None], ids: Sequence[str], form: FileForm) -> Mask:
    """Marks the rows that meet a quota's condition. `ids` names the columns of IDs, the item's first."""
    if (flags := find(sql)) is not None:
        return as_flags(as_texts(flags), sql)
    names = dict.fromkeys([*words_in(sql), *re.findall(r"\w+(?:\.\w+)+", sql)])
    columns = {name: column for name in names if (column := find(name)) is not None}
    types = {name: "VARCHAR" if places_of(name, ids) else _sql_type(c, form) for name, c in columns.items()}
    if columns and all(types.values()) and (met := _by_query(sql, columns, types)) is not None:
        return met

    # Reading the cells as a table's is ten times slower. It types text, and explains what is wrong.
    from factors.tables.reading import table_of

    items = find(ids[0])
    assert items is not None
    texts = {column.name: as_texts(column) for column in (items, *columns.values())}
    id_columns = [n for name in ids for n in places_of(name, list(texts))]
    with table_of(texts, "candidates", "candidates", form, lambda row: f"candidates, row {row + 1}") as table:
        return meeting(table, sql, id_columns)


def _sql_type(column: Column, form: FileForm) -> str | None:
    """The type that the column has in SQL, or None if that depends on how its text is read."""
    dtype = column.dtype
    if dtype.is_numeric():
        return "BIGINT" if dtype.is_integer() else "FLOAT" if dtype == nw.Float32 else "DOUBLE"
    if dtype == nw.Boolean:
        return "BOOLEAN"
    if dtype in (nw.Datetime, nw.Date):
        return "TIMESTAMP"
    cells = list(filter(None, map(_text, column.to_list())))
    if not all(map(_MAY_BE_TYPED.fullmatch, cells)):
        return "VARCHAR"
    if not cells or form.decimal == "," or form.time_format:
        return None
    return next((name for name, plain in _PLAINLY_WRITTEN.items() if all(map(plain.fullmatch, cells))), None)


def _by_query(sql: str, columns: Mapping[str, Column], types: Mapping[str, str | None]) -> Mask | None:
    """Evaluates the condition on columns of known types. Returns None unless that gives true and false."""
    import duckdb

    from factors.tables.sql import identifier

    # DuckDB takes one long text much faster than a list.
    cells = [json.dumps(list(map(_text, column.to_list()))) for column in columns.values()]
    rows = ", ".join(f"unnest(?::JSON::VARCHAR[])::{types[name]} AS {identifier(name)}" for name in columns)
    with suppress(duckdb.Error):
        condition = duckdb.SQLExpression(quote_paths(sql, list(columns)))
        met = [cell for (cell,) in query(f"SELECT {condition} FROM (SELECT {rows})", *cells)]
        if len(met) == len(next(iter(columns.values()))) and set(map(type, met)) <= {bool, type(None)}:
            return np.array(met, bool)
    return None
