"""Splits a log into folds: draws the requests to evaluate, and says which events train for them.

`select_events` marks the events of each fold, and `split_log` builds the folds from those marks. A mask has
shape (events,) unless it is said to mark users.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from factors.data import Mask
from factors.errors import InputError, NoTestRequestsError
from factors.events.cuts import Cut, SplitMethod, choose_method, make_cuts
from factors.events.log import Log
from factors.events.moments import as_date, window_name
from factors.events.options import SplitOptions
from factors.events.requests import PREDICTIONS, Events, Prediction
from factors.events.summary import Summary, in_words, sift
from factors.events.training import TrainingSet, outliers_among
from factors.folds import Folds, Phase, StaleFold

MOST_TUNE_REQUESTS = 5_000  # by default
MOST_TEST_REQUESTS = 20_000
STALE_LAGS = (1, 3, 9, 27)  # in windows
STALE_REQUESTS = 1_500  # for each lag


class Drawn(NamedTuple):
    """Some requests that were drawn to be evaluated."""

    requests: Events  # (requests,): the event that represents each, in the fold's order
    held_out: Mask  # the events that answer them


class _Undrawn(NamedTuple):
    """The requests that one cut offers to the draw."""

    cut: Cut
    outliers: Mask  # (users,)
    eligible: Events
    newcomers: Events
    left_out: dict[str, int]


@dataclass(frozen=True)
class FoldEvents:
    """The part that each of the log's events plays in one fold."""

    train: Mask  # the events that the factors are fitted on
    known: Mask  # the events whose users and items are in the catalogue; these may include held-out ones
    cut: Cut
    asked: Drawn  # the requests that are evaluated
    newcomers: Drawn  # the requests that have no history, which are reported apart
    outliers: Mask  # (users,)
    left_out: dict[str, int]  # how many users or requests are not evaluated, by reason


class SelectedEvents(NamedTuple):
    """The events of each tuning fold and each test fold, and the split's summary for reports."""

    tune: list[FoldEvents]
    test: list[FoldEvents]
    summary: Summary


def split_log(log: Log, extra_users: Sequence[str] = ()) -> tuple[Folds, Summary]:
    """Builds a log's folds. Extra users who are not in the log get empty histories, and are never drawn.

    The items that the rules reserve slots for join the test folds' catalogues even if they have no event.
    They stay out of tuning, so that rules change no trial.
    """
    tune, test, summary = select_events(log)
    if has_one_cut := tune[0].train is test[0].train:  # It serves both phases, so one fit can too.
        trainings = [_training(log, tune[0], extra_users)] * 2
        if not set(trainings[0].train.item_ids).issuperset(log.reserved_items):
            trainings[1] = _training(log, test[0], extra_users, log.reserved_items)
    else:
        # These splits evaluate newcomers, of whom a factor may know only what the table of users says.
        more_users = [*log.user_attributes.listed, *extra_users]
        trainings = [_training(log, events, more_users) for events in tune]
        trainings += [_training(log, events, more_users, log.reserved_items) for events in test]
    folds = []
    for events, training in zip((*tune, *test), trainings, strict=True):
        hidden = events.cut.hidden
        fold = PREDICTIONS[log.options.split.predict].fold(training, hidden, *events.asked)
        if len(events.newcomers.requests):
            fold = replace(fold, newcomers=Prediction().fold(training, hidden, *events.newcomers))
        folds.append(replace(fold, start=events.cut.start))
    stale = _stale_folds(tune, test, trainings) if summary.windows else []
    return Folds(tuple(folds[: len(tune)]), tuple(folds[len(tune) :]), tuple(stale), has_one_cut), summary


def _training(
    log: Log, events: FoldEvents, extra_users: Sequence[str], extra_items: Sequence[str] = ()
) -> TrainingSet:
    training = TrainingSet.of(log, events.train, events.known, extra_users, events.cut.at, extra_items)
    if events.cut.start is None:
        return training
    return replace(training, train=replace(training.train, window=window_name(events.cut.start)))


def _stale_folds(
    tune: list[FoldEvents], test: list[FoldEvents], trainings: list[TrainingSet]
) -> list[StaleFold]:
    """Asks a sample of the test requests again, once for each of the STALE_LAGS, of an older window's fit.

    `trainings` has one for each tuning and test window. Folds that use the same fit come together.
    """
    log, windows = trainings[0].log, tune + test
    prediction = PREDICTIONS[log.options.split.predict]
    lags = [lag for lag in STALE_LAGS if lag <= len(tune)]
    quotas = _shared_out(STALE_REQUESTS, [len(events.asked.requests) for events in test])
    by_fit, n_earlier_requests = [], 0
    for window, (events, quota) in enumerate(zip(test, quotas, strict=True), start=len(tune)):
        sample = _drawn(log, events.cut, _in_draw_order(log, events.asked.requests)[:quota])
        in_window = np.flatnonzero(np.isin(events.asked.requests, sample.requests))
        among_tests = (n_earlier_requests + in_window).astype(np.int32)
        n_earlier_requests += len(events.asked.requests)
        for lag in lags:
            older = _older_window(window, lag, last_tuning_window=len(tune) - 1)
            fold = prediction.fold(trainings[older], windows[older].cut.hidden, *sample)
            age = (events.cut.start or 0) - (windows[older].cut.start or 0)
            stale = StaleFold(
                fold.train, fold.requests, fold.answers, lag=lag, age=age, test_requests=among_tests
            )
            by_fit.append((older, stale))
    return [fold for _, fold in sorted(by_fit, key=itemgetter(0))]


def _older_window(window: int, lag: int, last_tuning_window: int) -> int:
    """Returns the number of a window that is at least `lag` before this one.

    Each fit that is used has to be made again. So only every third window is used, or every `lag`-th if that
    is fewer, counting both ways from the last tuning window. The first window is used if none is old enough.
    """
    stride, latest = max(lag, STALE_LAGS[1]), window - lag
    return max(latest - (latest - last_tuning_window) % stride, 0)


def select_events(log: Log) -> SelectedEvents:
    """The events of the tuning folds and of the test folds."""
    method = choose_method(log)
    tune_cuts, test_cuts = make_cuts(log, method, log.excluding)
    if test_cuts:
        tune = _fold_for_each_cut(log, method, tune_cuts, "tune")
        test = _fold_for_each_cut(log, method, test_cuts, "test")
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
    has_enough = log.count_for_users(log.starts_pair) >= min_items
    eligible, left_out = sift({"min_items": has_enough} | _conditions(log, cut, outliers))
    n_tune, n_test = group_sizes(options, int(eligible.sum()), left_out)
    left_out["not_drawn"] = int(eligible.sum()) - n_tune - n_test
    requests = Prediction().possible(log, cut.hidden, cut.held_out).events
    order = _in_draw_order(log, requests[eligible[log.users[requests]]])
    tune, test, nobody = (
        _drawn(log, cut, some) for some in (order[:n_tune], order[n_tune:][:n_test], order[:0])
    )
    known = visible & ~log.events_of_users(outliers)
    is_drawn = log.count_for_users(tune.held_out | test.held_out) > 0
    train = known & ~(cut.hidden & is_drawn[log.users])
    return [FoldEvents(train, known, cut, asked, nobody, outliers, left_out) for asked in (tune, test)]


def _fold_for_each_cut(log: Log, method: SplitMethod, cuts: Sequence[Cut], phase: Phase) -> list[FoldEvents]:
    """Each cut has its own training events, and nothing after the cut changes them.

    If there are more requests than the study asks for, the same share of each cut's is drawn.
    """
    options = log.options.split
    of_every_cut = [_undrawn(log, cut, is_only_cut=len(cuts) == 1) for cut in cuts]
    usable = [undrawn for undrawn in of_every_cut if len(undrawn.eligible)]
    if not usable:
        raise _nothing_to_evaluate(method, phase, of_every_cut[-1].left_out)

    asked_for = options.tune_users if phase == "tune" else options.test_users
    most = asked_for or (MOST_TUNE_REQUESTS if phase == "tune" else MOST_TEST_REQUESTS)
    quotas = _shared_out(most, [len(undrawn.eligible) for undrawn in usable])
    newcomer_quotas = _shared_out(most, [len(undrawn.newcomers) for undrawn in usable])
    folds = []
    for undrawn, quota, newcomer_quota in zip(usable, quotas, newcomer_quotas, strict=True):
        cut, outliers = undrawn.cut, undrawn.outliers
        asked = _drawn(log, cut, _in_draw_order(log, undrawn.eligible)[:quota])
        newcomers = _drawn(log, cut, _in_draw_order(log, undrawn.newcomers)[:newcomer_quota])
        left_out = undrawn.left_out | {"not_drawn": len(undrawn.eligible) - len(asked.requests)}
        train = ~cut.hidden & ~log.events_of_users(outliers)
        folds.append(FoldEvents(train, train, cut, asked, newcomers, outliers, left_out))
    return folds


def _undrawn(log: Log, cut: Cut, *, is_only_cut: bool) -> _Undrawn:
    """Finds the requests that can be evaluated after a cut, and counts why the others can't."""
    predict = log.options.split.predict
    outliers = outliers_among(log, ~cut.hidden)
    requests, _, has_history = PREDICTIONS[predict].possible(log, cut.hidden, cut.held_out)
    is_eligible, left_out = sift({"outlier": ~outliers[log.users[requests]], "no_history": has_history})
    if predict == "window":  # Here a request is a user, so the users who have no request are counted too.
        left_out = sift(_conditions(log, cut, outliers))[1]
        if not is_only_cut:  # Nearly everybody misses some windows, so that count would say nothing.
            del left_out["no_held_out_item"]
    return _Undrawn(cut, outliers, requests[is_eligible], requests[~has_history], left_out)


def _nothing_to_evaluate(method: SplitMethod, phase: Phase, left_out: dict[str, int]) -> InputError:
    name = "tuning" if phase == "tune" else "test"
    where, advice = {
        "forward": (f"in the {name} window", "Lengthen split.window, or check"),
        "given": (f"in the {name} file", "Check"),
    }.get(method.kind, (f"among the {name} users", "Use a larger log, or check"))
    why = _left_out_note(left_out)
    error = InputError if phase == "tune" else NoTestRequestsError
    return error(
        f"split: nobody can be evaluated {where}{why}. {advice} split.targets and split.exclude_seen."
    )


def _left_out_note(left_out: dict[str, int]) -> str:
    return f" (left out: {in_words(left_out)})" if any(left_out.values()) else ""


def _shared_out(total: int, available: list[int]) -> list[int]:
    """Divides a total in proportion to what is available. Each share is at least 1, even of nothing."""
    ends = np.cumsum([0, *available]) * total // max(sum(available), total)
    return [max(int(share), 1) for share in np.diff(ends)]


def _conditions(log: Log, cut: Cut, outliers: Mask) -> dict[str, Mask]:
    """Which users meet each condition for being evaluated, by the reason for leaving the others out."""
    return ({"outlier": ~outliers} if outliers.any() else {}) | {
        "no_held_out_item": log.count_for_users(cut.held_out) > 0,
        "no_training_item": log.count_for_users(~cut.hidden) > 0,
    }


def _in_draw_order(log: Log, requests: Events) -> Events:
    """Shuffles the requests. A draw takes the first few, so a larger draw includes every smaller one."""
    keys = PREDICTIONS[log.options.split.predict].draw_keys(log, requests)
    return requests[np.argsort(keys, kind="stable")]


def _drawn(log: Log, cut: Cut, requests: Events) -> Drawn:
    prediction = PREDICTIONS[log.options.split.predict]
    return Drawn(prediction.in_order(log, requests), prediction.answering(log, cut.held_out, requests))


def group_sizes(options: SplitOptions, eligible: int, left_out: dict[str, int]) -> tuple[int, int]:
    """Returns how many of the `eligible` users tune and how many test. `left_out` is for error messages."""
    why = _left_out_note(left_out)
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
    last = test[-1]
    of_outliers = log.events_of_users(last.outliers)
    used = last.train | of_outliers | last.newcomers.held_out
    for events in (*tune, *test):
        used |= events.asked.held_out
    possible_targets, seen_targets = _count_seen_targets(log, method, test_cuts, of_outliers)
    lengths = log.count_for_users(log.starts_pair)
    windows = None
    if method.windows:
        windows = {
            "window": method.windows.length,
            "tune_from": as_date(tune[0].cut.start or 0),
            "test_from": as_date(test[0].cut.start or 0),
            "test_window": "events" if method.windows.to_end else method.windows.length,
        }
    return Summary(
        rows=len(log.users) + sum(log.rows_left_out.values()),
        users=len(log.user_ids),
        items=len(log.item_ids),
        period=None if log.period is None else list(map(as_date, log.period)),
        kind=method.kind,
        why_not_forward=method.reason,
        windows=windows,
        training_rows=int(tune[0].train.sum()),
        tune_users=sum(len(events.asked.requests) for events in tune),
        test_users=sum(len(events.asked.requests) for events in test),
        held_out_items=sum(len(log.latest_rows(events.asked.held_out)) for events in (*tune, *test)),
        possible_targets=possible_targets,
        seen_targets=seen_targets,
        outliers={log.user_ids[user]: int(lengths[user]) for user in np.flatnonzero(last.outliers).tolist()},
        rows_left_out=log.rows_left_out
        | ({"outlier": int(of_outliers.sum())} if last.outliers.any() else {})
        | {"after_cut": int(np.sum(~used))},
        items_left_out={"only": int(np.sum(~log.allowed))},
        users_left_out={reason: sum(e.left_out.get(reason, 0) for e in test) for reason in last.left_out},
        notes=log.notes,
        predict=log.options.split.predict,
        tune_windows=len(tune),
        test_windows=len(test),
    )


def _count_seen_targets(log: Log, method: SplitMethod, cuts: list[Cut], of_outliers: Mask) -> tuple[int, int]:
    """Returns how many events these cuts would hold out without `exclude_seen`, and how many it loses."""
    unexcluded = cuts
    if log.options.split.exclude_seen:
        if method.windows:  # Only the test windows count.
            method = replace(method, windows=replace(method.windows, tune=[]))
        tune, test = make_cuts(log, method, np.zeros(len(log.users), bool))
        unexcluded = test or tune
    n_possible = n_seen = 0
    for cut, without_exclusion in zip(cuts, unexcluded, strict=True):
        possible, kept = without_exclusion.held_out & ~of_outliers, cut.held_out
        if log.options.split.predict == "window":
            possible &= log.events_of_users(log.count_for_users(~cut.hidden) > 0)
            kept = log.in_pair_with(kept)
        n_possible, n_seen = n_possible + int(possible.sum()), n_seen + int(np.sum(possible & ~kept))
    return n_possible, n_seen
