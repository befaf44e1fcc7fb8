"""Draws the tuning and test users, and says which events train for them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from factors.data import Holdout, Mask, Split
from factors.errors import InputError
from factors.events.holding_out import Cut, Scheme, choose_scheme, cuts, lots
from factors.events.log import Log
from factors.events.moments import as_date
from factors.events.options import SplitOptions
from factors.events.summary import Summary, in_words, sift
from factors.events.training import Past, outliers_among
from factors.runs import run_starts

MOST_TUNE_USERS = 5_000  # by default
MOST_TEST_USERS = 20_000


@dataclass(frozen=True)
class Stage:
    """Tuning or testing. The masks are over the log's events."""

    train: Mask
    known: Mask  # whose users and items the factors are told of
    held_out: Mask
    at: float | None
    of_newcomers: Mask | None = None  # held out for users who have no training event


@dataclass(frozen=True)
class Division:
    tune: Stage
    test: Stage
    summary: Summary

    @property
    def trains_twice(self) -> bool:
        return self.test.train is not self.tune.train


@dataclass(frozen=True)
class _Draw:
    tune: Stage
    test: Stage
    outliers: Mask
    users_left_out: dict[str, int]


def split_log(log: Log, extra_users: Sequence[str] = ()) -> tuple[Split, Summary]:
    """Extra users who are not in the log get rows with no events. They never change the draw."""
    division = divide(log)
    tune, test = division.tune, division.test
    if not division.trains_twice:
        past = Past.of(log, tune.train, tune.known, extra_users, tune.at)
        return Split(past.holdout(tune.held_out), past.holdout(test.held_out)), division.summary

    def holdout(stage: Stage) -> Holdout:
        past = Past.of(log, stage.train, stage.known, [*log.user_attributes.listed, *extra_users], stage.at)
        new = stage.of_newcomers
        return past.holdout(stage.held_out, past.holdout(new) if new is not None and new.any() else None)

    return Split(holdout(tune), holdout(test)), division.summary


def divide(log: Log) -> Division:
    scheme = choose_scheme(log)
    tune_cut, test_cut = cuts(log, scheme, log.ruling)
    draw = _halve(log, scheme, test_cut) if tune_cut is test_cut else _follow(log, tune_cut, test_cut)
    return Division(draw.tune, draw.test, _summary(log, scheme, draw, test_cut))


def _halve(log: Log, scheme: Scheme, cut: Cut) -> _Draw:
    """One cut, whose users are divided into two groups."""
    options, cuts_everyone = log.options.split, scheme.kind in ("time", "given")
    outliers = outliers_among(log, np.ones(len(log.users), dtype=bool))
    min_items = 0 if cuts_everyone else options.min_items
    needs = {"min_items": log.count_for_users(run_starts(log.pairs)) >= min_items} | _needs(
        log, cut, outliers
    )
    eligible, left_out = sift(needs)
    tune_count, test_count = group_sizes(options, int(eligible.sum()), left_out)
    of_tune, drawn = (
        _drawn(log, eligible, count)[log.users] for count in (tune_count, tune_count + test_count)
    )
    known = ~outliers[log.users]
    train = known & ~(cut.dropped if cuts_everyone else cut.dropped & drawn)
    tune, test = (Stage(train, known, cut.held_out & users, cut.at) for users in (of_tune, drawn & ~of_tune))
    return _Draw(
        tune, test, outliers, left_out | {"not_drawn": int(eligible.sum()) - tune_count - test_count}
    )


def _follow(log: Log, tune_cut: Cut, test_cut: Cut) -> _Draw:
    """Two cuts, each of which takes whom it can. Nothing after a cut changes what trains for it."""
    options, stages = log.options.split, []
    for name, cut, most in (
        ("tuning", tune_cut, options.tune_users or MOST_TUNE_USERS),
        ("test", test_cut, options.test_users or MOST_TEST_USERS),
    ):
        outliers = outliers_among(log, ~cut.dropped)
        needs = _needs(log, cut, outliers)
        eligible, left_out = sift(needs)
        if not eligible.any():
            where, mend = ("file", "Check") if options.tune else ("window", "Lengthen split.window, or check")
            raise InputError(
                f"split: nobody can be evaluated in the {name} {where} (left out: {in_words(left_out)}). "
                f"{mend} split.targets and split.exclude_seen."
            )
        known, new = (
            _drawn(log, users, most)
            for users in (eligible, needs["no_held_out_item"] & ~needs["no_training_item"])
        )
        train = ~cut.dropped & ~outliers[log.users]
        stages.append(
            Stage(train, train, cut.held_out & known[log.users], cut.at, cut.held_out & new[log.users])
        )
    return _Draw(stages[0], stages[1], outliers, left_out | {"not_drawn": int(eligible.sum() - known.sum())})


def _needs(log: Log, cut: Cut, outliers: Mask) -> dict[str, Mask]:
    return ({"outlier": ~outliers} if outliers.any() else {}) | {
        "no_held_out_item": log.count_for_users(cut.held_out) > 0,
        "no_training_item": log.count_for_users(~cut.dropped) > 0,
    }


def _drawn(log: Log, eligible: Mask, count: int) -> Mask:
    users = np.flatnonzero(eligible)
    lot = lots([log.user_ids[user] for user in users.tolist()], log.options.split.seed, "draw")
    drawn = np.zeros_like(eligible)
    drawn[users[np.argsort(lot, kind="stable")[:count]]] = True
    return drawn


def group_sizes(options: SplitOptions, eligible: int, left_out: dict[str, int]) -> tuple[int, int]:
    why = f" (left out: {in_words(left_out)})" if any(left_out.values()) else ""
    if eligible < 2:
        mend = {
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
        raise InputError(f"split: {who}{why}. {mend if why else 'Use a larger log'}.")
    tune = options.tune_users or max(
        1, min(eligible // 2, MOST_TUNE_USERS, eligible - (options.test_users or 0))
    )
    test = options.test_users or max(1, min(eligible - tune, MOST_TEST_USERS))
    if tune + test > eligible:
        keys = " or ".join(f"split.{key}" for key in ("tune_users", "test_users") if getattr(options, key))
        raise InputError(
            f"split: {tune:,} tuning and {test:,} test users are needed, "
            f"but only {eligible:,} users can be evaluated{why}. Lower {keys}."
        )
    return tune, test


def _summary(log: Log, scheme: Scheme, draw: _Draw, test_cut: Cut) -> Summary:
    tune, test, of_outliers = draw.tune, draw.test, draw.outliers[log.users]
    held_out = tune.held_out | test.held_out
    used = test.train | held_out | of_outliers | (False if test.of_newcomers is None else test.of_newcomers)
    # What the test cut would hold out, if no event ruled its item out.
    possible = cuts(log, scheme, np.zeros(len(log.users), bool))[1].held_out & ~of_outliers
    possible &= (log.count_for_users(~test_cut.dropped) > 0)[log.users]
    lengths = log.count_for_users(run_starts(log.pairs))
    return Summary(
        rows=len(log.users) + sum(log.rows_left_out.values()),
        users=len(log.user_ids),
        items=len(log.item_ids),
        period=None if log.period is None else list(map(as_date, log.period)),
        kind=scheme.kind,
        why_not_forward=scheme.reason,
        windows=scheme.windows.as_json() if scheme.windows else None,
        training_rows=int(tune.train.sum()),
        tune_users=int(np.count_nonzero(log.count_for_users(tune.held_out))),
        test_users=int(np.count_nonzero(log.count_for_users(test.held_out))),
        held_out_items=len(log.latest_rows(tune.held_out)) + len(log.latest_rows(test.held_out)),
        possible_targets=int(possible.sum()),
        seen_targets=int(np.sum(possible & ~log.in_pair_with(test_cut.held_out))),
        outliers={log.user_ids[user]: int(lengths[user]) for user in np.flatnonzero(draw.outliers).tolist()},
        rows_left_out=log.rows_left_out
        | ({"outlier": int(of_outliers.sum())} if draw.outliers.any() else {})
        | {"after_cut": int(np.sum(~used))},
        items_left_out={"only": int(np.sum(~log.allowed))},
        users_left_out=draw.users_left_out,
        notes=log.notes,
    )
