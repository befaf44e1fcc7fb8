"""Works out what [rules] need to know of each item, from the items' attributes or a table's columns."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack

from factors.data import Attribute, Mask
from factors.errors import InputError
from factors.options import nearest
from factors.rules import USUAL_SEPARATOR, ItemRules, RuleOptions
from factors.tables.coding import coded, respelled, split_cells
from factors.tables.names import columns_in, composed, places_of

if TYPE_CHECKING:  # A served model uses this module, and must not wait for DuckDB to be imported.
    from factors.events.attributes import Attributes
    from factors.tables.table import Table

CAP_KEY, QUOTA_KEY = "rules.at_most", "rules.at_least"
# How tables write true and false, in lower case.
FLAGS = dict.fromkeys(["true", "t", "yes", "y", "1", "1.0"], True)
FLAGS |= dict.fromkeys(["false", "f", "no", "n", "0", "0.0"], False)


def item_rules(options: RuleOptions, capped: Sequence[Attribute], meets: Sequence[Mask]) -> ItemRules:
    """Puts the rules together from each cap's attribute and each quota's mask, all of shape (items,)."""
    n_items = len(capped[0].codes if capped else meets[0])
    by_cap = [
        split_cells(respelled(attribute, composed), separator_of(name, options.separators))[0]
        for name, attribute in zip(options.at_most, capped, strict=True)
    ]
    has_value = csr_array(hstack(by_cap, format="csr")) if by_cap else csr_array((n_items, 0))
    return ItemRules(
        limits=options.limits,
        within=options.within,
        starts=has_value.indptr.astype(np.int64),
        values=has_value.indices.astype(np.int32),
        cap_of_value=np.arange(len(by_cap), dtype=np.int32).repeat([part.shape[1] for part in by_cap]),
        meets=np.array(meets, bool).reshape(len(meets), n_items),
    )


def rules_of_items(
    options: RuleOptions, source: "Attributes", ids: list[str], attributes: Mapping[str, Attribute]
) -> ItemRules:
    """The rules for the items with these IDs and attributes."""
    for name in options.separators:
        attribute_named(name, list(attributes), "rules.separators")
    capped = [attributes[attribute_named(name, list(attributes), CAP_KEY)] for name in options.at_most]
    if not options.at_least:
        return item_rules(options, capped, [])
    table, id_columns = source.as_table(ids, attributes, QUOTA_KEY)
    with table:
        return item_rules(options, capped, [meeting(table, sql, id_columns) for sql in options.at_least])


def rules_of_rows(options: RuleOptions, table: "Table", id_columns: Collection[int]) -> ItemRules:
    """The rules for every row of a table of candidates."""
    names = [attribute_named(name, table.names, CAP_KEY, table.source) for name in options.at_most]
    capped = [table.codes(table.column(name, "columns")) for name in names]
    return item_rules(options, capped, [meeting(table, sql, id_columns) for sql in options.at_least])


def attribute_named(name: str, known: list[str], key: str, table: str | None = None) -> str:
    """How the name is spelled among the known ones. Those are a `table`'s columns, or items' attributes."""
    if len(found := places_of(name, known)) == 1:
        return known[found[0]]
    problem = f'{table} has no column "{name}"' if table else f'the items have no attribute "{name}"'
    advice = nearest(name, known) if known else "Give the study an [items] table that has or derives it."
    raise InputError(f"{key}: {problem}. {advice}")


def separator_of(attribute: str, separators: Mapping[str, str]) -> str:
    """What stands between several values in one of the attribute's cells. It is "" if nothing does."""
    found = places_of(attribute, list(separators))
    return list(separators.values())[found[0]] if found else USUAL_SEPARATOR


def meeting(table: "Table", sql: str, id_columns: Collection[int]) -> Mask:
    """Marks the rows that meet a quota's condition, which is SQL or the name of a column of flags."""
    from factors.tables.expressions import evaluate

    if (column := table.find(sql)) is not None:
        return as_flags(table.codes(column), sql)
    try:
        return where_true(evaluate(table, sql, QUOTA_KEY, id_columns), sql)
    except InputError:
        # A column with no cell at all is taken for text, which SQL may then refuse to compare.
        named = [table.column(name, "columns") for name in columns_in(sql, table.names)]
        if named and not any(table.row(f"count({table.text(column)})")[0] for column in named):
            return np.zeros(len(table), bool)
        raise


def where_true(results: NDArray[Any], sql: str) -> Mask:
    """Reads a condition's results, which are masked where they are NULL."""
    if results.dtype == bool:
        return np.asarray(np.ma.filled(results, False))
    return as_flags(coded([None if cell is None else str(cell) for cell in results.tolist()]), sql)


def as_flags(column: Attribute, sql: str) -> Mask:
    """Reads a column of true and false, yes and no, or 1 and 0. An empty cell is false."""
    flags = [FLAGS.get(value.lower()) for value in column.values]
    if None in flags:
        raise InputError(
            f'{QUOTA_KEY}: "{sql}" is not true or false, but "{column.values[flags.index(None)][:80]}". '
            'Write a condition, such as "price > 50" or "category = \'lamps\'".'
        )
    return np.array([*flags, False], bool)[column.codes]
