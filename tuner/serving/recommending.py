"""Refits a blend and writes its lists, a block of users at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from factors.candidates.reading import read_lists
from factors.errors import InputError
from factors.events.splitting import split_log
from factors.events.training import whole_log
from factors.fitting import FittedFactor
from factors.folds import block_size
from factors.formulas import guard_note
from factors.tables.coding import positions
from tuner.ranking.blending import RankedList
from tuner.serving.arguments import require_count
from tuner.serving.fitting import fit_recommender, fit_reranker, outlier_ids, require_retrained, with_outliers
from tuner.serving.list_files import OutputBlock, lists_frame, write_submission, write_table
from tuner.serving.lists import Request
from tuner.spec.blend import Blend
from tuner.workspace import Workspace

USUAL_K = 10


@dataclass
class Recommended:
    """What was written."""

    users: int
    unknown_users: list[str]  # asked for, but not in the events
    rows: int = 0
    by_popularity: int = 0  # users about whom no factor has an opinion
    in_tie_order: int = 0  # the same, but evaluated on this split, so listed just as they were measured
    guarded_ids: int = 0  # those that got an apostrophe, because a spreadsheet would run them

    noun: ClassVar[str] = "user"  # what `users` counts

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
        if self.guarded_ids:
            lines.append(f"{guard_note(self.guarded_ids)} Parquet keeps them exact.")
        return lines


class Reordered(Recommended):
    """The same for lists of candidates."""

    noun = "list"

    def remarks(self) -> list[str]:
        lines = []
        if unknown := self.unknown_users:
            lines.append(f'Lists not in the table: {len(unknown):,}, such as "{unknown[0][:80]}".')
        if self.in_tie_order:
            lines.append(f"Lists whose rows all tie, and so are in tie order: {self.in_tie_order:,}.")
        if self.guarded_ids:
            lines.append(f"{guard_note(self.guarded_ids)} Parquet keeps them exact.")
        return lines


def recommend(
    study: Workspace,
    chosen: Blend,
    path: Path | None,
    *,
    k: int | None,
    candidates: Any,
    user_ids: Sequence[str] | None,
    held_out: bool,
    shares: bool,
    submission: bool,
) -> Any:
    """Writes the lists and says what was written or, with no path, gives them as a frame."""
    if k is not None:
        require_count("k", k)
    if shares and submission:
        raise InputError("A submission file has no place for shares. Ask for only one of the two.")
    if shares and len({name.encode().lower() for name in chosen.factors}) < len(chosen.factors):
        # DuckDB's column names ignore the case of ASCII letters.
        raise InputError("Two factors' names differ only in case. Rename one, or do without shares.")
    names = list({name: None for blend in chosen.with_fallback() for name in blend.weight_set.used if shares})
    if study.file.candidates:
        done, blocks = _reordered(study, chosen, k, user_ids, names, candidates)
    elif candidates is None:
        done, blocks = _from_events(study, chosen, k or USUAL_K, user_ids, names, held_out)
    else:
        raise InputError(
            "Only a study of [candidates] reorders candidates, and this one has [events]. Drop them."
        )

    def counted() -> Iterator[OutputBlock]:
        with study.progress.bar("Recommending") as show:
            users = 0
            for block in blocks:
                yield block
                done.rows += sum(map(len, block.items))
                show(users := users + len(block.users), done.users)

    columns = ["score", *(f"share.{name}" for name in names)]
    if path is None:
        return lists_frame(counted(), columns)
    if submission:
        done.guarded_ids = write_submission(path, counted())
    else:
        done.guarded_ids = write_table(path, counted(), columns)
    return done


def _from_events(
    study: Workspace, chosen: Blend, k: int, user_ids: Sequence[str] | None, names: list[str], held_out: bool
) -> tuple[Recommended, Iterator[OutputBlock]]:
    """`names` are the factors whose shares are wanted."""
    log = study.log
    for note in log.time_notes:
        study.progress.say(note)
    wanted = sorted(log.user_ids) if user_ids is None else list(dict.fromkeys(user_ids))
    if held_out:
        folds, summary = split_log(log, wanted)
        train, outliers = folds.test[-1].train, list(summary.outliers)
        evaluated = {
            user for fold in folds.all if fold.train is train for user in fold.requests.rows.tolist()
        }
        chosen = chosen.for_testing() if folds.refits_for_test else chosen
    else:
        train, outliers, evaluated = whole_log(log, wanted), outlier_ids(log), set()
        for name, factor in chosen.factors.items():
            require_retrained(chosen, name, factor, train)
    recommender = fit_recommender(study, train, chosen, lambda _, factor: FittedFactor.fit(factor, train))
    histories = with_outliers(train, log, outliers).histories
    known, labels = set(log.user_ids), np.array(log.item_labels(train.item_ids), dtype=object)
    done = Recommended(len(wanted), [user for user in wanted if user not in known])
    users, size = positions(wanted, train.user_ids), block_size(len(train.allowed))

    def blocks() -> Iterator[OutputBlock]:
        for start in range(0, len(users), size):
            block = users[start : start + size]
            lists = recommender.lists(histories.of(block), Request(k, bool(names)), evaluated)
            silent = set(block[[found.no_opinion for found in lists]].tolist())
            done.by_popularity += len(silent - evaluated)
            done.in_tie_order += len(silent & evaluated)
            yield _block(wanted[start : start + size], lists, labels, names)

    return done, blocks()


def _reordered(
    study: Workspace,
    chosen: Blend,
    k: int | None,
    list_ids: Sequence[str] | None,
    names: list[str],
    candidates: Any,
) -> tuple[Recommended, Iterator[OutputBlock]]:
    assert study.file.candidates
    reranker = fit_reranker(study, chosen)
    of_study = [column.sql for factor in study.file.factors.values() for column in factor.expressions()]
    lists, labels = read_lists(study.file.candidates, study.data, candidates, reranker.columns, of_study)
    wanted = lists.user_ids if list_ids is None else list(dict.fromkeys(list_ids))
    places = positions(wanted, lists.user_ids)
    unknown, places = [wanted[n] for n in np.flatnonzero(places < 0)], places[places >= 0]
    done, size = Reordered(len(places), unknown), lists.requests(places).block_size

    def blocks() -> Iterator[OutputBlock]:
        for start in range(0, len(places), size):
            block = places[start : start + size]
            found = list(reranker.lists(lists, block, k, bool(names)))
            done.in_tie_order += sum(f.no_opinion for f in found)
            yield _block([lists.user_ids[n] for n in block], found, labels, names)

    return done, blocks()


def _block(
    users: list[str], lists: list[RankedList], labels: NDArray[np.object_], names: list[str]
) -> OutputBlock:
    numbers = [[f.scores, *(f.shares.get(name, 0 * f.scores) for name in names)] for f in lists]
    return OutputBlock(users, [labels[f.items] for f in lists], np.hstack(numbers))
