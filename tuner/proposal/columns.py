"""Fills in the keys of [events]: how to read a log, what its columns hold and which rows count."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, TypeVar

from factors.errors import InputError
from factors.events.options import EventsOptions
from factors.tables.decoding import EncodingError, detect_encoding
from factors.tables.delimited import StrayQuoteError
from factors.tables.loading import is_parquet
from factors.tables.options import OptionalTable
from factors.tables.reading import read_table
from factors.tables.table import Table
from tuner.proposal import values
from tuner.proposal.feedback import Feedback, all_of, find_feedback
from tuner.proposal.filters import find_filters
from tuner.proposal.names import LIKELY_NAMES, named_like
from tuner.proposal.repeats import order_for_repeats
from tuner.proposal.roles import ROLES, find_roles
from tuner.proposal.time_columns import settle_time_format

Form = TypeVar("Form", bound=OptionalTable)


def find_columns(options: EventsOptions) -> tuple[EventsOptions, Feedback, list[str]]:
    """Returns the completed options, the feedback that the other columns give, and the findings."""
    given = {role: getattr(options, role) for role in ROLES if role in options.model_fields_set}
    asked, findings = options, []
    options, table = open_table(options, "events", list(given.values()))
    if options.quoted != asked.quoted:
        findings.append("The file's quotes don't enclose cells, so they are read as plain characters.")
    if options.columns != asked.columns:
        findings.append("The file has no header, so check the columns: they were told by their values.")
    with table:
        roles, passed_over = find_roles(table, given, options.ordered)
        findings += [
            f'The {role} is "{table.names[roles[role]]}": {values.examples(table, roles[role])}'
            for role in ROLES
            if role in roles
        ]
        keys: dict[str, Any] = {role: table.names[column] for role, column in roles.items()}
        if "time" in roles:
            findings += settle_time_format(table, roles["time"])
            keys["time_format"] = table.form.time_format
        filters = find_filters(table, roles, asked.where)
        findings += [*passed_over, *(found.finding for found in filters)]
        conditions = [*(found.condition for found in filters), asked.where]
        options = options.model_copy(update=keys | {"where": all_of(*conditions)})
        feedback = find_feedback(table, options)
        if feedback.no_returns:
            options = options.model_copy(update={"where": all_of(*conditions, feedback.no_returns)})
            findings.append(
                f"Negative quantities seem to be returns, so `where` asks for {feedback.no_returns}."
            )
        if "time" not in roles and not options.ordered:
            keys, finding = order_for_repeats(table, options, feedback.goal)
            options = options.model_copy(update=keys)
            findings.append(finding)
    return options, feedback, findings


def open_table(
    options: Form, section: str, expected: Sequence[str], ids: Collection[str] = ()
) -> tuple[Form, Table]:
    """Reads a table, with the keys that it needs if it has no header, no quoting or is not UTF-8.

    A table that describes known `ids` has no header if one of them is in its first row.
    """
    files, likely = options.files(Path()), () if ids else LIKELY_NAMES
    # The first file is enough to tell whether there is a header, but a query may need them all.
    first = options if options.query else options.model_copy(update={"path": tuple(map(str, files[:1]))})
    try:
        table = read_table(first, Path(), section, expected, likely)
        is_data = any(name in ids for name in table.names)
        if table.delimiter and not (options.columns or options.query) and (is_data or _header_is_data(table)):
            columns = tuple(f"column{n + 1}" for n in range(len(table.names)))
            options = options.model_copy(update={"columns": columns})
        if len(table.names) == 1 and not options.query:
            raise InputError(
                f'{table.source}: found only the column "{table.names[0]}". Set {section}.delimiter.'
                + table.reshaping_advice()
            )
        if (options.path, options.columns) != (first.path, first.columns):
            table.connection.close()
            table = read_table(options, Path(), section, expected, likely)
    except StrayQuoteError:
        if "quoted" in options.model_fields_set:
            raise
        return open_table(options.model_copy(update={"quoted": False}), section, expected, ids)
    except EncodingError:
        if options.encoding:
            raise
        encoding = detect_encoding([file for file in files if not is_parquet(file)])
        return open_table(options.model_copy(update={"encoding": encoding}), section, expected, ids)
    return options, table


def _header_is_data(table: Table) -> bool:
    named = (
        any(any(named_like(role, table.names)) for role in ("user", "item")) or table.find("id") is not None
    )
    return not named and any(re.match(r"[0-9][-0-9.,/]*($|[ T][0-9])", name) for name in table.names)
