"""Splits a log into folds: draws the users to evaluate, and says which events train for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from factors.data import Mask
from factors.errors import InputError
from factors.events.cuts import Cut, SplitMethod, choose_method, make_cuts, random_keys
from factors.events.log import Log
from factors.events.moments import as_date
from factors.events.options import SplitOptions
from factors.events.summary import Summary, in_words, sift
from factors.events.training import TrainingSet, outliers_among
from factors.folds import Fold, Folds, Phase
from factors.runs import run_starts

MOST_TUNE_REQUESTS = 5_000  # by default
MOST_TEST_REQUESTS = 20_000


@dataclass(frozen=True)
class FoldEvents:
    """The part that each of the log's events plays in one fold."""

    train: Mask
    known: Mask  # the events whose users and items the factors are told of
    held_out: Mask
    of_newcomers: Mask  # held out for users who have no training event
    at: float | None  # the time of the cut, in seconds since 1970
    outliers: Mask  # for each user
    users_left_out: dict[str, int]  # by reason


class SelectedEvents(NamedTuple):
    tune: list[FoldEvents]
    test: list[FoldEvents]
    summary: Summary


def split_log(log: Log, extra_users: Sequence[str] = ()) -> tuple[Folds, Summary]:
    """Extra users who are not in the log get empty histories. They never change the draw."""
    tune, test, summary = select_events(log)
    if tune[0].train is test[0].train:
        shared = TrainingSet.of(log, tune[0].train, tune[0].known, extra_users, tune[0].at)
        return Folds((shared.fold(tune[0].held_out),), (shared.fold(test[0].held_out),)), summary

    def fold(events: FoldEvents) -> Fold:
        listed = [*log.user_attributes.listed, *extra_users]
        training = TrainingSet.of(log, events.train, events.known, listed, events.at)
        newcomers = training.fold(events.of_newcomers) if events.of_newcomers.any() else None
        return training.fold(events.held_out, newcomers)

    return Folds(tuple(map(fold, tune)), tuple(map(fold, test))), summary


def select_events(log: Log) -> SelectedEvents:
    """The events of the tuning folds and of the test folds."""
    method = choose_method(log)
    tune_cuts, test_cuts = make_cuts(log, method, log.excluding)
    if test_cuts:
        tune, test = _one_fold_a_cut(log, tune_cuts, "tune"), _one_fold_a_cut(log, test_cuts, "test")
    else:
        tune, test = ([events] for events in _two_folds_of_one_cut(log, method, tune_cuts[0]))
    return SelectedEvents(tune, test, _summary(log, method, tune, test, test_cuts or tune_cuts))


def _two_folds_of_one_cut(log: Log, method: SplitMethod, cut: Cut) -> list[FoldEvents]:
    """Some users tune and others test. Both folds have the same training events."""
    options, every_event = log.options.split, np.ones(len(log.users), dtype=bool)
    # Under a cut in time, nothing after it may decide who is an outlier or which items exist.
    visible = ~cut.hidden if method.hides_from_everyone else every_event
    outliers = outliers_among(log, visible)
    min_items = 0 if method.hides_from_everyone else options.min_items
    has_enough = log.count_for_users(run_starts(log.pairs)) >= min_items
    eligible, left_out = sift({"min_items": has_enough} | _conditions(log, cut, outliers))
    n_tune, n_test = group_sizes(options, int(eligible.sum()), left_out)
    left_out["not_drawn"] = int(eligible.sum()) - n_tune - n_test
    of_tune, of_both = (_drawn(log, eligible, count)[log.users] for count in (n_tune, n_tune + n_test))
    known = visible & ~outliers[log.users]
    train = known & ~(cut.hidden & of_both)
    return [
        FoldEvents(train, known, cut.held_out & drawn, ~every_event, cut.at, outliers, left_out)
        for drawn in (of_tune, of_both & ~of_tune)
    ]


def _one_fold_a_cut(log: Log, cuts: Sequence[Cut], phase: Phase) -> list[FoldEvents]:
    """Each cut has its own training events, and nothing after the cut changes them."""
    options = log.options.split
    if phase == "tune":
        name, most = "tuning", options.tune_users or MOST_TUNE_REQUESTS
    else:
        name, most = "test", options.test_users or MOST_TEST_REQUESTS
    folds = []
    for cut in cuts:
        outliers = outliers_among(log, ~cut.hidden)
        conditions = _conditions(log, cut, outliers)
        eligible, left_out = sift(conditions)
        if not eligible.any():
            where, advice = (
                ("file", "Check") if options.tune else ("window", "Lengthen split.window, or check")
            )
            raise InputError(
                f"split: nobody can be evaluated in the {name} {where} (left out: {in_words(left_out)}). "
                f"{advice} split.targets and split.exclude_seen."
            )
        are_new = conditions["no_held_out_item"] & ~conditions["no_training_item"]
        known, new = (_drawn(log, users, -(-most // len(cuts))) for users in (eligible, are_new))
        left_out["not_drawn"] = int(eligible.sum() - known.sum())
        train = ~cut.hidden & ~outliers[log.users]
        held_out, of_newcomers = cut.held_out & known[log.users], cut.held_out & new[log.users]
        folds.append(FoldEvents(train, train, held_out, of_newcomers, cut.at, outliers, left_out))
    return folds


def _conditions(log: Log, cut: Cut, outliers: Mask) -> dict[str, Mask]:
    """Which users meet each condition for being evaluated, by the reason for leaving the others out."""
    return ({"outlier": ~outliers} if outliers.any() else {}) | {
        "no_held_out_item": log.count_for_users(cut.held_out) > 0,
        "no_training_item": log.count_for_users(~cut.hidden) > 0,
    }


def _drawn(log: Log, eligible: Mask, count: int) -> Mask:
    """Draws up to `count` of the eligible users. A larger draw includes every smaller one."""
    users = np.flatnonzero(eligible)
    keys = random_keys([log.user_ids[user] for user in users.tolist()], log.options.split.seed, "draw")
    drawn = np.zeros_like(eligible)
    drawn[users[np.argsort(keys, kind="stable")[:count]]] = True
    return drawn


def group_sizes(options: SplitOptions, eligible: int, left_out: dict[str, int]) -> tuple[int, int]:
    """How many tune and how many test, when both are drawn from the same `eligible` ones."""
    why = f" (left out: {in_words(left_out)})" if any(left_out.values()) else ""
    if eligible < 2:
        advice = {
            "min_items": "Lower split.min_items",
            "no_held_out_item": "Check split.targets, items.only and split.exclude_seen",
            "no_training_item": "Hold out less, or try another split.kind",
            "outlier": "Set events.keep_outliers = true",
        }[max(left_out, key=left_out.__getitem__)]
        who = (
            "nobody is left to evaluate"
            if eligible == 0
            else "tuning and testing need 2 users, but 1 is left"
        )
        raise InputError(f"split: {who}{why}. {advice if why else 'Use a larger log'}.")
    tune = options.tune_users or max(
        1, min(eligible // 2, MOST_TUNE_REQUESTS, eligible - (options.test_users or 0))
    )
    test = options.test_users or max(1, min(eligible - tune, MOST_TEST_REQUESTS))
    if tune + test > eligible:
        keys = " or ".join(f"split.{key}" for key in ("tune_users", "test_users") if getattr(options, key))
        raise InputError(
            f"split: {tune:,} tuning and {test:,} test users are needed, "
            f"but only {eligible:,} users can be evaluated{why}. Lower {keys}."
        )
    return tune, test


def _summary(
    log: Log, method: SplitMethod, tune: list[FoldEvents], test: list[FoldEvents], test_cuts: list[Cut]
) -> Summary:
    last, last_cut = test[-1], test_cuts[-1]
    of_outliers = last.outliers[log.users]
    used = last.train | of_outliers | last.of_newcomers
    for events in (*tune, *test):
        used |= events.held_out
    # These are the events that the last cut would hold out, if no event ruled its item out.
    tune_cuts, test_cuts = make_cuts(log, method, np.zeros(len(log.users), bool))
    possible = (test_cuts or tune_cuts)[-1].held_out & ~of_outliers
    possible &= (log.count_for_users(~last_cut.hidden) > 0)[log.users]
    lengths = log.count_for_users(run_starts(log.pairs))

    def count_requests(folds: list[FoldEvents]) -> int:
        return sum(int(np.count_nonzero(log.count_for_users(events.held_out))) for events in folds)

    return Summary(
        rows=len(log.users) + sum(log.rows_left_out.values()),
        users=len(log.user_ids),
        items=len(log.item_ids),
        period=None if log.period is None else list(map(as_date, log.period)),
        kind=method.kind,
        why_not_forward=method.reason,
        windows=method.windows.as_json() if method.windows else None,
        training_rows=int(tune[0].train.sum()),
        tune_users=count_requests(tune),
        test_users=count_requests(test),
        held_out_items=sum(len(log.latest_rows(events.held_out)) for events in (*tune, *test)),
        possible_targets=int(possible.sum()),
        seen_targets=int(np.sum(possible & ~log.in_pair_with(last_cut.held_out))),
        outliers={log.user_ids[user]: int(lengths[user]) for user in np.flatnonzero(last.outliers).tolist()},
        rows_left_out=log.rows_left_out
        | ({"outlier": int(of_outliers.sum())} if last.outliers.any() else {})
        | {"after_cut": int(np.sum(~used))},
        items_left_out={"only": int(np.sum(~log.allowed))},
        users_left_out=last.users_left_out,
        notes=log.notes,
    )
