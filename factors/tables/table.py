"""A table that has been read: its cells in DuckDB, its columns by name, and the places of its rows."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import duckdb
import numpy as np
from numpy.typing import NDArray

from factors.data import Attribute, Side
from factors.errors import InputError
from factors.tables.formats import ColumnFormat
from factors.tables.names import RECIPES, places_of
from factors.tables.options import FileForm
from factors.tables.overlap import refuse_damaged, refuse_lists, written_lists
from factors.tables.parts import is_nested
from factors.tables.sql import as_text, literal, raise_as_builtin

SAMPLED_ROWS = 200
FRACTION = re.compile(r".*(\.|e-).*")
LONG_FRACTION = re.compile(r"-?(?=[\d.]{16})\d+\.\d*[1-9]")  # with all the digits that a float holds


@dataclass
class Table:
    """The table `cells` in DuckDB. Its columns are c0, c1 and so on, and `rowid` numbers its rows from 0."""

    connection: duckdb.DuckDBPyConnection
    source: str  # the file, as messages name it
    section: str  # its table in the study file, such as "events"
    form: FileForm
    names: list[str]
    place: Callable[[int], str]  # the file and line of a row, counted from 0; slow
    delimiter: str | None = None
    notes: list[str] = field(default_factory=list)  # what was assumed in reading it
    with_floats: frozenset[str] = frozenset()  # the names of text columns in which some cells were floats
    formats: dict[int, ColumnFormat] = field(default_factory=dict)  # of the columns that were given a type

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self.connection.close()
        raise_as_builtin(error)

    def __len__(self) -> int:
        return int(self.row("count(*)")[0])

    def find(self, name: str) -> int | None:
        """The column of that name, whatever its letter case and spaces."""
        found = places_of(name, self.names)
        if len(found) > 1:
            raise InputError(f'{self.source}: {len(found)} columns are named "{name}". Rename all but one.')
        return found[0] if found else None

    def column(self, name: str, key: str) -> int:
        """As `find`, but a missing column is an error that says to set the section's `key`."""
        if (column := self.find(name)) is not None:
            return column
        advice = f"Set {self.section}.{key}"
        if self.form.query:
            advice += f", or select it in {self.section}.query"
        elif self.delimiter and len(self.names) == 1:
            advice = f"Set {self.section}.delimiter"
        if self.delimiter and not self.form.columns and any(name[:1].isdigit() for name in self.names):
            advice += f"; if the file has no header, name its columns in {self.section}.columns"
        raise InputError(
            f'{self.source}: no column "{name}". Found {", ".join(self.names)[:500]}. {advice}.'
            + self.reshaping_advice()
        )

    def reshaping_advice(self) -> str:
        """A sentence to end a message with, if the table has lists or whole lines in its cells."""
        if lists := self.columns_of_lists():
            return f' To give each value in "{lists[-1]}" a row, set {self.section}.query: see {RECIPES}.'
        if self.delimiter and len(self.names) == 1:
            return f" For lines such as LETOR's or TREC's, set {self.section}.query: see {RECIPES}."
        return ""

    def columns_of_lists(self) -> list[str]:
        """The names of the columns that hold lists, by their type or by the text of their first rows."""
        first_rows = self.connection.sql(
            f"SELECT COLUMNS(*)::VARCHAR FROM cells LIMIT {SAMPLED_ROWS}"
        ).fetchall()
        return [
            name
            for n, name in enumerate(self.names)
            if self.types[n].endswith("]")
            or (self.types[n] == "VARCHAR" and written_lists([row[n] for row in first_rows if row[n]]))
        ]

    def codes(self, column: int) -> Attribute:
        """A column as text: its distinct values, and each row's place among them, or -1 where it is empty."""
        # Whole numbers are far quicker to match as they are.
        cell = f"c{column}" if self.types[column].endswith(("INT", "INTEGER")) else self.text(column)
        self.connection.execute(
            f"""CREATE OR REPLACE TABLE labels AS
                SELECT DISTINCT {cell} AS label FROM cells WHERE label IS NOT NULL ORDER BY label::VARCHAR"""
        )
        values = (
            self.connection.sql("SELECT label::VARCHAR AS text FROM labels").fetchnumpy()["text"].tolist()
        )
        found = self.connection.sql(
            f"SELECT cells.rowid::UINTEGER AS row, labels.rowid::INTEGER AS code "
            f"FROM cells JOIN labels ON {cell} = label"
        ).fetchnumpy()
        codes = np.full(len(self), -1, dtype=np.int32)
        codes[np.asarray(found["row"])] = found["code"]
        return Attribute(codes, values)

    def check_ids(self, column: int, side: Side, ids: Attribute) -> Attribute:
        """Returns these IDs of the column, unless they are objects or lists, or suffered as numbers."""
        self._refuse_nested(column, side)
        self._refuse_floats(column, ids)
        refuse_lists(self.source, side, ids.values)
        refuse_damaged(self.source, side, ids.values)
        return ids

    def _refuse_nested(self, column: int, side: Side) -> None:
        if not is_nested(self.types[column]):
            return
        if cell := self.first(f"json_type(to_json(c{column})) IN ('OBJECT', 'ARRAY')", column):
            paths = [name for name in self.names if name.startswith(f"{self.names[column]}.")]
            if paths:
                raise InputError(
                    f"{cell} is an object, not an ID. Name a value inside it: {', '.join(paths)[:500]}."
                )
            raise InputError(
                f"{cell} holds several values, so it is not an ID. Give each {side} a row of its own with "
                f"{self.section}.query: see {RECIPES}."
            )

    def _refuse_floats(self, column: int, ids: Attribute) -> None:
        """A float can't show whether it was rounded, unless it is a whole number that it holds exactly."""
        advice = "Store them as text; in pandas, read the column with dtype=str."
        bits = {"FLOAT": 24, "DOUBLE": 53}.get(self.types[column])
        if bits and (cell := self.first(f"abs(c{column}) > {2**bits}", column)):
            raise InputError(f"{cell} is too long for a float, so the IDs were rounded. {advice}")
        if bits or self.names[column] in self.with_floats:
            fractions = filter((FRACTION if bits else LONG_FRACTION).fullmatch, ids.values)
            if fraction := next(fractions, None):
                cell = self.first(f"{self.text(column)} = {literal(fraction)}", column)
                raise InputError(f"{cell} is a float with a fraction, so the IDs may be rounded. {advice}")

    @cached_property
    def types(self) -> list[str]:
        return [str(sql_type) for sql_type in self.connection.sql("FROM cells").types]

    def text(self, column: int) -> str:
        """SQL for a column as text."""
        return as_text(f"c{column}", self.types[column])

    def array(self, sql: str) -> NDArray[Any]:
        """The value of our own SQL, which must not be NULL, for each row."""
        return np.asarray(self.connection.sql(f"SELECT {sql} AS value FROM cells").fetchnumpy()["value"])

    def row(self, aggregates: str) -> tuple[Any, ...]:
        return self.connection.sql(f"SELECT {aggregates} FROM cells").fetchall()[0]

    def first(self, condition: str, column: int) -> str | None:
        """The start of a message about the first row that meets the condition, if one does."""
        (row,) = self.row(f"min(rowid) FILTER ({condition})")
        return None if row is None else self.cell(row, column)

    def cell(self, row: int, column: int) -> str:
        """The start of a message about a cell: `events.csv, line 7: "soon" in column time`."""
        (value,) = self.row(f"any_value({self.text(column)}) FILTER (rowid = {row})")
        return f'{self.place(row)}: "{(value or "")[:80]}" in column {self.names[column]}'
