"""Turns some of a log's events into what the factors train on."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from factors.data import Attribute, Indices, Mask, Training, tie_key
from factors.events.attributes import Attributes
from factors.events.log import Log
from factors.events.outliers import find_outliers
from factors.events.rules import rules_of_items
from factors.histories import Histories
from factors.tables.coding import marked, positions


@dataclass(frozen=True)
class TrainingSet:
    """A Training that was made from a log, with the number in it of each of the log's users and items."""

    log: Log
    train: Training
    user_index: Indices  # -1 for a user that it doesn't have
    item_index: Indices  # UNKNOWN_ITEM for an item that it doesn't have

    @classmethod
    def of(
        cls,
        log: Log,
        events: Mask,
        known: Mask,
        extra_users: Sequence[str],
        at: float | None = None,
        extra_items: Sequence[str] = (),
    ) -> "TrainingSet":
        """Trains on `events`, and has the users and items of the `known` events, and the extra ones.

        Half-lives count back from `at`, or else from the last training event.
        """
        listed = log.item_attributes.listed if log.options.items.include_new else extra_items
        user_ids, user_index = _among(log.user_ids, log.count_for_users(known) > 0, extra_users)
        item_ids, item_index = _among(log.item_ids, marked(log.items[known], len(log.item_ids)), listed)
        items, steps = item_index[log.items[events]], log.steps[events]
        lengths = np.zeros(len(user_ids) + 1, np.int32)  # The first stays 0, as users of index -1 have none.
        lengths[user_index + 1] = log.count_for_users(events)
        seconds = None if log.seconds is None else log.seconds[: steps.max(initial=0) + 1]
        histories = Histories(
            users=np.arange(len(user_ids), dtype=np.int32),
            starts=lengths.cumsum(dtype=np.int32),
            items=items,
            n_items=len(item_ids),
            steps=steps if log.times else None,
            elapsed=None if seconds is None else (at or seconds[-1]) - seconds,
            values={sql: column[events] for sql, column in log.values.items()},
            exclude_seen=log.options.split.exclude_seen,
            exclude_current=log.options.split.exclude_current,
        )
        item_attributes = _attributes(log.item_attributes, item_ids, item_index, log.items, events)
        rules = log.item_rules and log.item_rules.of(np.flatnonzero(item_index >= 0))
        if log.options.rules and not rules:  # The attributes come from the training events.
            rules = rules_of_items(log.options.rules, log.item_attributes, item_ids, item_attributes)
        train = Training(
            user_ids=user_ids,
            item_ids=item_ids,
            histories=histories,
            allowed=log.allowed[item_index >= 0],
            user_attributes=_attributes(log.user_attributes, user_ids, user_index, log.users, events),
            item_attributes=item_attributes,
            rules=rules,
            folder=log.folder,
            fold_item_case=log.options.items.fold_case,
            item_form=log.item_attributes.form.model_dump(include={"decimal", "time_format"}),
        )
        return cls(log, train, user_index, item_index)


def whole_log(log: Log, extra_users: Sequence[str] = ()) -> Training:
    """All events but those of outliers, for refitting."""
    events = ~outliers_among(log, np.ones(len(log.users), dtype=bool))[log.users]
    users = [*log.user_attributes.listed, *extra_users]
    return TrainingSet.of(log, events, events, users, extra_items=log.reserved_items).train


def outliers_among(log: Log, events: Mask) -> Mask:
    """Marks the users who are outliers, judged by these events alone."""
    if log.options.events.keep_outliers:
        return np.zeros(len(log.user_ids), bool)
    lengths = log.count_for_users(log.in_pair_with(events) & log.starts_pair)
    return find_outliers(lengths, int(np.count_nonzero(marked(log.items[events], len(log.item_ids)))))


def _attributes(
    source: Attributes, ids: list[str], index: Indices, owners: Indices, events: Mask
) -> dict[str, Attribute]:
    """The attributes of these users or items. If they come from the log's rows, only `events` count."""
    reads_events = source.ids is None and source.columns
    return source.of(ids, np.where(events, index[owners], -1) if reads_events else owners[:0])


def _among(ids: list[str], kept: Mask, extra: Sequence[str]) -> tuple[list[str], Indices]:
    """The kept and the extra IDs in tie order, and where each of `ids` is among them."""
    found = ids if kept.all() else list(compress(ids, kept.tolist()))
    if more := extra and set(extra).difference(found):
        found = sorted([*found, *more], key=tie_key)
        return found, positions(ids, found)
    return found, np.where(kept, kept.cumsum() - 1, -1).astype(np.int32)
