"""Cuts a log, turns its later events into requests, and scores lists. None of it is the product's code.

Events are a frame with the columns user, item and time, in time order. Times are seconds since 1970.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

Scores = NDArray[np.float64]  # one for each request


class Request(NamedTuple):
    user: str  # whose request it is; one user's requests are not independent
    history: list[tuple[str, int]]  # the items and times that the model wasn't fitted on, oldest first
    answers: frozenset[str]


def read_events(data: Path, name: str) -> pd.DataFrame:
    """A data set's users, items and times. Every row is a hit, whatever its rating."""
    ids = {"user": str, "item": str}
    if name == "movietweetings":
        columns = ["user", "item", "rating", "time"]
        events = pd.read_csv(data / name / "ratings.dat", sep="::", names=columns, dtype=ids, engine="python")
    elif name == "online-retail":
        rows = pd.read_csv(data / name / "online_retail.csv.gz", dtype={"CustomerID": str, "StockCode": str})
        rows = rows[rows.CustomerID.notna() & (rows.Quantity > 0)]
        seconds = (pd.to_datetime(rows.InvoiceDate) - pd.Timestamp(0)) // pd.Timedelta("1s")
        events = pd.DataFrame({"user": rows.CustomerID, "item": rows.StockCode, "time": seconds})
    else:
        events = pd.read_csv(data / name / "events.csv.gz", dtype=ids)
    return events[["user", "item", "time"]].sort_values("time", kind="stable", ignore_index=True)


def time_at(events: pd.DataFrame, share: float) -> int:
    """The time before which about that share of the events lie."""
    return int(events.time.iloc[int(share * len(events))])


def window_requests(events: pd.DataFrame, start: int, end: int, *, repeats: bool) -> list[Request]:
    """A request for each user who is known at `start`, with all that they choose until `end`."""
    chosen = events[(start <= events.time) & (events.time < end)]
    earlier = events[(events.time < start) & events.user.isin(chosen.user)]
    had = earlier.groupby("user").item.agg(set).to_dict()
    requests = []
    for user, items in chosen[chosen.user.isin(had)].groupby("user").item:
        if answers := frozenset(items) if repeats else frozenset(items) - had[user]:
            requests.append(Request(str(user), [], answers))
    return requests


def next_requests(events: pd.DataFrame, start: int, end: int, *, repeats: bool) -> list[Request]:
    """A request for each moment from `start` until `end` at which a user acts who has acted before.

    Without `repeats`, an item that the user had before is no answer. Items that first appear after `start`
    are answers, though no model can list them.
    """
    had = events[events.time < start].groupby("user").item.agg(set).to_dict()
    requests = []
    for user, own in events[(start <= events.time) & (events.time < end)].groupby("user"):
        seen, history = had.get(user, set()), list(zip(own.item, own.time.tolist(), strict=True))
        n_earlier = 0
        for _, moment in groupby(history, key=itemgetter(1)):
            items = [item for item, _ in moment]
            answers = frozenset(items) if repeats else frozenset(items) - seen
            if seen and answers:
                requests.append(Request(str(user), history[:n_earlier], answers))
            seen.update(items)
            n_earlier += len(items)
    return requests


def together_requests(events: pd.DataFrame, start: int, end: int) -> list[Request]:
    """A request for each item of each order that begins from `start` until `end`, if it has other items."""
    begins = events.groupby("user").time.transform("min")
    requests = []
    for order, own in events[(start <= begins) & (begins < end)].groupby("user"):
        items, time = frozenset(own.item), int(own.time.min())
        if len(items) > 1:
            requests += [Request(str(order), [(item, time)], items - {item}) for item in sorted(items)]
    return requests


def sampled(requests: list[Request], count: int | None) -> list[Request]:
    """At most `count` of the requests, drawn with a fixed seed, or else all of them."""
    if count is None or count >= len(requests):
        return requests
    return [
        requests[n] for n in np.sort(np.random.default_rng(0).choice(len(requests), count, replace=False))
    ]


def ndcg(listed: Sequence[str], answers: Collection[str], k: int) -> float:
    discounts = [1 / math.log2(rank + 2) for rank in range(k)]
    gained = sum(discount for discount, item in zip(discounts, listed, strict=False) if item in answers)
    return gained / sum(discounts[: len(answers)])


def reciprocal_rank(listed: Sequence[str], answers: Collection[str], k: int) -> float:
    return next((1 / rank for rank, item in enumerate(listed[:k], 1) if item in answers), 0.0)


def ndcg_scores(lists: Iterable[Sequence[str]], requests: Sequence[Request], k: int) -> Scores:
    return np.array([ndcg(one, request.answers, k) for one, request in zip(lists, requests, strict=True)])


def clustered_interval(values: Scores, clusters: Sequence[object]) -> tuple[float, float]:
    """The 95% interval of the values' mean, where only values of different clusters are independent."""
    residuals = pd.Series(values - values.mean()).groupby(list(clusters)).sum()
    count = len(residuals)
    error = math.sqrt((residuals**2).sum() * count / (count - 1)) / len(values)
    margin = float(stats.t.ppf(0.975, count - 1)) * error
    return float(values.mean()) - margin, float(values.mean()) + margin


def lead(ours: Scores, theirs: Scores, requests: Sequence[Request]) -> str:
    """The interval of the difference, paired by request and clustered by user."""
    low, high = clustered_interval(ours - theirs, [request.user for request in requests])
    return f"{low:+.4f} to {high:+.4f}"
