"""Columns for the values inside objects, named by their paths, such as `properties.product_id`."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

import duckdb
from duckdb.sqltypes import DuckDBPyType

from factors.errors import InputError
from factors.tables.parts import TablePart, cleaned
from factors.tables.sql import literal, trimmed

MOST_KEYS = 500  # an object with more is a look-up table, such as one keyed by item, and gets no paths
MOST_PATHS = 2000  # into one JSON column
DEEPEST_PATH = 8

# A "float" is a scalar that is a number with a point in some row.
Shape = Literal["scalar", "float", "list", "object", "mixed"]


class JsonValue(NamedTuple):
    """What the rows have at one place in their JSON."""

    keys: tuple[str, ...]  # the way to it
    shape: Shape


def _inside(json_sql: str, keys: tuple[str, ...]) -> str:
    """SQL for the value that the keys lead to, by a JSON Pointer (RFC 6901)."""
    pointer = "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)
    return f"json_extract({json_sql}, {literal(pointer)})" if keys else json_sql


def json_members(
    connection: duckdb.DuckDBPyConnection, rows: str, json_sql: str, source: str, most: int
) -> dict[str, Shape] | None:
    """The keys of the objects in a JSON column, as they first appear. None if there are over `most`."""
    layouts = connection.execute(
        f"""SELECT json_keys(object), json_type(object, '$.*'), min(row) AS first
            FROM (SELECT {json_sql} AS object, row_number() OVER () AS row {rows})
            WHERE starts_with(ltrim(object), '{{') GROUP BY ALL ORDER BY first"""
    )
    types: dict[str, set[str]] = {}
    while layout := layouts.fetchone():
        keys, their_types, row = layout
        if len(set(keys)) < len(keys):
            raise InputError(f"{source}, record {row}: an object has the same key twice. Rename one.")
        for key, json_type in zip(keys, their_types, strict=True):
            types.setdefault(key, set()).add(json_type)
        if len(types) > most:
            layouts.abort()
            return None
    return {key: _shape(found) for key, found in types.items() if key}


def _shape(json_types: set[str]) -> Shape:
    json_types = json_types - {"NULL"}
    if json_types == {"ARRAY"}:
        return "list"
    if json_types == {"OBJECT"}:
        return "object"
    if json_types & {"ARRAY", "OBJECT"}:
        return "mixed"
    return "float" if "DOUBLE" in json_types else "scalar"


def extract_json(json_sql: str, values: list[JsonValue], alias: str) -> tuple[str, list[str]]:
    """SQL for an inner SELECT that parses each object once, and for each value in the SELECT around it.

    Scalars become text, and anything else stays JSON.
    """
    # A struct's names ignore letter case, so `id` and `ID` of one object go into two structs.
    structs: dict[tuple[tuple[str, ...], int], tuple[str, dict[str, str]]] = {}
    spellings: Counter[tuple[tuple[str, ...], str]] = Counter()
    cells = []
    for value in values:
        outer, key = value.keys[:-1], value.keys[-1]
        spellings[outer, key.lower()] += 1
        name, fields = structs.setdefault(
            (outer, spellings[outer, key.lower()]), (f"{alias}_{len(structs)}", {})
        )
        is_scalar = value.shape in ("scalar", "float")
        fields[key] = "VARCHAR" if is_scalar else "JSON"
        cell = f"struct_extract_at({name}, {len(fields)})"
        cells.append(trimmed(cell) if is_scalar else cell)
    parsing = [
        f"json_transform({_inside(json_sql, outer)}, {literal(json.dumps(fields))}) AS {name}"
        for (outer, _), (name, fields) in structs.items()
    ]
    return ", ".join(parsing), cells


def with_paths(connection: duckdb.DuckDBPyConnection, part: TablePart, source: str) -> TablePart:
    """Adds a column for each value inside an object. A column that really has such a name wins."""
    types = connection.sql(part.rows).types
    own = [f"c{n}" for n in range(len(types))]
    paths: dict[str, str] = {}  # the SQL for each added column
    parsing, with_floats = ["*"], set(part.with_floats)
    for n, (name, sql_type) in enumerate(zip(part.names, types, strict=True)):
        if sql_type.id == "struct":
            paths.update(_struct_paths(name, f"c{n}", sql_type))
        elif str(sql_type) == "JSON":
            if _holds_only_lists(connection, part.rows, f"c{n}"):
                own[n] = _as_list(f"c{n}")
            elif values := _json_values(connection, part.rows, f"c{n}", source):
                parsed, cells = extract_json(f"c{n}", values, f"c{n}")
                parsing.append(parsed)
                for value, cell in zip(values, cells, strict=True):
                    path = ".".join((name, *value.keys))
                    paths[path] = _as_list(cell) if value.shape == "list" else cell
                    if value.shape == "float":
                        with_floats.add(path)
    if not paths and "JSON" not in map(str, types):
        return part
    for name in part.names:
        paths.pop(name, None)
    columns = ", ".join(f"{cell} AS c{n}" for n, cell in enumerate([*own, *paths.values()]))
    rows = f"FROM (SELECT {columns} FROM (SELECT {', '.join(parsing)} {part.rows}))"
    return replace(part, rows=rows, names=[*part.names, *paths], with_floats=frozenset(with_floats))


def _struct_paths(name: str, struct: str, sql_type: DuckDBPyType) -> Iterator[tuple[str, str]]:
    for position, (key, inner_type) in enumerate(sql_type.children, 1):
        assert isinstance(inner_type, DuckDBPyType)
        path, cell = f"{name}.{key}", f"struct_extract_at({struct}, {position})"
        yield path, cleaned(cell, inner_type)
        if inner_type.id == "struct":
            yield from _struct_paths(path, cell, inner_type)


def _json_values(
    connection: duckdb.DuckDBPyConnection, rows: str, json_sql: str, source: str
) -> list[JsonValue]:
    """All that a JSON column's objects hold, the shallower values first."""
    values = [JsonValue((), "object")]
    for outer in values:  # the list grows as it is walked
        if outer.shape in ("object", "mixed") and len(outer.keys) < DEEPEST_PATH:
            inside = _inside(json_sql, outer.keys)
            members = json_members(connection, rows, inside, source, min(MOST_KEYS, MOST_PATHS - len(values)))
            values += [JsonValue((*outer.keys, key), shape) for key, shape in (members or {}).items()]
    return values[1:]


def _holds_only_lists(connection: duckdb.DuckDBPyConnection, rows: str, json_sql: str) -> bool:
    return bool(connection.sql(f"SELECT bool_and(starts_with({json_sql}, '[')) {rows}").fetchall()[0][0])


def _as_list(json_sql: str) -> str:
    return f"json_extract_string({json_sql}, '$[*]')"
