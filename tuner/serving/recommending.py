"""Refits a blend and writes its lists, a block of users at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from factors.errors import InputError
from factors.events.log import Log
from factors.events.splitting import split_log
from factors.events.training import whole_log
from factors.tables.coding import positions
from tuner.execution.progress import Progress
from tuner.ranking.scaling import Scaling
from tuner.serving.list_files import ListBlock, write_submission, write_table
from tuner.serving.lists import Lister
from tuner.spec.blend import Blend, check_factors
from tuner.store.keyed import KeyedFactor
from tuner.store.store import Store, block_size


@dataclass
class Recommended:
    """What was written."""

    users: int
    unknown_users: list[str]  # asked for, but not in the events
    rows: int = 0
    by_popularity: int = 0  # users about whom no factor has an opinion
    in_tie_order: int = 0  # the same, but evaluated on this split, so listed just as they were measured

    def remarks(self) -> list[str]:
        lines = []
        if unknown := self.unknown_users:
            lines.append(f'Users not in the events: {len(unknown):,}, such as "{unknown[0][:80]}".')
        silent = "Users about whom no factor has an opinion"
        if self.by_popularity:
            lines.append(f"{silent}: {self.by_popularity:,}. They got the most popular items.")
        if self.in_tie_order:
            lines.append(
                f"{silent}, among those evaluated: {self.in_tie_order:,}. "
                "Their lists are in tie order, as when they were measured."
            )
        return lines


def recommend(
    log: Log,
    store: Callable[[], Store],  # only a typical span needs the split, which new events may not fit
    chosen: Blend,
    path: Path,
    progress: Progress,
    *,
    k: int,
    user_ids: Sequence[str] | None,
    held_out: bool,
    shares: bool,
    submission: bool,
) -> Recommended:
    if k < 1:
        raise InputError(f"-k is {k}. Give 1 or more.")
    if shares and submission:
        raise InputError("A submission file has no place for shares. Drop --shares or --submission.")
    if shares and len({name.encode().lower() for name in chosen.weights}) < len(chosen.weights):
        # DuckDB's column names ignore the case of ASCII letters.
        raise InputError("Two factors' names differ only in case. Rename one, or drop --shares.")
    wanted = sorted(log.user_ids) if user_ids is None else list(dict.fromkeys(user_ids))
    if held_out:
        split, _ = split_log(log, wanted)
        train = split.test.train
        evaluated = {user for h in (split.tune, split.test) if h.train is train for user in h.users.tolist()}
    else:
        _require_retrained(chosen)
        train, evaluated = whole_log(log, wanted), set()
    check_factors(chosen.factors, train)
    for name, factor in chosen.factors.items():
        for line in factor.notes(train):
            progress.say(f"{name}: {line}")
    lister = Lister(train, chosen, _scalings(store, chosen), evaluated)
    known, labels = set(log.user_ids), np.array(log.item_labels(train.item_ids), dtype=object)
    done = Recommended(len(wanted), [user for user in wanted if user not in known])
    users, size = positions(wanted, train.user_ids), block_size(train)

    def blocks() -> Iterator[ListBlock]:
        with progress.bar("Recommending") as show:
            for start in range(0, len(users), size):
                block = users[start : start + size]
                items, numbers, no_opinion = zip(*lister.lists(block, k, shares), strict=True)
                silent = set(block[list(no_opinion)].tolist())
                done.rows += sum(map(len, items))
                done.by_popularity += len(silent - evaluated)
                done.in_tie_order += len(silent & evaluated)
                yield ListBlock(wanted[start : start + size], [labels[n] for n in items], np.hstack(numbers))
                show(start + len(block), len(users))

    if submission:
        write_submission(path, blocks())
    else:
        write_table(path, blocks(), ["score", *(f"share.{name}" for name in chosen.weights if shares)])
    return done


def _require_retrained(chosen: Blend) -> None:
    for name, factor in chosen.factors.items():
        if factor.external and name not in chosen.supplied:
            way = (
                f"--option {name}.path=FILE"
                if factor.files()
                else f'options={{"{name}": {{"function": ...}}}}'
            )
            raise InputError(
                f'"{name}" is your own model, so it can\'t be refitted on all events. Train it on them and '
                f"give its scores with {way}, or keep the split with --held-out."
            )


def _scalings(store: Callable[[], Store], chosen: Blend) -> list[Scaling]:
    scalings = []
    for name, factor in chosen.factors.items():
        span = chosen.typical_spans.get(name)
        if span is None and factor.scale == ("global",):
            span = store().typical_span(KeyedFactor.of(factor, store().split), {})
        scalings.append(Scaling(factor.scale[0], factor.floor[0], span or 0.0))
    return scalings
