"""Finds out whether a `query` works out a column from later rows, by running it again without them."""

from collections.abc import Mapping

from factors.errors import InputError
from factors.tables.names import RECIPES, places_of
from factors.tables.parts import is_nested
from factors.tables.sql import as_text, explained, identifier
from factors.tables.table import Table
from factors.tables.times import time_sql

MOST_CHANGED = 0.001  # of the earlier rows; sums of floats may round in another way


def refuse_values_from_later_rows(
    table: Table, user: int, item: int, time: int | None, keys: Mapping[str, str]
) -> None:
    """`keys` has the columns that feed factors, each with the key of the study that names it.

    The table `rows` is there only if the query combines rows. Nothing can be told unless it holds the times.
    """
    connection, key = table.connection, f"{table.section}.query"
    if time is None or not keys or not len(connection.sql("FROM duckdb_tables() WHERE table_name = 'rows'")):
        return
    with explained(f"{key} on the earlier half of {table.source}", "It must also work on fewer rows"):
        if changed := _changed_column(table, user, item, time, list(keys)):
            name, share = changed
            raise InputError(
                f'{key} works out "{name}" from later rows: without the later half of them, it changes in '
                f"{share:.1%} of the earlier ones. Through {keys[name]}, that gives away held-out events. "
                f"Use only the row itself and strictly earlier ones, as the MIND recipe does: see {RECIPES}."
            )


def _changed_column(
    table: Table, user: int, item: int, time: int, names: list[str]
) -> tuple[str, float] | None:
    """The first of the columns that changes without the later rows, and in what share of the others."""
    connection, result = table.connection, table.connection.sql(str(table.form.query))

    def in_result(name: str) -> str | None:
        """A path stands for the column that it leads into."""
        found = places_of(name, result.columns) or places_of(name.partition(".")[0], result.columns)
        return identifier(result.columns[found[0]]) if found else None

    users, items, times = (in_result(table.names[column]) for column in (user, item, time))
    moment = time_sql(table, time)[0]
    later_times = (
        f"SELECT {table.text(time)} FROM cells "
        f"WHERE {moment} > (SELECT quantile_disc({moment}, 0.5) FROM cells)"
    )
    if not (source := _source_of_times(table, table.names[time], later_times)):
        return None
    result.create("from_all")
    connection.execute(f"DELETE FROM rows WHERE {source} IN ({later_times})")
    connection.sql(str(table.form.query)).create("from_earlier")
    for name in names:
        if not (column := in_result(name)):
            continue
        # Items are not compared, since a row_number() may order the items of one time in either way.
        is_float = connection.sql(f"SELECT {column} FROM from_all").types[0].id == "double"
        compared = f"SELECT {users}, {times}, {f'try_cast({column} AS FLOAT)' if is_float else column}"
        shared = ", ".join(dict.fromkeys(map(str, (users, items, times))))
        earlier = f"{compared} FROM from_earlier SEMI JOIN from_all USING ({shared})"
        n_changed = len(connection.sql(f"{earlier} EXCEPT ALL {compared} FROM from_all"))
        if n_changed > MOST_CHANGED * (n_earlier := len(connection.sql(earlier))):
            return name, n_changed / n_earlier
    return None


def _source_of_times(table: Table, name: str, times: str) -> str | None:
    """SQL for the column of `rows` that has all these times, as text: that of this name, or the only one."""
    rows = table.connection.table("rows")
    found = {}
    for column, sql_type in zip(rows.columns, map(str, rows.types), strict=True):
        text = as_text(identifier(column), sql_type)
        if not is_nested(sql_type) and not len(
            table.connection.sql(f"{times} EXCEPT SELECT {text} FROM rows")
        ):
            found[column] = text
    return found.get(name) or (found.popitem()[1] if len(found) == 1 else None)
