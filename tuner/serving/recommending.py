"""Refits a blend and writes its lists, a block of users at a time."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from factors.candidates.reading import read_lists, score_columns
from factors.data import Training
from factors.errors import InputError
from factors.events.splitting import split_log
from factors.events.training import whole_log
from factors.fitting import FittedFactor
from factors.formulas import guard_note
from factors.tables.coding import positions
from factors.tables.names import fold as fold_case
from tuner.serving.arguments import require_count
from tuner.serving.batches import Batch, BlockLists, make_lists
from tuner.serving.filters import Filters, ItemAttributes, Where
from tuner.serving.fitting import (
    attributes_for_filters,
    fit_recommender,
    fit_reranker,
    is_users_own,
    outlier_ids,
    require_retrained,
    with_outliers,
)
from tuner.serving.list_files import OutputBlock, lists_frame, write_submission, write_table
from tuner.spec.blend import Blend, expressions_of
from tuner.workspace import Workspace

USUAL_K = 10

Blocks = Generator[OutputBlock, None, None]


@dataclass
class Recommended:
    """What was written."""

    users: int
    unknown_users: list[str]  # asked for, but not in the events
    rows: int = 0
    by_popularity: int = 0  # users about whom no factor has an opinion
    in_tie_order: int = 0  # the same, but evaluated on this split, so listed just as they were measured
    guarded_ids: int = 0  # those that got an apostrophe, because a spreadsheet would run them
    breaking_rules: int = 0  # lists that couldn't meet some rule

    # What each list is for, the name of that column, and what is said about the counts above.
    noun: ClassVar[str] = "user"
    column: ClassVar[str] = "user"
    _unknown: ClassVar[str] = "Users not in the events"
    _by_popularity: ClassVar[str] = "Users about whom no factor has an opinion"
    _in_tie_order: ClassVar[str] = f"{_by_popularity}, among those evaluated"

    def remarks(self) -> list[str]:
        lines = []
        if unknown := self.unknown_users:
            lines.append(f'{self._unknown}: {len(unknown):,}, such as "{unknown[0][:80]}".')
        if self.by_popularity:
            lines.append(f"{self._by_popularity}: {self.by_popularity:,}. They got the most popular items.")
        if self.in_tie_order:
            lines.append(
                f"{self._in_tie_order}: {self.in_tie_order:,}. They are in tie order, as when measured."
            )
        if self.breaking_rules:
            lines.append(
                f"Lists that couldn't meet a rule: {self.breaking_rules:,}. They come as close as they can."
            )
        if self.guarded_ids:
            lines.append(f"{guard_note(self.guarded_ids)} Parquet keeps them exact.")
        return lines


class Shelves(Recommended):
    """The same for the lists that go with each item."""

    noun, column = "item", "anchor"
    _unknown = "Items not in the events"
    _by_popularity = "Items about which no factor has an opinion"


class Reordered(Recommended):
    """The same for lists of candidates."""

    noun = "list"
    _unknown = "Lists not in the table"
    _in_tie_order = "Lists whose rows all tie"


def recommend(
    study: Workspace,
    chosen: Blend,
    path: Path | None,
    *,
    k: int | None,
    where: Where | None,
    candidates: Any,
    user_ids: Sequence[str] | None,
    held_out: bool,
    shares: bool,
    submission: bool,
    workers: int | None,
) -> Any:
    """Writes the lists and says what was written or, with no path, gives them as a frame."""
    if k is not None:
        require_count("k", k)
    if workers is not None:
        require_count("workers", workers)
    if shares and submission:
        raise InputError("A submission file has no place for shares. Ask for only one of the two.")
    if shares and len({name.encode().lower() for name in chosen.factors}) < len(chosen.factors):
        # DuckDB's column names ignore the case of ASCII letters.
        raise InputError("Two factors' names differ only in case. Rename one, or do without shares.")
    names = list({name: None for blend in chosen.with_fallback() for name in blend.weight_set.used if shares})
    if study.file.candidates and where:
        raise InputError("where is for a study of [events]. Leave the unwanted rows out of the candidates.")
    if study.file.candidates:
        done, blocks = _reordered(study, chosen, k, user_ids, names, candidates)
    elif candidates is None:
        done, blocks = _from_events(study, chosen, k or USUAL_K, where, user_ids, names, held_out, workers)
    else:
        raise InputError(
            "Only a study of [candidates] reorders candidates, and this one has [events]. Drop them."
        )

    def counted() -> Iterator[OutputBlock]:
        with study.progress.bar("Recommending") as show:
            users = 0
            for block in blocks:
                yield block
                done.rows += len(block.items)
                show(users := users + len(block.users), done.users)

    columns = ["score", *(f"share.{name}" for name in names)]
    with closing(blocks):  # This stops the workers if the writing fails.
        if path is None:
            return lists_frame(counted(), done.column, columns)
        if submission:
            done.guarded_ids = write_submission(path, counted())
        else:
            done.guarded_ids = write_table(path, counted(), done.column, columns)
    return done


def _from_events(
    study: Workspace,
    chosen: Blend,
    k: int,
    where: Where | None,
    user_ids: Sequence[str] | None,
    names: list[str],
    held_out: bool,
    workers: int | None,
) -> tuple[Recommended, Blocks]:
    """`names` are the factors whose shares are wanted."""
    log = study.log
    for note in log.time_notes:
        study.progress.say(note)
    for_items = log.options.split.predict == "together"
    wanted = list(dict.fromkeys(user_ids or ()))
    if for_items:
        extra_users = []
    else:
        wanted = extra_users = sorted(log.user_ids) if user_ids is None else wanted
    if held_out:
        folds, summary = split_log(log, extra_users)
        train, outliers = folds.test[-1].train, list(summary.outliers)
        evaluated = {
            user
            for fold in folds.all
            if fold.requests.events is train.histories
            for user in fold.requests.rows.tolist()
        }
        chosen = chosen.for_testing() if folds.refits_for_test else chosen
    else:
        train, outliers, evaluated = whole_log(log, extra_users), outlier_ids(log), set()
        for name, factor in chosen.factors.items():
            require_retrained(chosen, name, factor, train)
    attributes = attributes_for_filters(study, train) if where else ItemAttributes()
    passing = Filters(attributes, train).find(where).wanted
    if passing is not None and not np.any(passing & train.allowed):
        raise InputError(f"where: no item has {where!r:.200}. Write the values as the items' table does.")
    recommender = fit_recommender(study, train, chosen, lambda _, factor: FittedFactor.fit(factor, train))
    labels = np.array(log.item_labels(train.item_ids), dtype=object)
    if for_items:
        wanted = sorted(labels) if user_ids is None else wanted
        ids = list(map(fold_case, wanted)) if train.fold_item_case else wanted
        histories, rows = train.histories.one_for_each_item(), positions(ids, train.item_ids)
        done: Recommended = Shelves(len(wanted), [wanted[n] for n in np.flatnonzero(rows < 0)])
    else:
        histories, rows = with_outliers(train, log, outliers).histories, positions(wanted, train.user_ids)
        unknown = set(wanted).difference(log.user_ids)
        done = Recommended(len(wanted), [user for user in wanted if user in unknown])

    # Workers get only what a list needs, without the IDs and what the fits have cached.
    histories = histories.changed()
    needed = Training([], [], histories, train.allowed, rules=train.rules)
    batch = Batch(replace(recommender, train=needed), histories, rows, k, passing, names, evaluated)
    factors = [factor for blend in chosen.with_fallback() for factor in blend.factors.values()]
    most_workers = 1 if any(map(is_users_own, factors)) else workers

    def blocks() -> Blocks:
        for block, lists in zip(
            batch.blocks, make_lists(batch, most_workers, study.progress.say), strict=True
        ):
            done.breaking_rules += lists.n_breaking_rules
            silent = set(rows[block][lists.no_opinion].tolist())
            done.by_popularity += len(silent - evaluated)
            done.in_tie_order += len(silent & evaluated)
            yield OutputBlock(wanted[block], lists.lengths, labels[lists.items], lists.numbers)

    return done, blocks()


def _reordered(
    study: Workspace,
    chosen: Blend,
    k: int | None,
    list_ids: Sequence[str] | None,
    names: list[str],
    candidates: Any,
) -> tuple[Recommended, Blocks]:
    assert study.file.candidates
    reranker = fit_reranker(study, chosen)
    retrieving = score_columns(expressions_of(chosen.factors))
    retrieving |= score_columns(expressions_of(study.file.factors))
    lists, labels = read_lists(
        study.file.candidates, study.data, candidates, reranker.columns, retrieving, reranker.rules
    )
    wanted = lists.user_ids if list_ids is None else list(dict.fromkeys(list_ids))
    places = positions(wanted, lists.user_ids)
    unknown, places = [wanted[n] for n in np.flatnonzero(places < 0)], places[places >= 0]
    done, size = Reordered(len(places), unknown), lists.requests(places).block_size

    def blocks() -> Blocks:
        for start in range(0, len(places), size):
            block = places[start : start + size]
            found = BlockLists.of(list(reranker.lists(lists, block, k, bool(names))), names)
            done.in_tie_order += int(found.no_opinion.sum())
            done.breaking_rules += found.n_breaking_rules
            ids = [lists.user_ids[n] for n in block]
            yield OutputBlock(ids, found.lengths, labels[found.items], found.numbers)

    return done, blocks()
