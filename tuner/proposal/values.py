"""Measures the values of a column, as evidence of what the column is for."""

import re

from factors.tables.numbers import whole_number_sql
from factors.tables.sql import identifier
from factors.tables.table import Table
from factors.tables.times import is_dated

PLACEHOLDERS = [
    *("0", "0.0", "-1", "-1.0", "-", "?", r"\n", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "nil"),
    *("unknown", "undefined", "guest", "anonymous", "(not set)", "00000000-0000-0000-0000-000000000000"),
]
RATING_STEPS = 11  # a column with no more values holds ratings or kinds of event, not items
SAMPLED_ROWS = 300
LEAST_SHARED = 0.1  # of rows have an item that another user has too


def is_unnamed(table: Table) -> bool:
    """Whether the file has no header, so that `init` numbered its columns."""
    return table.names[0] == "column1"


def in_sql(table: Table, column: int) -> str:
    """Writes the column's name for a study's SQL, in quotes only if it needs them."""
    name = table.names[column]
    keywords = "FROM duckdb_keywords() WHERE keyword_name = ? AND keyword_category <> 'unreserved'"
    is_bare = re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)
    return (
        name
        if is_bare and not table.connection.execute(keywords, [name.lower()]).fetchall()
        else identifier(name)
    )


def examples(table: Table, column: int) -> str:
    """Lists the first few distinct values, for the user to check."""
    first = f"SELECT rowid, {table.text(column)} AS text FROM cells WHERE text IS NOT NULL LIMIT 1000"
    found = table.connection.sql(f"SELECT text FROM ({first}) GROUP BY text ORDER BY min(rowid) LIMIT 3")
    return ", ".join(" ".join(text.split())[:40] for (text,) in found.fetchall())


def sample(table: Table) -> list[set[str]]:
    """Returns each column's values in a few hundred rows from all over the table.

    A query takes longer the more columns a table has. So most columns are ruled out by this one query, and
    only the others are asked about one by one.
    """
    step = max(len(table) // SAMPLED_ROWS, 1)
    cells = ", ".join(table.text(column) for column in range(len(table.names)))
    rows = table.connection.sql(f"SELECT {cells} FROM cells WHERE hash(rowid) % {step} = 0").fetchall()
    return [{row[column] for row in rows} - {None} for column in range(len(table.names))]


def may_be_categories(cells: set[str], most: int) -> bool:
    """Whether a column's sample has at most so many values, and they are not all numbers."""
    return len(cells) <= most and (not cells or any(re.search(r"[^\W\d]", cell) for cell in cells))


def could_be_items(table: Table, column: int, user: int | None) -> bool:
    """Whether several users share the values, which rules out order numbers, and they are not dates."""
    owner = "rowid" if user is None else f"c{user}"
    ((shared,),) = table.connection.sql(
        f"""SELECT sum(rows * is_shared::INTEGER) / sum(rows) FROM (
                SELECT count(*) AS rows, min({owner}) <> max({owner}) AS is_shared
                FROM cells WHERE c{column} IS NOT NULL AND {owner} IS NOT NULL GROUP BY c{column})"""
    ).fetchall()
    return (shared or 0) >= LEAST_SHARED and not is_dated(table, column)


def are_numbers_or_days(table: Table, column: int) -> bool:
    """Whether most cells start with a number or a date. A clock time alone, such as 08:26, does not count."""
    return mostly_match(table, column, r"[-+]?[0-9][-+0-9.,/eE]*( .*)?")


def are_whole_numbers(table: Table, column: int) -> bool:
    """Whether every row has one."""
    return bool(table.row(f"count({whole_number_sql(table.text(column))}) = count(*)")[0])


def share_with_id(table: Table, column: int) -> float:
    """The share of the rows whose cell is neither empty nor a placeholder."""
    (filled,) = table.row(f"count({table.text(column)}) / greatest(count(*), 1)")
    return float(filled) - sum(placeholders(table, column).values())


def determines(table: Table, key: int, column: int) -> bool:
    """Whether rows that share a value of `key` nearly always share their value of `column` too."""
    ((share,),) = table.connection.sql(
        f"""SELECT sum(rows * is_steady::INTEGER) / sum(rows) FROM (
                SELECT count(*) AS rows, min(c{column}) = max(c{column}) AS is_steady
                FROM cells WHERE c{key} IS NOT NULL AND c{column} IS NOT NULL
                GROUP BY c{key} HAVING rows > 1)"""
    ).fetchall()
    return bool((share or 0) >= 0.95)


def has_few_values(table: Table, column: int, most: int) -> bool:
    """Whether a column has at most so many. Its first rows are counted first, which is quick."""
    in_first_rows = f"SELECT count(DISTINCT c{column}) FROM (SELECT c{column} FROM cells LIMIT 10000)"
    return table.connection.sql(in_first_rows).fetchall()[0][0] <= most and distinct(table, column) <= most


def distinct(table: Table, column: int) -> int:
    return int(table.row(f"count(DISTINCT c{column})")[0])


def are_phrases(table: Table, column: int) -> bool:
    """Whether most cells have several words, as titles do and IDs don't."""
    return mostly_match(table, column, r".* .*")


def placeholders(table: Table, column: int) -> dict[str, float]:
    """Finds the values that mean "unknown" and have far more rows than any real ID, with their shares."""
    counts = table.connection.sql(
        f"""SELECT {table.text(column)} AS text, count(*) AS rows FROM cells WHERE text IS NOT NULL
            GROUP BY text ORDER BY rows DESC, text LIMIT 10"""
    ).fetchall()
    real = next((rows for text, rows in counts if text.lower() not in PLACEHOLDERS), 0)
    # Where IDs are ranks, 0 is the most popular one and may well have twice the rows of the next.
    heavy = [(text, rows / len(table)) for text, rows in counts if rows > (3 if text == "0" else 1.5) * real]
    return {text: share for text, share in heavy if share >= 0.01}


def mostly_match(table: Table, column: int, pattern: str) -> bool:
    return bool(table.row(f"avg(regexp_full_match({table.text(column)}, '{pattern}')::INTEGER) > 0.5")[0])
