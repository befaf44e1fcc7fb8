"""No factor is fitted on an outlier, but it is served from its own history like any other user."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from factors.data import Training
from factors.events.log import Log
from factors.events.training import outliers_among
from factors.tables.coding import positions


def outlier_ids(log: Log) -> list[str]:
    """Those whom `whole_log` leaves out."""
    return [log.user_ids[n] for n in np.flatnonzero(outliers_among(log, np.ones(len(log.users), bool)))]


def with_outliers(train: Training, log: Log, outliers: Iterable[str]) -> Training:
    """Gives those that `train` lists their events with the items that it knows."""
    if not (outliers := list(outliers)):
        return train
    user_index = np.full(len(log.user_ids), -1)
    user_index[positions(outliers, log.user_ids)] = positions(outliers, train.user_ids)
    users, items = user_index[log.users], positions(log.item_ids, train.item_ids)[log.items]
    events, old = np.flatnonzero((users >= 0) & (items >= 0)), train.histories
    places, n_steps = old.starts[users[events]], int(log.steps[events].max(initial=0)) + 1
    histories = replace(
        old,
        starts=(old.starts + users[events].searchsorted(np.arange(len(old.starts)))).astype(np.int32),
        items=np.insert(old.items, places, items[events]),
        steps=None if old.steps is None else np.insert(old.steps, places, log.steps[events]),
        # Events after the last one that was fitted on count as of that moment.
        elapsed=None if old.elapsed is None else np.pad(old.elapsed, (0, max(n_steps - len(old.elapsed), 0))),
        values={sql: np.insert(own, places, log.values[sql][events]) for sql, own in old.values.items()},
    )
    return replace(train, histories=histories)
