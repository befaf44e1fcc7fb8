"""`tuner init`: looks at a log and proposes a study that runs on it."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from factors.errors import InputError
from factors.inputs.log import Log, read_log
from factors.inputs.options import DataOptions, EventsOptions, SplitOptions
from factors.inputs.splitting import Summary, divide
from factors.inputs.tables import Table, read_table
from tuner import init_columns as guess

FACTORS = """
[factors.popular]
kind = "popularity"
floor = 0.1   # what an item keeps if this factor does not score it
scale = ["max", "reciprocal-rank"]   # a list is searched; one value is fixed

[factors.similar-users]
kind = "user-knn"
similarity = "jaccard"
neighbors = [20, 50, 200, 500, 2000, "all"]
floor = 0.1
scale = ["max", "reciprocal-rank"]

[factors.similar-items]
kind = "item-knn"
similarity = "cosine"
floor = 0.1
scale = ["max", "reciprocal-rank"]
"""
# Continues FACTORS when the log has a time order.
FACTORS_WITH_TIME = """\
decay = 0.6   # a user's older items count less

[factors.next-item]
kind = "transitions"
floor = 0.1
scale = ["max", "reciprocal-rank"]
"""

ENOUGH_USERS = 200  # with fewer, a split that asks less of each user is tried
ROLES = ["user", "item", "time"]
FLAGS = "user|item|time_format|time|ordered|columns|delimiter|encoding|decimal"


@dataclass(frozen=True)
class Proposal:
    """What was found in a log, and the study for it."""

    events: EventsOptions
    split: SplitOptions
    findings: list[str]

    def study_text(self, study_path: Path) -> str:
        path = Path(self.events.path).parent.resolve() / Path(self.events.path).name
        with suppress(ValueError):  # another drive
            path = Path(os.path.relpath(path, study_path.parent.resolve()))
        events = {"path": path.as_posix(), "user": self.events.user, "item": self.events.item}
        events |= self.events.model_dump(exclude_defaults=True, exclude={"path"})
        has_order = bool(self.events.time or self.events.ordered)
        has_sequences = self.split.kind == "last"  # a log with one time has an order, but nothing follows
        return "\n".join(
            [
                "# Written by tuner init. It runs as it is; edit it to try other factors.",
                'metric = "map@1000"   # or ndcg@k, recall@k, hit@k, mrr@k',
                "\n[events]",
                *(f"{key} = {_toml(value)}" for key, value in events.items()),
                *([] if has_order else ["# ordered = true   # if the rows are in time order"]),
                '# where = "quantity > 0"   # a SQL condition: which rows count',
                "\n[split]",
                f'kind = "{self.split.kind}"   # last, random, time (with at) or given (with test)',
                f"n = {self.split.n}   # items held out for each evaluated user",
                f"min_items = {self.split.min_items}   # distinct items that a user needs to be evaluated",
                FACTORS + (FACTORS_WITH_TIME if has_sequences else ""),
            ]
        )


def propose(
    events: Path,
    *,
    user: str | None = None,
    item: str | None = None,
    time: str | None = None,
    ordered: bool = False,
    columns: Sequence[str] | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    time_format: str | None = None,
) -> Proposal:
    """Reads and splits the whole log, so that the proposed study is known to run. Arguments beat guesses."""
    form = {"columns": columns, "delimiter": delimiter, "encoding": encoding, "decimal": decimal}
    given = form | {"user": user, "item": item, "time": time, "time_format": time_format}
    try:
        options = EventsOptions.model_validate(
            {"path": str(events), "ordered": ordered} | {k: v for k, v in given.items() if v is not None}
        )
    except ValidationError as error:
        problem = error.errors()[0]
        flag = str(problem["loc"][0] if problem["loc"] else "ordered").replace("_", "-")
        raise InputError(f"--{flag}: {problem['msg'].removeprefix('Value error, ')}") from None
    try:
        options, findings = _find_columns(options)
        split, summary = _find_split(read_log(DataOptions(events=options), Path()))
    except InputError as error:
        # There is no study file yet, so its keys are given as flags.
        key = rf"(?<= )events\.({FLAGS})\b"
        message = re.sub(key, lambda found: "--" + found[1].replace("_", "-"), str(error))
        raise InputError(message) from None
    return Proposal(options, split, findings + summary.lines())


def _find_columns(options: EventsOptions) -> tuple[EventsOptions, list[str]]:
    given = {role: getattr(options, role) for role in ROLES if role in options.model_fields_set}
    with read_table(options, Path(), "events", [*given.values(), *guess.KNOWN_NAMES]) as table:
        if table.delimiter and not options.delimiter and len(table.names) == 1 and "::" in table.names[0]:
            return _find_columns(options.model_copy(update={"delimiter": "::"}))
        if table.delimiter and not options.columns and _header_is_data(table):
            columns = tuple(f"column{n + 1}" for n in range(len(table.names)))
            return _find_columns(options.model_copy(update={"columns": columns}))
        if len(table.names) == 1:
            raise InputError(
                f'{table.source}: found only the column "{table.names[0]}". Set events.delimiter.'
            )
        roles, findings = _find_roles(table, given, options.ordered)
    order = f', and the time is "{roles["time"]}"' if "time" in roles else ""
    findings.append(f'The user is "{roles["user"]}", the item is "{roles["item"]}"{order}.')
    if not order and not options.ordered:
        findings.append(
            "Found no time column. Name one with --time, or add --ordered if rows are in time order."
        )
    return options.model_copy(update=roles), findings


def _header_is_data(table: Table) -> bool:
    named = guess.named_like("user", table.names) or guess.named_like("item", table.names)
    return not named and any(re.match(r"[0-9][-0-9.,/]*($|[ T][0-9])", name) for name in table.names)


def _find_roles(table: Table, given: dict[str, str], ordered: bool) -> tuple[dict[str, str], list[str]]:
    roles = {role: table.names[table.column(name, role)] for role, name in given.items()}
    nameless = table.names[0] == "column1" and table.form.columns is not None
    unclear = []
    for role in ("user", "time", "item"):
        if role in roles or (role == "time" and ordered):
            continue
        free = [name for name in table.names if name and name not in roles.values()]
        if role == "time":
            found = guess.like_times(table, free) or guess.like_epochs(table, free[1:] if nameless else [])
        elif nameless:
            found = free[:1] if role == "user" else guess.with_many_values(table, free)
        else:
            found = guess.named_like(role, free)
        if len(found) == 1:
            roles[role] = found[0]
        elif found or role != "time":
            unclear.append(role)
    if unclear:
        raise guess.cannot_tell(table, sorted(unclear, key=ROLES.index))
    return roles, ["The file has no header, so check the columns: they were told by their values."] * nameless


def _find_split(log: Log) -> tuple[SplitOptions, Summary]:
    """The usual split if it leaves enough users, else whichever leaves the most."""
    usable: list[tuple[int, SplitOptions, Summary]] = []
    for kind in ("last", "random") if log.times else ("random",):
        for n, min_items in ((2, 5), (1, 2)):
            split = SplitOptions.model_validate({"kind": kind, "n": n, "min_items": min_items})
            with suppress(InputError):
                summary = divide(
                    replace(log, options=log.options.model_copy(update={"split": split}))
                ).summary
                usable.append((min(summary.tune_users + summary.test_users, ENOUGH_USERS), split, summary))
        if usable:
            return max(usable, key=lambda found: found[0])[1:]
    events = log.options.events
    raise InputError(
        f'{events.path}: fewer than two users ("{events.user}") have two or more items ("{events.item}"), '
        "so there is nothing to evaluate. Use a longer log, or check events.user and events.item."
    )


def _toml(value: Any) -> str:
    """JSON's strings and lists are TOML's too, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
