"""`tuner init` looks at a log and proposes a study that runs on it.

It works in three steps, each of which reads only the results of those before it. `find_columns` settles how
the log is read, `find_problem` what is predicted and how the log is split, and `propose_factors` the factors.
"""

import re
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from factors.data import Side
from factors.durations import as_duration
from factors.errors import InputError
from factors.events.log import Log, read_log
from factors.events.options import CandidatesOptions, DataOptions, EventsOptions, Predict, SplitOptions
from tuner.proposal.attributes import AttributeTable, find_attributes
from tuner.proposal.candidates import ListProposal, propose_for_lists
from tuner.proposal.columns import find_columns
from tuner.proposal.problem import find_problem
from tuner.proposal.recipe import propose_factors
from tuner.proposal.sections import Section

HEADING = """\
# Written by tuner init. It runs as it is; edit it to try other factors.
metric = "ndcg@10"   # or map@k, recall@k, precision@k, hit@k, mrr@k"""


@dataclass(frozen=True)
class Proposal:
    """What was found in a log, and the study for it."""

    events: EventsOptions
    tables: dict[Side, AttributeTable]
    sections: list[Section]  # those that name no file
    findings: list[str]

    def study_text(self, study_path: Path) -> str:
        events = Section.for_table("events", self.events, study_path.parent, "user", "item")
        if not (self.events.time or self.events.ordered):
            events.offer("ordered", True, "if the rows are in time order")
        if not self.events.where:
            events.offer("where", "quantity > 0", "a SQL condition: which rows count")
        tables = {
            side: Section.for_table(f"{side}s", table.options, study_path.parent)
            for side, table in self.tables.items()
        }
        if "item" in tables:
            tables["item"].offer("include_new", True, "also recommend items that have no event yet")
        return "\n\n".join(map(str, [HEADING, events, *tables.values(), *self.sections])) + "\n"


def propose(
    events: Any,
    *,
    predict: Predict | None = None,
    window: str | None = None,
    users: Any = None,
    items: Any = None,
    **keys: Any,
) -> Proposal | ListProposal:
    """Reads and splits the whole log, so that the proposed study is known to run.

    `events`, and the tables of attributes `users` and `items`, are each a path, a list of paths or a frame.
    `keys` are those of [events], and beat guesses. With a `label`, they are those of [candidates].
    """
    if predict not in (None, *get_args(Predict)):
        raise InputError(f'predict is {predict!r}. Give "window", "next" or "together".')
    try:
        window = window and as_duration(window)
    except ValueError as error:
        raise InputError(f"window: {error}") from None
    if keys.get("label") is not None:
        if predict:
            raise InputError("With a label, each list of candidates is a request. Drop predict.")
        return _for_lists(_source(events) | keys | {"users": users, "items": items}, window)
    try:
        options = EventsOptions.model_validate(
            _source(events) | {k: v for k, v in keys.items() if v is not None}
        )
    except ValidationError as error:
        raise InputError(_first_error("events", error)) from None
    options, feedback, findings = find_columns(options)
    data = DataOptions(events=options, split=SplitOptions(targets=feedback.targets))
    problem = find_problem(read_log(data, Path(), feedback.expressions()), feedback, predict, window)
    given: dict[Side, Any] = {"user": users, "item": items}
    tables = {
        side: _read_attributes(side, table, problem.log) for side, table in given.items() if table is not None
    }
    factors = propose_factors(problem, tables)
    sections = [problem.section(), *factors]
    findings += [
        *problem.selected.summary.lines(),
        *(note for table in tables.values() for note in table.notes),
    ]
    findings += problem.sentences()
    findings.append(f"The factors are {', '.join(f.name.removeprefix('factors.') for f in factors)}.")
    if problem.is_large:
        search = Section("search").set(
            "combinations", "full", 'each factor alone, and all together; "auto" tries more'
        )
        sections.append(search)
        findings.append(
            "The log is large, so the study searches short lists and one blend of all factors, on a sample "
            'of users. To learn which factors can go, set combinations = "auto" in [search].'
        )
    return Proposal(options, tables, sections, findings)


def _for_lists(keys: dict[str, Any], window: str | None) -> ListProposal:
    """Checks the keys of [candidates], and proposes a study for those lists."""
    if any(keys[table] is not None for table in ("users", "items")):
        raise InputError("With a label, all scores are columns of one table. Drop the users and items.")
    try:
        options = CandidatesOptions.model_validate({k: v for k, v in keys.items() if v is not None})
    except ValidationError as error:
        raise InputError(_first_error("candidates", error)) from None
    return propose_for_lists(options, window)


def _source(table: Any) -> dict[str, Any]:
    """Returns the key that says where a table is: `path` for files, or `data` for a frame."""
    paths = table if isinstance(table, list | tuple) else [table]
    is_path = all(isinstance(path, str | PathLike) for path in paths)
    return {"path": list(map(fspath, paths))} if is_path else {"data": table}


def _read_attributes(side: Side, table: Any, log: Log) -> AttributeTable:
    """Reads a table of attributes. `init` has no flags for such a table's keys, so its errors say so."""
    try:
        return find_attributes(side, _source(table), log)
    except ValidationError as error:
        raise InputError(_first_error(f"{side}s", error)) from None
    except InputError as error:
        if not re.search(
            rf"(?<!\S){side}s\.(delimiter|columns|encoding|quoted|skip_ragged|fold_case)", str(error)
        ):
            raise
        raise InputError(
            f"{error} That is a key of the study file: start without these {side}s, and add a "
            f"[{side}s] table to it."
        ) from None


def _first_error(section: str, error: ValidationError) -> str:
    problem = error.errors()[0]
    where = f"{section}.{problem['loc'][0]}: " if problem["loc"] else ""
    return where + problem["msg"].removeprefix("Value error, ")
