"""Finds out from DuckDB's bound plan whether an expression sees anything but its own row.

In that plan macros are expanded and every name is resolved, so no spelling can hide a window or a subquery.
"""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import duckdb

from factors.tables.sql import connect

# DuckDB plans `x = ANY(list)` as a subquery. A function of the same list stands in for it.
_OVER_A_LIST = re.compile(r"(?<=[=<>])\s*(ANY|SOME|ALL)\s*\((?!\s*(SELECT|FROM|WITH|VALUES)\b)", re.I)
_ROW_BY_ROW = {"LOGICAL_PROJECTION", "LOGICAL_GET"}
_OPERATORS_IN_WORDS = {
    "LOGICAL_WINDOW": "a window function",
    "LOGICAL_AGGREGATE_AND_GROUP_BY": "an aggregate",
    "LOGICAL_UNNEST": "unnest()",
}


def beyond_own_row(connection: duckdb.DuckDBPyConnection, sql: str, rows: str) -> str | None:
    """What the expression uses besides its row's cells, in words, or None.

    `rows` is a SELECT from one table, whose first column is the row's position.
    """
    # DuckDB can't write out a plan that scans a frame, so an empty table stands in for the rows.
    connection.execute(f"CREATE OR REPLACE TEMP TABLE no_rows AS FROM ({rows}) LIMIT 0")
    value = duckdb.SQLExpression(_OVER_A_LIST.sub("list_any_value(", sql))
    query = f"SELECT {value} FROM (SELECT * FROM no_rows)"
    ((serialised,),) = connection.execute(
        "SELECT json_serialize_plan(?, optimize := false)", [query]
    ).fetchall()
    if not serialised:  # DuckDB can't write some constants, such as bit strings
        return "a constant that can't be checked"
    bound = json.loads(serialised.replace('"value":NAN', '"value":NaN'))
    if bound["error"]:
        connection.sql(query)  # raises DuckDB's own error for a mistake in the expression
        return f"something that can't be checked ({bound['error_message']})"
    (plan,) = bound["plans"]
    operator = plan
    while operator["children"]:
        if operator["type"] not in _ROW_BY_ROW:
            return _OPERATORS_IN_WORDS.get(operator["type"], "a subquery")
        operator = operator["children"][0]
    for node in _nodes(plan["expressions"]):
        if node.get("expression_class") == "BOUND_FUNCTION" and node["qname"]["path"][-1] in _volatile():
            return f"{node['qname']['path'][-1]}()"
    # Lambdas and list aggregates number their own arguments. Columns that they use are also listed outside.
    for node in _nodes(plan["expressions"], skipped_keys=("lambda_expr", "function_data")):
        if node.get("expression_class") == "BOUND_REF" and node["index"] == 0:
            return "the row's position"
    return None


def _nodes(tree: Any, skipped_keys: tuple[str, ...] = ()) -> Iterator[dict[str, Any]]:
    """Every object in a JSON value."""
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict):
            yield node
            waiting += [inner for key, inner in node.items() if key not in skipped_keys]
        elif isinstance(node, list):
            waiting += node


@cache
def _volatile() -> set[str]:
    """Functions that their arguments don't determine, such as random(), or stats() of a whole column."""
    with connect() as connection:
        names = connection.sql("SELECT function_name FROM duckdb_functions() WHERE stability = 'VOLATILE'")
        return {name for (name,) in names.fetchall()} - {"error"}
