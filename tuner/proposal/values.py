"""What a column's values say about its role."""

import re

from factors.tables.sql import identifier
from factors.tables.table import Table
from factors.tables.times import epoch_ticks, is_dated

PLACEHOLDERS = [
    *("0", "0.0", "-1", "-1.0", "-", "?", r"\n", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "nil"),
    *("unknown", "undefined", "guest", "anonymous", "(not set)", "00000000-0000-0000-0000-000000000000"),
]
RATING_STEPS = 11  # a column with no more values holds ratings or kinds of event, not items
LEAST_SHARED = 0.1  # of rows have an item that another user has too


def is_unnamed(table: Table) -> bool:
    return table.names[0] == "column1"


def in_sql(table: Table, column: int) -> str:
    """The column's name, in quotes only if it needs them."""
    name = table.names[column]
    keywords = "FROM duckdb_keywords() WHERE keyword_name = ? AND keyword_category <> 'unreserved'"
    is_bare = re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)
    return (
        name
        if is_bare and not table.connection.execute(keywords, [name.lower()]).fetchall()
        else identifier(name)
    )


def examples(table: Table, column: int) -> str:
    """The first few distinct values."""
    first = f"SELECT rowid, {table.text(column)} AS text FROM cells WHERE text IS NOT NULL LIMIT 1000"
    found = table.connection.sql(f"SELECT text FROM ({first}) GROUP BY text ORDER BY min(rowid) LIMIT 3")
    return ", ".join(" ".join(text.split())[:40] for (text,) in found.fetchall())


def could_be_items(table: Table, column: int, user: int | None) -> bool:
    """Not dates, and not order numbers or other values that nearly always belong to one user."""
    owner = "rowid" if user is None else f"c{user}"
    ((shared,),) = table.connection.sql(
        f"""SELECT sum(rows * is_shared::INTEGER) / sum(rows) FROM (
                SELECT count(*) AS rows, min({owner}) <> max({owner}) AS is_shared
                FROM cells WHERE c{column} IS NOT NULL AND {owner} IS NOT NULL GROUP BY c{column})"""
    ).fetchall()
    return (shared or 0) >= LEAST_SHARED and not is_dated(table, column)


def could_be_times(table: Table, column: int) -> bool:
    numbers_or_days = r"[-+]?[0-9][-+0-9.,/eE]*( .*)?"  # not a clock time alone, such as 08:26
    return bool(table.form.time_format) or is_dated(table, column) or _most(table, column, numbers_or_days)


def look_like_times(table: Table, column: int) -> bool:
    (median,) = table.row(f"median(try_cast({table.text(column)} AS DOUBLE))")
    return is_dated(table, column) or epoch_ticks(median or 0) is not None


def distinct(table: Table, column: int) -> int:
    return int(table.row(f"count(DISTINCT c{column})")[0])


def are_phrases(table: Table, column: int) -> bool:
    """As titles are, beside the ID that they describe."""
    return _most(table, column, r".* .*")


def seem_swapped(table: Table, user: int, item: int) -> bool:
    """Whether the users are Amazon's product codes, or the rows are grouped by item and not by user."""
    if _most(table, user, r"B[0-9][0-9A-Z]{8}|0[0-9]{8}[0-9X]"):
        return True
    repeats = ", ".join(f"(c{n} = lag(c{n}) OVER ())::INTEGER AS same{n}" for n in (user, item))
    found = table.connection.sql(f"SELECT avg(COLUMNS(*)) FROM (SELECT {repeats} FROM cells)").fetchall()
    same_user, same_item = (share or 0 for share in found[0])
    return (
        same_user < 0.5 < same_item and could_be_items(table, item, user) and not look_like_times(table, item)
    )


def placeholders(table: Table, column: int) -> dict[str, float]:
    """Values that mean "unknown" and have far more rows than any real ID, each with its share."""
    counts = table.connection.sql(
        f"""SELECT {table.text(column)} AS text, count(*) AS rows FROM cells WHERE text IS NOT NULL
            GROUP BY text ORDER BY rows DESC, text LIMIT 10"""
    ).fetchall()
    real = next((rows for text, rows in counts if text.lower() not in PLACEHOLDERS), len(table))
    # Where IDs are ranks, 0 is the most popular one and may well have twice the rows of the next.
    heavy = [(text, rows / len(table)) for text, rows in counts if rows > (3 if text == "0" else 1.5) * real]
    return {text: share for text, share in heavy if share >= 0.01}


def _most(table: Table, column: int, pattern: str) -> bool:
    return bool(table.row(f"avg(regexp_full_match({table.text(column)}, '{pattern}')::INTEGER) > 0.5")[0])
