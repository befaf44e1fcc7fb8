"""`tuner init --label`: looks at lists of candidates, and proposes a factor for each column of scores."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from factors.candidates.reading import number_or_flag_sql
from factors.candidates.splitting import split_candidates
from factors.durations import seconds_in
from factors.errors import InputError
from factors.events.moments import seconds_of
from factors.events.options import MOST_WINDOWS, CandidatesOptions, SplitOptions
from factors.events.summary import Summary
from factors.folds import UNKNOWN_ITEM, Fold
from factors.tables.names import plain
from factors.tables.table import Table
from tuner.proposal import values
from tuner.proposal.columns import open_table
from tuner.proposal.names import named_like, unknown_ids
from tuner.proposal.roles import cannot_tell
from tuner.proposal.sections import Section
from tuner.proposal.time_columns import find_time, look_like_times, settle_time_format
from tuner.spec.study_file import MAX_FACTORS

LISTS = r"(request|req|impression|query|q|list|slate|search|srch|auction|pageview|group)(id|key|no|uuid)?"
ITEMS = r"(candidate|doc|ad|offer|listing|result)(id|key|no|uuid)?"
PLAIN_TIMES = r"time|timestamp|datetime|date|day|ts"
ROW_NUMBERS = r"|unnamed:\d+|index|indexlevel\d+|id|row(id|no|number)?"
PLACES_SHOWN = r"(shown|display|displayed)?(position|pos|slot)"
SAMPLED_LISTS = 1000
GIVES_LABEL_AWAY = (
    "it gives the label away, so it seems to be written after the choice. If you do know it when you rank, "
    'add a factor with kind = "column"'
)


@dataclass(frozen=True)
class ListProposal:
    """What was found in a table of candidates, and the study for it."""

    options: CandidatesOptions
    sections: list[Section]
    findings: list[str]

    def study_text(self, study_path: Path) -> str:
        unlabelled = self.options.model_copy(update={"label_column": "label"})
        table = Section.for_table("candidates", unlabelled, study_path.parent, "user", "item")
        table.set("label", self.options.label_column, "0 or 1, or a grade")
        heading = (
            "# Written by tuner init. It runs as it is; remove scores that you won't have when you rank.\n"
            'metric = "ndcg@10"   # or map@k, recall@k, precision@k, hit@k, mrr@k'
        )
        return "\n\n".join(map(str, [heading, table, *self.sections])) + "\n"


def propose_for_lists(options: CandidatesOptions, window: str | None = None) -> ListProposal:
    """Reads and splits the whole table, so that the proposed study is known to run."""
    given = {r: getattr(options, r) for r in ("user", "item", "time") if r in options.model_fields_set}
    options, table = open_table(options, "candidates", [*given.values(), options.label_column])
    with table:
        if not len(table):
            raise InputError(f"{table.source}: the file has a header but no rows. Export it again.")
        roles = _find_roles(table, given | {"label": options.label_column}, options.ordered)
        findings = [
            f'The {role.replace("user", "list")} is "{table.names[n]}": {values.examples(table, n)}'
            for role, n in roles.items()
        ]
        if "time" in roles:
            findings += settle_time_format(table, roles["time"])
            options = options.model_copy(update={"time_format": table.form.time_format})
        others = [n for n in range(len(table.names)) if n not in roles.values() and _holds_numbers(table, n)]
        objections = {table.names[n]: _objection(table, n, roles["user"]) for n in others}
    options = options.model_copy(update={r: table.names[n] for r, n in roles.items() if r != "label"})
    columns = [name for name, objection in objections.items() if not objection]
    folds, summary = split_candidates(options, SplitOptions(), Path(), dict.fromkeys(columns, ()))
    if summary.outcomes:
        objections |= dict.fromkeys(summary.outcomes, GIVES_LABEL_AWAY)
        columns = [name for name in columns if not objections[name]]
        # Which rows count as retrieved depends on the scores that remain.
        folds, summary = split_candidates(options, SplitOptions(), Path(), dict.fromkeys(columns, ()))
    sections = []
    if window:
        keys = _window_keys(summary, window)
        folds, summary = split_candidates(
            options, SplitOptions.model_validate(keys), Path(), dict.fromkeys(columns, ())
        )
        sections.append(Section("split").update(**keys))
    objections |= dict.fromkeys(columns[MAX_FACTORS:], f"a study takes {MAX_FACTORS} factors")
    if "time" not in roles and not options.ordered:
        findings.append("Found no time column. Name one with --time, so that later lists test.")
    findings += summary.lines()
    findings += [f'"{name}" gets no factor: {why}.' for name, why in objections.items() if why]
    if not columns:
        raise InputError(
            "\n".join([f"{table.source}: found no column of scores. Add some, or drop the label.", *findings])
        )
    factors: dict[str, Section] = {}
    for column in columns[:MAX_FACTORS]:
        name = re.sub(r"[^\w-]+", "-", column)[:90].strip("-") or "score"
        while name in factors:
            name += f"-{len(factors) + 1}"
        key = name if name.isascii() else json.dumps(name, ensure_ascii=False)
        factors[name] = Section(f"factors.{key}").update(
            kind="column", column=None if name == column else column
        )
        if _lower_is_better(folds.tune[0], column):
            factors[name].set("prefer", "low", "in the tuning lists, chosen rows have lower values")
    return ListProposal(
        options, [*sections, *factors.values()], [*findings, f"The factors are {', '.join(factors)}."]
    )


def _window_keys(summary: Summary, window: str) -> dict[str, str | int]:
    """Lists need no fit, so all windows are used: the earlier half tunes, and the later half tests."""
    if summary.period is None:
        raise InputError(
            "A window needs the lists' dates. Name their column with --time, or drop the window."
        )
    first, last = map(seconds_of, summary.period)
    half = min(max(int((last - first) / seconds_in(window) + 1) // 2, 1), MOST_WINDOWS)
    return {"window": window, "tune_windows": half, "test_windows": half}


def _find_roles(table: Table, given: dict[str, str], ordered: bool) -> dict[str, int]:
    """Finds the columns of the list (which is the role "user"), the item, the label and the time."""
    roles = {role: table.column(name, role) for role, name in given.items()}

    def choose(role: str, groups: Iterable[list[str]], suits: Callable[[int], bool]) -> None:
        """Gives the role to the best-named column that suits it, unless two are named equally well."""
        if role in roles:
            return
        for group in groups:
            found = [n for n in map(table.names.index, group) if n not in roles.values() and suits(n)]
            if len(found) == 1:
                roles[role] = found[0]
            if found:
                return

    def named(pattern: str) -> list[str]:
        return [name for name in table.names if re.fullmatch(pattern, plain(name))]

    def is_time(n: int) -> bool:
        """An item's own date differs within a list, and the time of a click is mostly empty."""
        are_times = bool(table.form.time_format) or look_like_times(table, n)
        are_of_lists = _varies(table, n, roles["user"]) < 0.1
        if table.names[n] in named(PLAIN_TIMES):
            return are_times or (are_of_lists and values.are_numbers_or_days(table, n))
        return are_times and are_of_lists and table.row(f"count(c{n}) / count(*)")[0] > 0.9

    unknown = unknown_ids(table.names)
    lists = [named(LISTS), named(r"session(id)?"), *named_like("user", table.names)]
    choose("user", lists, lambda n: values.distinct(table, n) < len(table))
    choose("item", [*named_like("item", table.names), named(ITEMS), unknown], lambda n: True)
    if unclear := [role for role in ("user", "item") if role not in roles]:
        why = " (the user is whatever groups one list)" if "user" in unclear else ""
        raise cannot_tell(table, "candidates", unclear, why)
    if not ordered:
        choose("time", named_like("time", table.names), is_time)
        # Several may be named as times, such as a date beside a timestamp.
        named_times = [table.names.index(name) for group in named_like("time", table.names) for name in group]
        times = [n for n in dict.fromkeys(named_times) if n not in roles.values() and is_time(n)]
        if "time" not in roles and len(best := find_time(table, times, [roles["item"]])) == 1:
            roles["time"] = best[0]
    return {role: roles[role] for role in ("user", "item", "label", "time") if role in roles}


def _holds_numbers(table: Table, column: int) -> bool:
    """Whether most cells are numbers. A stray word among them is later reported as an error."""
    (share,) = table.row(f"count({number_or_flag_sql(table, column)}) / nullif(count(c{column}), 0)")
    return bool(share and share > 0.5)


def _objection(table: Table, column: int, lists: int) -> str | None:
    """Says why a column of numbers is no score, or returns None if it may be one."""
    name = table.names[column]
    if re.fullmatch(ROW_NUMBERS, plain(name)) or re.search(r"[\s_-](?i:id)$|[a-z]I[dD]$", name):
        return "it seems to be an ID"
    if re.fullmatch(PLACES_SHOWN, plain(name)):
        return "it seems to be where the item was shown, which a ranking decides and can't use"
    return None if _varies(table, column, lists) else "it is the same throughout each list"


def _varies(table: Table, column: int, lists: int) -> float:
    """The share of lists in which the column has two values, of which one may be empty."""
    differs = f"min(c{column}) IS DISTINCT FROM max(c{column}) OR count(c{column}) NOT IN (0, count(*))"
    of_lists = f"SELECT ({differs})::INTEGER AS differs FROM cells GROUP BY c{lists}"
    return float(table.connection.sql(f"SELECT avg(differs) FROM ({of_lists})").fetchall()[0][0] or 0)


def _lower_is_better(tune: Fold, column: str) -> bool:
    """Whether chosen rows are below the rest of their lists by more than chance would have it."""
    rows, leads = tune.requests.histories, []
    for n in range(0, len(tune.requests), -(-len(tune.requests) // SAMPLED_LISTS)):
        scores = rows.values[column][rows.starts[n] : rows.starts[n + 1]]
        held = tune.answers.of(n)
        chosen, known = scores[held[held != UNKNOWN_ITEM]], np.sort(scores[scores > -np.inf])
        if len(chosen := chosen[chosen > -np.inf]):
            places = known.searchsorted(chosen, "left") + known.searchsorted(chosen, "right")
            leads.append(places.mean() / len(known) - 1)
    return bool(sum(leads) < -2 * np.linalg.norm(leads))
