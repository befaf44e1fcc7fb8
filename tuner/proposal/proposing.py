"""`tuner init`: looks at a log and proposes a study that runs on it."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from factors.errors import InputError
from factors.events.log import Log, read_log
from factors.events.options import DataOptions, EventsOptions, SplitOptions
from factors.events.splitting import divide
from factors.events.summary import Summary
from factors.files import seen_from
from tuner.proposal.columns import find_columns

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
FLAGS = "user|item|time_format|time|ordered|columns|delimiter|encoding|decimal|quoted|skip_ragged|where"


@dataclass(frozen=True)
class Proposal:
    """What was found in a log, and the study for it."""

    events: EventsOptions
    split: SplitOptions
    findings: list[str]

    def study_text(self, study_path: Path) -> str:
        paths = [Path(path).parent.resolve() / Path(path).name for path in self.events.path]
        paths_seen = [seen_from(study_path.parent, path).as_posix() for path in paths]
        events: dict[str, Any] = {"path": paths_seen[0] if len(paths) == 1 else paths_seen} if paths else {}
        events |= {"user": self.events.user, "item": self.events.item}
        events |= self.events.model_dump(exclude_defaults=True, exclude={"path"})
        events |= self.events.model_dump(exclude_unset=True, include={"quoted"})
        has_order = bool(self.events.time or self.events.ordered)
        has_sequences = self.split.kind == "last"  # a log with one time has an order, but nothing follows
        return "\n".join(
            [
                "# Written by tuner init. It runs as it is; edit it to try other factors.",
                'metric = "map@1000"   # or ndcg@k, recall@k, hit@k, mrr@k',
                "\n[events]",
                *(f"{key} = {_toml(value)}" for key, value in events.items()),
                *([] if has_order else ["# ordered = true   # if the rows are in time order"]),
                *(
                    []
                    if self.events.where
                    else ['# where = "quantity > 0"   # a SQL condition: which rows count']
                ),
                "\n[split]",
                f'kind = "{self.split.kind}"   # last, random, time (with at) or given (with test)',
                f"n = {self.split.n}   # items held out for each evaluated user",
                f"min_items = {self.split.min_items}   # distinct items that a user needs to be evaluated",
                FACTORS + (FACTORS_WITH_TIME if has_sequences else ""),
            ]
        )


def propose(events: Any, **keys: Any) -> Proposal:
    """Reads and splits the whole log, so that the proposed study is known to run.

    `events` is a path, a list of paths or a frame. `keys` are those of [events], and beat guesses.
    """
    paths = events if isinstance(events, list | tuple) else [events]
    is_path = all(isinstance(path, str | PathLike) for path in paths)
    source = {"path": list(map(fspath, paths))} if is_path else {"data": events}
    try:
        options = EventsOptions.model_validate(source | {k: v for k, v in keys.items() if v is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        where = f"events.{problem['loc'][0]}: " if problem["loc"] else ""
        raise InputError(_with_flags(where + problem["msg"].removeprefix("Value error, "))) from None
    try:
        options, findings = find_columns(options)
        split, summary = _find_split(read_log(DataOptions(events=options), Path()))
    except InputError as error:
        raise InputError(_with_flags(str(error))) from None
    return Proposal(options, split, findings + summary.lines())


def _with_flags(message: str) -> str:
    """There is no study file yet, so its keys are given as flags."""

    def flag(found: re.Match[str]) -> str:
        return ("--no-" if found[2] == "false" else "--") + found[1].replace("_", "-")

    return re.sub(rf"(?<!\S)events\.({FLAGS})\b(?: = (true|false))?", flag, message)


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
        f'{events.label}: fewer than two users ("{events.user}") have two or more items ("{events.item}"), '
        "so there is nothing to evaluate. Use a longer log, or check events.user and events.item."
    )


def _toml(value: Any) -> str:
    """JSON's strings and lists are TOML's too, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
