"""The three things that a study can predict, each with the requests that it asks of a log.

In `PREDICTIONS`, each one says which hidden events are answers, which requests they make, and how those
become a fold. Until then, a request is represented by the number of one of its events in the log. Every mask
that is passed in has shape (events,).
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from factors.data import Indices, Mask
from factors.events.draws import random_keys, scrambled
from factors.events.log import Log
from factors.events.options import Predict
from factors.events.training import TrainingSet
from factors.fingerprint import fingerprint
from factors.folds import UNKNOWN_ITEM, Answers, Fold, ItemRequests, NextRequests, Requests
from factors.runs import first_of_run, run_starts
from factors.tables.coding import marked

Events = NDArray[np.intp]  # some events' numbers in the log


class Possible(NamedTuple):
    """All the requests that could be evaluated. Each array has an entry for each of them."""

    events: Events  # one event, which stands for the request
    steps: Indices  # the step at which it is made, which decides the window that counts it
    has_history: Mask  # false if its user has no earlier event; such newcomers are reported apart


class Prediction:
    """Predicts all that a known user chooses in the window after the cut, so a request is a user.

    This is `predict = "window"`. The other predictions are subclasses, which override what differs.
    """

    def held_out(self, log: Log, hidden: Mask, in_window: Mask, excluding: Mask) -> Mask:
        """Marks the events that are answers.

        `in_window` marks the hidden events that this fold may ask about, and `excluding` the events that
        rule their item out for the user from then on.
        """
        return in_window & log.may_be_held_out & ~log.in_pair_with(~hidden & excluding)

    def possible(self, log: Log, hidden: Mask, held_out: Mask) -> Possible:
        """Returns every request that has an answer among the held-out events, sorted by user."""
        events = np.flatnonzero(held_out)
        events = events[run_starts(log.users[events])]
        return Possible(events, log.steps[events], log.count_for_users(~hidden)[log.users[events]] > 0)

    def draw_keys(self, log: Log, requests: Events) -> NDArray[np.uint64]:
        """Returns a random key for each of the requests, which must be sorted as `possible` gives them.

        The requests with the lowest keys are drawn. A key depends on no later event.
        """
        return log.draw_keys(log.users[requests])

    def in_order(self, log: Log, requests: Events) -> Events:
        """Sorts the requests as a fold lists them: by user, and then by time or by item."""
        return np.sort(requests)

    def answering(self, log: Log, held_out: Mask, requests: Events) -> Mask:
        """Marks the held-out events that answer any of the requests."""
        return held_out & _of_users(log, requests)

    def fold(self, training: TrainingSet, hidden: Mask, requests: Events, held_out: Mask) -> Fold:
        """Makes a fold of requests that are `in_order`. `held_out` marks only the events that answer them."""
        log, train, events = training.log, training.train, np.flatnonzero(held_out)
        answers = _answers(training, log.users[events], events)
        return Fold(
            train, Requests(train.histories, training.user_index[answers.users], train.allowed), answers
        )


class NextPrediction(Prediction):
    """Predicts what a user chooses at one time from all their earlier events, so a request is a time."""

    def held_out(self, log: Log, hidden: Mask, in_window: Mask, excluding: Mask) -> Mask:
        arrivals = _arrivals(log, hidden)
        held_out = in_window & log.may_be_held_out & (arrivals <= log.earliest_in_pair(arrivals, excluding))
        return held_out & ~_reclicks(log, hidden) if log.options.split.exclude_current else held_out

    def possible(self, log: Log, hidden: Mask, held_out: Mask) -> Possible:
        events = np.flatnonzero(held_out)
        events = events[np.unique(_user_steps(log, events), return_index=True)[1]]
        first_arrivals = np.minimum.reduceat(_arrivals(log, hidden), log.user_starts)
        return Possible(events, log.steps[events], log.steps[events] > first_arrivals[log.users[events]])

    def draw_keys(self, log: Log, requests: Events) -> NDArray[np.uint64]:
        numbers = np.arange(len(requests), dtype=np.uint64)
        nth_of_user = numbers - first_of_run(numbers, run_starts(log.users[requests]))
        return scrambled(super().draw_keys(log, requests) + nth_of_user)

    def in_order(self, log: Log, requests: Events) -> Events:
        return requests[np.argsort(_user_steps(log, requests))]

    def answering(self, log: Log, held_out: Mask, requests: Events) -> Mask:
        events, answering = np.flatnonzero(held_out), np.zeros_like(held_out)
        answering[events] = np.isin(_user_steps(log, events), _user_steps(log, requests))
        return answering

    def fold(self, training: TrainingSet, hidden: Mask, requests: Events, held_out: Mask) -> Fold:
        answering = np.flatnonzero(held_out)
        answers = _answers(training, _user_steps(training.log, answering), answering)
        fold = Fold(training.train, self._with_histories(training, hidden, requests), answers)
        if not training.train.histories.exclude_current:
            return fold
        # A history leaves out unknown items, so after one of those the item before it counts as the current
        # one. An answer that is ruled out in this way can't be a hit.
        items = np.where(fold.reclicks(), np.int32(UNKNOWN_ITEM), answers.items)
        return replace(fold, answers=replace(answers, items=items))

    def _with_histories(self, training: TrainingSet, hidden: Mask, requests: Events) -> NextRequests:
        """Gives the requests their users' events up to the last request, including those after the cut."""
        log, train = training.log, training.train
        users, rows = np.unique(log.users[requests], return_inverse=True)
        # As in serving, an event with an item that the factors don't know is not part of a history.
        has_known_item = training.item_index[log.items] != UNKNOWN_ITEM
        all_arrivals = _arrivals(log, hidden)
        arrives_in_time = all_arrivals < log.steps[requests].max()
        events = np.flatnonzero(_of_users(log, requests) & has_known_item & arrives_in_time)
        elapsed = None
        if log.seconds is not None and train.histories.elapsed is not None:
            cut = len(train.histories.elapsed) - 1  # the step of the last training event
            elapsed = log.seconds[cut] - log.seconds[: max(cut, log.steps[events].max(initial=0)) + 1]
        histories = replace(
            train.histories,
            users=training.user_index[users],
            starts=np.append(log.users[events].searchsorted(users), len(events)).astype(np.int32),
            items=training.item_index[log.items[events]],
            steps=log.steps[events],
            elapsed=elapsed,
            values={sql: column[events] for sql, column in log.values.items()},
        )
        arrivals, moments = all_arrivals[events], log.steps[requests]
        seen = histories.values[histories.exclude_seen] if isinstance(histories.exclude_seen, str) else None
        key = fingerprint(histories.fingerprint, histories.users, arrivals, seen, histories.exclude_current)
        return NextRequests(histories, rows.astype(np.int32), train.allowed, arrivals, moments, key)


class TogetherPrediction(Prediction):
    """Predicts the other items of an order or a visit from one of them, so a request is an item in an order.

    The log's users are the orders or visits.
    """

    def held_out(self, log: Log, hidden: Mask, in_window: Mask, excluding: Mask) -> Mask:
        begins_in_window = (log.count_for_users(~hidden) == 0) & (log.count_for_users(in_window) > 0)
        return np.asarray(begins_in_window[log.users] & log.may_be_held_out)

    def possible(self, log: Log, hidden: Mask, held_out: Mask) -> Possible:
        is_answer = log.in_pair_with(held_out)
        n_answers = log.count_for_users(is_answer & log.starts_pair)[log.users]
        n_other_answers = n_answers - is_answer  # An item doesn't answer its own request.
        events = np.flatnonzero(log.starts_pair & (n_other_answers > 0))
        return Possible(events, log.first_steps[log.users[events]], np.ones(len(events), bool))

    def draw_keys(self, log: Log, requests: Events) -> NDArray[np.uint64]:
        of_items = random_keys(log.item_ids, log.options.split.seed, "item")
        return scrambled(super().draw_keys(log, requests) ^ of_items[log.items[requests]])

    def fold(self, training: TrainingSet, hidden: Mask, requests: Events, held_out: Mask) -> Fold:
        log, train, events = training.log, training.train, np.flatnonzero(held_out)
        # Each request gets an entry for every held-out event of its order, less those with its own item.
        firsts, ends = (
            log.users[events].searchsorted(log.users[requests], side) for side in ("left", "right")
        )
        request_of_entry = np.arange(len(requests)).repeat(ends - firsts)
        entries = events[np.concatenate([np.arange(*span) for span in zip(firsts, ends, strict=True)])]
        is_other = log.items[entries] != log.items[requests[request_of_entry]]
        answers = _answers(training, request_of_entry[is_other], entries[is_other])
        shown = training.item_index[log.items[requests]]
        return Fold(train, ItemRequests(train.histories.one_for_each_item(), shown, train.allowed), answers)


PREDICTIONS: dict[Predict, Prediction] = {
    "window": Prediction(),
    "next": NextPrediction(),
    "together": TogetherPrediction(),
}


def _answers(training: TrainingSet, requests: NDArray[np.integer], events: Events) -> Answers:
    """Groups events into answers. `requests` labels each event's request, and the labels give the order."""
    log = training.log
    order = np.lexsort((log.items[events], requests))
    requests, events = requests[order], events[order]
    firsts = np.flatnonzero(run_starts(requests, log.items[events]))
    # An item that was chosen twice has the higher gain.
    gains = np.maximum.reduceat(log.gains[events], firsts) if len(log.gains) else None
    requests, events = requests[firsts], events[firsts]
    starts = np.flatnonzero(run_starts(requests))
    bounds = np.append(starts, len(events)).astype(np.int32)
    return Answers(bounds, training.item_index[log.items[events]], log.users[events[starts]], gains)


def _of_users(log: Log, events: Events) -> Mask:
    """Marks all events of the users who have one of these."""
    return log.events_of_users(marked(log.users[events], len(log.user_ids)))


def _user_steps(log: Log, events: Events | slice) -> NDArray[np.int64]:
    """Packs each event's user and step into one label. The labels sort by user, and then by time."""
    return (log.users[events].astype(np.int64) << 32) + log.steps[events]


def _arrivals(log: Log, hidden: Mask) -> Indices:
    """The step at which each event becomes known, which is -1 for the training events."""
    return np.where(hidden, log.steps, np.int32(-1))


def _reclicks(log: Log, hidden: Mask) -> Mask:
    """Marks the events whose item the user also had at their moment just before."""
    labels = _user_steps(log, slice(None))
    if log.options.split.test:  # A given file comes after the events, whatever its times are.
        labels = labels + (hidden.astype(np.int64) << 31)  # Every step is below 2³¹.
    # A user's moments get consecutive ranks, so the same pair at the moment before has a key that is 1 less.
    ranks = np.unique(labels, return_inverse=True)[1]
    keys = (log.pairs.astype(np.int64) << 32) + ranks
    return np.isin(keys - 1, keys)
