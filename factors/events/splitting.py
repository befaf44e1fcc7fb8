"""Draws the tuning and test users, and builds what the factors train on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from factors.data import Holdout, Indices, Mask, Split, Training, tie_key
from factors.errors import InputError
from factors.events.holding_out import cut, kind_of_split, latest_rows, lots
from factors.events.log import Log
from factors.events.options import SplitOptions
from factors.events.runs import first_of_run, run_starts
from factors.events.summary import Summary, in_words, sift
from factors.tables.coding import positions

MOST_TUNE_USERS = 5_000  # by default
MOST_TEST_USERS = 20_000


@dataclass(frozen=True)
class Division:
    """For each event of the log, whether it trains, or is held out for a tuning or a test user."""

    train: Mask
    tune: Mask
    test: Mask
    summary: Summary


def split_log(log: Log, extra_users: Sequence[str] = ()) -> tuple[Split, Summary]:
    """Extra users who are not in the log get rows with no events. They never change the draw."""
    division = divide(log)
    user_ids, users = _with_extra_users(log, extra_users)
    train = _training(log, division.train, user_ids, users)
    tune, test = _group(log, division.tune, users), _group(log, division.test, users)
    return Split(train, tune, test), division.summary


def whole_log(log: Log, extra_users: Sequence[str] = ()) -> Training:
    """All events, those of a given test file too, for refitting."""
    return _training(log, np.ones(len(log.users), dtype=bool), *_with_extra_users(log, extra_users))


def divide(log: Log) -> Division:
    options, kind = log.options.split, kind_of_split(log)
    cuts_everyone = kind in ("time", "given")
    planned = cut(log, kind)

    def count_for_users(events: Mask) -> Indices:
        return np.bincount(log.users[events], minlength=len(log.user_ids)).astype(np.int32)

    min_items = 0 if cuts_everyone else options.min_items
    needs = {
        "min_items": count_for_users(run_starts(log.users, log.items)) >= min_items,
        "no_held_out_item": count_for_users(planned.held_out) > 0,
        "no_training_item": count_for_users(~planned.dropped) > 0,
    }
    eligible, users_left_out = sift(needs)

    tune_count, test_count = _group_sizes(options, int(eligible.sum()), users_left_out)
    drawn = np.argsort(lots(log.user_ids, options.seed, "draw"), kind="stable")
    drawn = drawn[eligible[drawn]][: tune_count + test_count]
    of_tune, of_test = np.isin(log.users, drawn[:tune_count]), np.isin(log.users, drawn[tune_count:])
    train = ~planned.dropped if cuts_everyone else ~(planned.dropped & (of_tune | of_test))
    held_out = planned.held_out & (of_tune | of_test)
    summary = Summary(
        rows=len(log.users) + sum(log.rows_left_out.values()),
        users=len(log.user_ids),
        items=len(log.item_ids),
        kind=kind,
        training_rows=int(train.sum()),
        tune_users=tune_count,
        test_users=test_count,
        held_out_items=len(latest_rows(log, held_out)),
        rows_left_out=log.rows_left_out | {"after_cut": int(np.sum(~train & ~held_out))},
        items_left_out={"only": int(np.sum(~log.allowed))},
        users_left_out=users_left_out | {"not_drawn": int(eligible.sum()) - len(drawn)},
        notes=log.notes,
    )
    return Division(train, held_out & of_tune, held_out & of_test, summary)


def _group_sizes(options: SplitOptions, eligible: int, left_out: dict[str, int]) -> tuple[int, int]:
    why = f" (left out: {in_words(left_out)})" if any(left_out.values()) else ""
    if eligible < 2:
        mend = {
            "min_items": "Lower split.min_items",
            "no_held_out_item": "Check split.targets, items.only and split.exclude_seen",
            "no_training_item": "Hold out less, or try another split.kind",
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


def _with_extra_users(log: Log, extra_users: Sequence[str]) -> tuple[list[str], Indices]:
    """All the user IDs in tie order, and each event's user among them."""
    unknown = set(extra_users).difference(log.user_ids)
    if not unknown:
        return log.user_ids, log.users
    user_ids = sorted([*log.user_ids, *unknown], key=tie_key)
    return user_ids, positions(log.user_ids, user_ids)[log.users]


def _training(log: Log, events: Mask, user_ids: list[str], users: Indices) -> Training:
    rows = latest_rows(log, events)
    starts = np.searchsorted(users[rows], np.arange(len(user_ids) + 1)).astype(np.int32)
    ones = np.ones(len(rows), dtype=np.float32)
    return Training(
        user_ids=user_ids,
        item_ids=log.item_ids,
        matrix=csr_array((ones, log.items[rows], starts), shape=(len(user_ids), len(log.item_ids))),
        age=_ages(users[rows], log.steps[rows]) if log.times else None,
        allowed=log.allowed,
        exclude_seen=log.options.split.exclude_seen,
        user_attributes=log.user_attributes.of(user_ids, np.where(events, users, np.int32(-1))),
        item_attributes=log.item_attributes.of(log.item_ids, np.where(events, log.items, np.int32(-1))),
        folder=log.folder,
        fold_item_case=log.options.items.fold_case,
    )


def _ages(users: Indices, steps: Indices) -> Indices:
    """How many of the user's distinct times are newer than each pair's."""
    newest_first = np.argsort((users.astype(np.int64) << 32) - steps)
    moments = np.cumsum(run_starts(users, steps[newest_first]))
    ages = np.empty(len(users), dtype=np.int32)
    ages[newest_first] = moments - first_of_run(moments, run_starts(users))
    return ages


def _group(log: Log, held_out: Mask, users: Indices) -> Holdout:
    rows = latest_rows(log, held_out)
    members, starts = np.unique(users[rows], return_index=True)
    return Holdout(members, np.append(starts, len(rows)).astype(np.int32), log.items[rows])
