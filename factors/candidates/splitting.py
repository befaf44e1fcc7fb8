"""Divides the lists that have a positive label into tuning and test lists."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from factors.candidates.lists import CandidateLists
from factors.candidates.outcomes import gives_label_away
from factors.candidates.reading import CandidateRows, ScoreColumns, read_candidate_rows
from factors.candidates.summary import ListSummary
from factors.data import Indices, Mask
from factors.durations import seconds_in
from factors.errors import InputError, NoTestRequestsError
from factors.events.draws import random_keys
from factors.events.holes import Holes
from factors.events.moments import as_date, place_among
from factors.events.options import CandidatesOptions, SplitOptions
from factors.events.splitting import MOST_TEST_REQUESTS, MOST_TUNE_REQUESTS, group_sizes
from factors.folds import UNKNOWN_ITEM, Answers, Fold, Folds
from factors.histories import Expression
from factors.rules import RuleOptions
from factors.tables.coding import positions
from factors.tables.times import Times


class _Draw(NamedTuple):
    """Marks the tuning lists and the test lists. Both masks have shape (lists,)."""

    tune: Mask
    test: Mask
    test_from: str | None = None  # where it is by time
    starts: NDArray[np.float64] | None = None  # of each list's window, in seconds, if the study sets a length


class _Missed(NamedTuple):
    """The rows that have a positive label but were not retrieved."""

    lists: Indices  # each one's list, or -1 if that is not evaluated
    labels: NDArray[np.float32]


def split_candidates(
    options: CandidatesOptions,
    split: SplitOptions,
    folder: Path,
    retrieving: ScoreColumns,
    others: Sequence[Expression] = (),
    rules: RuleOptions | None = None,
) -> tuple[Folds, ListSummary]:
    """Makes one tuning fold and one test fold, which hold the given score columns for their lists only.

    A row was retrieved if it has a score in a `retrieving` column. `others` name further columns to read.
    """
    columns = list(dict.fromkeys([*retrieving, *(expression.sql for expression in others)]))
    with read_candidate_rows(options, folder) as labelled:
        for expression in others:
            labelled.require_numbers(expression)
        labelled.refuse_scores_from_later_rows(columns)
        labels, retrieved = labelled.labels(), labelled.retrieved(retrieving)
        if not retrieved.any():
            raise InputError(
                f"{labelled.table.source}: no row has a score in {', '.join(retrieving)}. Fill them."
            )
        has_positive = np.maximum.reduceat(labels, labelled.firsts) > 0
        has_score = np.logical_or.reduceat(retrieved, labelled.firsts)
        is_missed = ~retrieved & (labels > 0)
        missed_rows, missed_labels = labelled.only_rows(is_missed), labels[is_missed]
        candidates, labels, eligible = (
            labelled.only_rows(retrieved),
            labels[retrieved],
            has_positive[has_score],
        )
        redated = candidates.times()
        times = redated.times if redated else None
        if eligible.sum() < 2:
            raise InputError(
                f"{candidates.table.source}: tuning and testing need 2 lists with a label above 0, and "
                f"{eligible.sum()} of {len(eligible):,} have one. Check candidates.label and candidates.user."
            )
        draw = _draw(candidates, split, eligible, times)
        drawn = draw.tune | draw.test
        lists = candidates.only(drawn).with_scores(columns, rules)
        labels = labels[drawn.repeat(candidates.lengths)]
    missed = _Missed(
        positions(missed_rows.list_ids, lists.user_ids).repeat(missed_rows.lengths), missed_labels
    )
    starts = None if draw.starts is None else draw.starts[drawn]
    tune, test = (_folds(lists, labels, missed, members[drawn], starts) for members in (draw.tune, draw.test))
    folds = Folds(tune, test)
    windows = {"test_from": draw.test_from} if draw.test_from else None
    lists_left_out = {"no_positive": int(np.sum(~eligible)), "not_drawn": int(np.sum(eligible & ~drawn))}
    notes = candidates.table.notes + (redated.notes if redated else [])
    if not has_score.all():
        lists_left_out["no_score"] = int(np.sum(~has_score))
    if not retrieved.all():
        notes.append(
            f"Rows with no score, which count as not retrieved: {np.sum(~retrieved):,}. "
            f"The {is_missed.sum():,} with a positive label can't be hits."
        )
    period = None
    if redated and (ticks := redated.times.ticks):
        period = [as_date(end(redated.times.values[~redated.moved]) / ticks) for end in (np.min, np.max)]
    by_chance = times and not draw.test_from and split.kind != "random"
    return folds, ListSummary(
        rows=len(labelled.rows) + sum(candidates.left_out.values()),
        users=len(labelled.list_ids),
        items=len(candidates.items.values),
        period=period,
        kind="forward" if draw.test_from else "random",
        why_not_forward="the lists all have the same time" if by_chance else None,
        windows=windows and windows | ({"window": split.window} if split.window else {}),
        training_rows=0,
        tune_users=int(draw.tune.sum()),
        test_users=int(draw.test.sum()),
        held_out_items=sum(len(fold.answers.items) for fold in folds.all),
        possible_targets=0,
        seen_targets=0,
        outliers={},
        rows_left_out=candidates.left_out,
        items_left_out={},
        users_left_out=lists_left_out,
        notes=notes,
        tune_windows=len(tune),
        test_windows=len(test),
        outcomes=[
            name for name, scores in lists.histories.values.items() if gives_label_away(name, scores, labels)
        ],
    )


def _draw(candidates: CandidateRows, split: SplitOptions, eligible: Mask, times: Times | None) -> _Draw:
    """Draws the tuning and the test lists: by time where their times differ, and otherwise at random."""
    order = random_keys(candidates.list_ids, split.seed, "draw").argsort(kind="stable")

    def first(among: Mask, count: int) -> Mask:
        drawn = np.zeros_like(among)
        drawn[order[among[order]][:count]] = True
        return drawn

    asked = split.kind == "forward" or split.window or split.test_from is not None
    differ = times is not None and np.ptp(times.values[eligible]) > 0
    if asked and not differ:
        raise InputError(
            "split: dividing by time needs lists from different times. Set candidates.time, or remove "
            "split.kind, split.window and split.test_from."
        )
    if times and differ and split.kind != "random":
        earlier, later, test_from, starts = _by_time(times, eligible, split, candidates.options.time_format)
        tune = first(earlier, split.tune_users or MOST_TUNE_REQUESTS)
        return _Draw(tune, first(later, split.test_users or MOST_TEST_REQUESTS), test_from, starts)
    n_tune, n_test = group_sizes(split, int(eligible.sum()), {})
    tune = first(eligible, n_tune)
    return _Draw(tune, first(eligible & ~tune, n_test))


def _by_time(times: Times, eligible: Mask, split: SplitOptions, time_format: str | None) -> _Draw:
    """Marks all the lists that may tune, and all that may test. By default the later half may test."""
    values, steps = np.unique(times.values, return_inverse=True)
    distinct = Times(values, times.are_dates)
    if split.window and not distinct.ticks:
        raise InputError("split.window needs dates or epoch values, and these times only give an order.")
    seconds, span, at = values / (distinct.ticks or 1), seconds_in(split.window) if split.window else 0, None
    if split.test_from is not None:
        cut, at = place_among(distinct, split.test_from, time_format, "split.test_from")
    elif span:
        # Windows that hold no list are passed over.
        filled = np.unique((seconds[-1] - seconds[steps[eligible]]) // span)[: split.test_windows]
        cut = int(seconds.searchsorted(seconds[-1] - span * (filled[-1] + 1), "right"))
    else:
        before = np.bincount(steps[eligible]).cumsum()[:-1]
        cut = 1 + int(np.where(before > 0, np.abs(2 * before - eligible.sum()), np.inf).argmin())
    at = at or float(seconds[cut])
    test_from = as_date(at) if distinct.ticks else str(values[cut])
    earlier, later = eligible & (steps < cut), eligible & (steps >= cut)
    starts = None
    if span:
        hole = Holes.among(np.sort(seconds[steps])).spoiling(at - span, span, before=at)
        tuning_end = at if hole is None else hole
        starts = np.where(
            later,
            at + (seconds[steps] - at) // span * span,
            tuning_end + np.minimum((seconds[steps] - tuning_end) // span, -1) * span,
        )
        earlier &= np.isin(starts, np.unique(starts[earlier])[-split.tune_windows :])
        last = np.unique(starts[later])[: split.test_windows].max(initial=at)
        later &= (starts <= last) | split.test_to_end
        starts = np.minimum(starts, last)
    for name, lists in (("before", earlier), ("from", later)):
        if not lists.any():
            when = f"in the window {name}" if span else name
            error = InputError if lists is earlier else NoTestRequestsError
            raise error(
                f"split: no list {when} {test_from} has a positive label. "
                f"Change split.{'window' if span else 'test_from'}."
            )
    return _Draw(earlier, later, test_from, starts)


def _folds(
    lists: CandidateLists,
    labels: NDArray[np.float32],
    missed: _Missed,
    members: Mask,
    starts: NDArray[np.float64] | None,
) -> tuple[Fold, ...]:
    """A fold for each window that the members are in, or just one if there are no windows."""
    if starts is None:
        return (_fold(lists, labels, missed, members),)
    return tuple(
        replace(_fold(lists, labels, missed, members & (starts == start)), start=start)
        for start in np.unique(starts[members]).tolist()
    )


def _fold(lists: CandidateLists, labels: NDArray[np.float32], missed: _Missed, members: Mask) -> Fold:
    """The answers are the places of the positive labels, and UNKNOWN_ITEM for each missed row."""
    firsts, users = lists.histories.starts, np.flatnonzero(members).astype(np.int32)
    rows = np.flatnonzero((labels > 0) & members.repeat(np.diff(firsts)))
    owners, is_member = firsts.searchsorted(rows, "right") - 1, np.isin(missed.lists, users)
    places = np.append(np.full(is_member.sum(), UNKNOWN_ITEM), rows - firsts[owners]).astype(np.int32)
    gains = np.append(missed.labels[is_member], labels[rows])
    owners = np.append(missed.lists[is_member], owners)
    order = owners.argsort(kind="stable")
    starts = np.append(owners[order].searchsorted(users), len(owners)).astype(np.int32)
    answers = Answers(starts, places[order], users, None if (gains == 1).all() else gains[order])
    return Fold(lists, lists.requests(users), answers)
