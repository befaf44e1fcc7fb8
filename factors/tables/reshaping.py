"""A table's `query`: the user's SELECT on `rows`, which reshapes the table before anything else reads it."""

import json
import re
from dataclasses import replace
from typing import Any

import duckdb

from factors.errors import InputError
from factors.tables.expressions import _typed
from factors.tables.names import RECIPES, places_of, words_in
from factors.tables.nested import DEEPEST_PATH, MOST_KEYS
from factors.tables.parts import TablePart, part_of
from factors.tables.sql import identifier, literal, raise_as_builtin, reason
from factors.tables.table import Table

# As a DOUBLE, a phone number would lose its plus, and an ID such as 320144663.1704245996 its last digits.
NO_DOUBLE = r"\+\d+|\d{6}[\d.]{13,}"
# Steps of DuckDB's plans whose result for a row depends on other rows, and steps that may reorder rows.
COMBINES_ROWS = re.compile(r"WINDOW|GROUP_BY|AGGREGATE|TOP_N")
REORDERS_ROWS = re.compile(r"JOIN|CROSS_PRODUCT|GROUP_BY|(?<!STREAMING_)WINDOW")


def reshaped(table: Table, query: str) -> TablePart:
    """Runs the query on a table whose connection is sealed. The table's `cells` make way for the result."""
    connection, key = table.connection, f"{table.section}.query"
    try:
        if [statement.type for statement in connection.extract_statements(query)] != [
            duckdb.StatementType.SELECT
        ]:
            raise InputError(f"{key}: write one SELECT on the table `rows`. See {RECIPES}.")
        _create_rows(table, query)
        result = connection.sql(query)
        names, steps = result.columns, _plan_steps(connection, result)
        if getattr(table.form, "ordered", False) and not _keeps_order(steps):
            raise InputError(
                f"{key} may change the order of the rows, which `ordered` takes for their order in time. "
                "End it with ORDER BY. `rowid` numbers the rows of `rows`."
            )
        result.create("reshaped")
    except duckdb.Error as error:
        raise_as_builtin(error)
        raise InputError(f"{key} on {table.source}: {reason(error)}. {_advice(table, error)}.") from None
    if not len(connection.table("reshaped")):
        raise InputError(f"{key} gives no rows from {table.source}. Check its conditions.")
    notes = list(table.notes)
    if any(map(COMBINES_ROWS.search, steps)):  # `rows` then stays, for later_rows.py
        notes.append(
            f"{key} combines rows, and sees those that are held out too. A column that it works out from "
            "later rows makes every score too high."
        )
    else:
        connection.execute("DROP TABLE rows")
    part = part_of(connection, "reshaped", names, f"{table.source} after {key}")
    return replace(part, delimiter=table.delimiter, notes=notes, with_floats=table.with_floats)


def _create_rows(table: Table, query: str) -> None:
    """Columns that the query names get types, as in any other SQL. The others pass through as they are."""
    words = set(words_in(query))
    named = {n for name in words for n in places_of(name, table.names)}
    id_names = [getattr(table.form, key, None) or key for key in ("user", "item", "id")]
    ids = {n for name in id_names for n in places_of(name, table.names)}
    columns, taken = [], set()
    for n, name in enumerate(table.names):
        cell, unique = f"c{n}", name or f"column{n + 1}"
        while unique.lower() in taken:  # SQL ignores letter case
            unique += "_"
        taken.add(unique.lower())
        if unique != name and name in words:
            raise InputError(
                f'{table.section}.query: SQL can\'t tell "{name}" from an earlier column of {table.source}. '
                f"Call it {unique} in the query."
            )
        if table.types[n] == "JSON":
            cell = _as_struct(table, n)
        elif table.types[n] == "VARCHAR" and n in named - ids:
            cell = _with_type(table, n)
        columns.append(f"{cell} AS {identifier(unique)}")
    table.connection.execute(f"CREATE TABLE rows AS SELECT {', '.join(columns)} FROM cells")
    table.connection.execute("DROP TABLE cells")


def _with_type(table: Table, column: int) -> str:
    typed = _typed(table, column, False)
    is_double = table.connection.sql(f"SELECT {typed} FROM cells").types[0].id == "double"
    if is_double and table.row(f"bool_or(regexp_full_match(c{column}, '{NO_DOUBLE}'))")[0]:
        return f"c{column}"
    return typed


def _as_struct(table: Table, column: int) -> str:
    """SQL for a JSON column as DuckDB's own lists and structs, which `unnest` takes."""
    structure, has_long_integers = table.row(
        rf"json_group_structure(c{column}), bool_or(regexp_matches(c{column}, '[:,\[] ?-?\d{{19}}'))"
    )
    if structure == '"JSON"':  # an object in some rows, and something else in others
        return f"c{column}"
    try:
        types = _sql_types(json.loads(structure or '"NULL"'), "HUGEINT" if has_long_integers else "BIGINT")
    except RecursionError:  # nested hundreds of levels deep
        return f"c{column}"
    return f"json_transform(c{column}, {literal(json.dumps(types))})"


def _sql_types(structure: Any, integer: str, depth: int = 0) -> Any:
    """What `json_transform` takes, from what `json_group_structure` gives. Mixed values are text."""
    if isinstance(structure, str):
        numbers = dict.fromkeys(["UBIGINT", "BIGINT", "HUGEINT"], integer) | {"DOUBLE": "DOUBLE"}
        return (numbers | {"BOOLEAN": "BOOLEAN"}).get(structure, "VARCHAR")
    if depth > DEEPEST_PATH:
        return "JSON"
    if isinstance(structure, list):
        return [_sql_types(structure[0], integer, depth + 1)]
    if len(structure) > MOST_KEYS or len({key.lower() for key in structure if key}) < len(structure):
        return "JSON"  # a struct can't have such keys
    return {key: _sql_types(inner, integer, depth + 1) for key, inner in structure.items()}


def _plan_steps(connection: duckdb.DuckDBPyConnection, result: duckdb.DuckDBPyRelation) -> list[str]:
    """The operators that DuckDB would run, the last one first."""
    plan = connection.execute(f"EXPLAIN (FORMAT json) {result.sql_query()}").fetchall()[0][1]
    nodes = json.loads(plan)
    for node in nodes:  # the list grows as it is walked
        nodes += node["children"]
    return [node["name"] for node in nodes]


def _keeps_order(steps: list[str]) -> bool:
    """Whether the rows come out as they went in, or as an ORDER BY says."""
    for step in steps:
        if step in ("ORDER_BY", "TOP_N"):
            return True
        if REORDERS_ROWS.search(step):
            return False
    return True


def _advice(table: Table, error: duckdb.Error) -> str:
    if isinstance(error, duckdb.PermissionException | duckdb.CatalogException):
        return "A query can use only the table `rows` and DuckDB's built-in functions"
    if isinstance(error, duckdb.ParserException):
        return f"Write one SELECT on the table `rows`. See {RECIPES}"
    if "Referenced column" not in str(error):
        return f"Convert a column with ::INTEGER, ::DOUBLE or ::TEXT; IDs are text. See {RECIPES}"
    advice = f"The columns of `rows` are {', '.join(table.names)[:500]}"
    if table.delimiter and not table.form.columns:
        advice += f". If the file has no header, name its columns in {table.section}.columns"
    return advice
