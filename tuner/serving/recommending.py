"""Refits a blend and writes its lists, a block of users at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from factors.errors import InputError
from factors.events.splitting import split_log
from factors.events.training import whole_log
from factors.fitting import FittedFactor
from factors.tables.coding import positions
from tuner.serving.fitting import fit_lister, require_retrained
from tuner.serving.list_files import ListBlock, lists_frame, write_submission, write_table
from tuner.serving.lists import Request
from tuner.spec.blend import Blend
from tuner.store.store import block_size
from tuner.workspace import Workspace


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
    study: Workspace,
    chosen: Blend,
    path: Path | None,
    *,
    k: int,
    user_ids: Sequence[str] | None,
    held_out: bool,
    shares: bool,
    submission: bool,
) -> Any:
    """Writes the lists and says what was written or, with no path, gives them as a frame."""
    if k < 1:
        raise InputError(f"-k is {k}. Give 1 or more.")
    if shares and submission:
        raise InputError("A submission file has no place for shares. Drop --shares or --submission.")
    if shares and len({name.encode().lower() for name in chosen.weights}) < len(chosen.weights):
        # DuckDB's column names ignore the case of ASCII letters.
        raise InputError("Two factors' names differ only in case. Rename one, or drop --shares.")
    log = study.log
    wanted = sorted(log.user_ids) if user_ids is None else list(dict.fromkeys(user_ids))
    if held_out:
        split, _ = split_log(log, wanted)
        train = split.test.train
        evaluated = {
            user for part in (split.tune, split.test) if part.train is train for user in part.users.tolist()
        }
        chosen = chosen.for_testing() if split.trains_twice else chosen
    else:
        train, evaluated = whole_log(log, wanted), set()
        for name, factor in chosen.factors.items():
            require_retrained(chosen, name, factor, train)
    lister = fit_lister(study, train, chosen, lambda _, factor: FittedFactor.fit(factor, train))
    known, labels = set(log.user_ids), np.array(log.item_labels(train.item_ids), dtype=object)
    done = Recommended(len(wanted), [user for user in wanted if user not in known])
    users, size = positions(wanted, train.user_ids), block_size(train)
    names = list({name: None for blend in chosen.with_fallback() for name in blend.weights if shares})

    def blocks() -> Iterator[ListBlock]:
        with study.progress.bar("Recommending") as show:
            for start in range(0, len(users), size):
                block = users[start : start + size]
                lists = lister.lists(train.histories.of(block), Request(k, shares), evaluated)
                silent = set(block[[found.no_opinion for found in lists]].tolist())
                done.rows += sum(len(found.items) for found in lists)
                done.by_popularity += len(silent - evaluated)
                done.in_tie_order += len(silent & evaluated)
                numbers = [[f.scores, *(f.shares.get(name, 0 * f.scores) for name in names)] for f in lists]
                yield ListBlock(
                    wanted[start : start + size], [labels[f.items] for f in lists], np.hstack(numbers)
                )
                show(start + len(block), len(users))

    columns = ["score", *(f"share.{name}" for name in names)]
    if path is None:
        return lists_frame(blocks(), columns)
    if submission:
        write_submission(path, blocks())
    else:
        write_table(path, blocks(), columns)
    return done
