"""Chooses the factors that suit a problem, and the values of their options that the search tries."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np

from factors.data import Side
from factors.durations import SECONDS
from tuner.proposal.attributes import WORDS, AttributeTable
from tuner.proposal.problem import Problem
from tuner.proposal.sections import Section

FLOOR, DECAY, DAMPING = 0.1, 0.6, 0.5
HOUR, QUARTER_HOUR, EIGHTH_HOUR = SECONDS["h"], SECONDS["h"] / 4, SECONDS["h"] / 8
SCALES = ["max", "reciprocal-rank"]  # Some factors say most by their scores, and others by their first ranks.
MOST_KINDS, MOST_GROUPINGS = 3, 2  # that get a factor each
MANY_WINDOWS = 5  # With fewer tuning windows, a factor of item trends would learn their passing hits.
MOST_DENSE_ITEMS = 50_000  # A factor that scores every item takes 4 bytes for each item and request.
HUGE_CATALOGUE = 200_000  # With more items, no factor may score them all for each request.
ITEMS_PER_VALUE = 2000
ITEMS_A_DIMENSION = 100  # of the spectral factor
EASE_ITEMS = 4000  # Fitting takes time in proportion to the cube of this.
CHEAP_ITEMS, CHEAP_EVENTS = 2000, 300_000  # Up to these sizes a fit is so quick that a range is searched.


def propose_factors(problem: Problem, tables: Mapping[Side, AttributeTable]) -> list[Section]:
    """Returns a table of the study for each factor. Each family of factors has a function below."""
    collaborative = {"window": _neighbour_factors, "next": _next_factors, "together": _together_factors}
    sections = [*_popularity_factors(problem), *_history_factors(problem)]
    sections += collaborative[problem.split.predict](problem)
    if problem.split.predict != "together":
        sections += _life_cycle_factors(problem)
    if problem.split.predict == "window" and not problem.window:
        sections += _model_factors(problem)
    if "item" in tables:
        sections += _attribute_factors(problem, tables["item"])
    # A product page's request has no user.
    if "user" in tables and problem.split.predict != "together" and not _has_huge_catalogue(problem):
        for name in islice(tables["user"].usable, MOST_GROUPINGS):
            section = _factor(f"popular-by-{name}", "popularity", "What users of the same group choose.")
            sections.append(section.update(by=name, half_life=_half_lives(problem.pace)))
    taken: set[str] = set()
    for section in sections:
        while section.name in taken:
            section.name += "_"
        taken.add(section.name)
        section.set("floor", FLOOR, "what an item keeps if it has no score" if section is sections[0] else "")
    return sections


def _popularity_factors(problem: Problem) -> Iterator[Section]:
    """Yields the factors that give every user the same scores."""
    yield _factor("popular", "popularity", "A baseline: what most users have.")
    if window := problem.window:
        lengths = window / 7, window / 3, window, problem.pace, SECONDS["w"]
        half_lives = _half_lives(*lengths, least=EIGHTH_HOUR)
        if problem.split.predict == "next":  # A live page shows what is hot now, which for news is minutes.
            half_lives = _half_lives(window / 48, window / 7, window, problem.pace, least=QUARTER_HOUR)
        section = _factor("trending", "popularity", "A baseline: what is popular lately.")
        yield section.set("half_life", half_lives, "a list is searched; one value is fixed")
    elif problem.split.predict != "window" and problem.log.times is not None:
        section = _factor("trending", "popularity", "A baseline: what is popular lately.")
        yield section.set("half_life", ["1%", "5%", "20%"], "shares of the log, since it has no dates")
    elif problem.split.exclude_seen is False and problem.split.predict == "window":
        yield _factor("latest", "popularity", "What users chose last.").update(decay=[0, DECAY])
    if (targets := problem.split.targets) and problem.can_train_on(targets):
        section = _factor("popular-hits", "popularity", "Popularity among the events that are hits.")
        yield section.update(where=targets, half_life=_half_lives(problem.pace / 3))


def _history_factors(problem: Problem) -> Iterator[Section]:
    """Yields the factors that score a user's own items, if those may be recommended."""
    feedback, exclude_seen = problem.feedback, problem.split.exclude_seen
    if exclude_seen is True:
        return
    pace = problem.pace
    fading = {"half_life": _half_lives(2 * pace, 12 * pace)} if pace else {"decay": [0.8, 0.95]}
    scales = ["max", "global"]
    if problem.split.predict == "next":
        fading, scales = {"decay": [0.3, 0.8]}, []
    if exclude_seen is False:
        section = _factor("history", "history", "A baseline: what this user chooses most.")
        goal = feedback.goal if feedback.goal and problem.can_train_on(feedback.goal) else None
        yield section.update(where=goal)
        section = _factor("recent-history", "history", "What this user chose lately.")
        yield section.update(**fading, event_weight=_weights(problem), scale=scales or None)
    usable = {kind: sql for kind, sql in feedback.kinds.items() if problem.can_train_on(sql)}
    for kind, sql in islice(usable.items(), MOST_KINDS):
        section = _factor(f"history-{kind}", "history", "The user's own events of one kind.")
        yield section.update(where=sql, half_life=_half_lives(problem.window / 7, pace))


def _neighbour_factors(problem: Problem) -> Iterator[Section]:
    """Yields the collaborative factors: similar users, similar items and what comes next."""
    half_lives = _half_lives(problem.pace / 3, problem.span / 2)  # the longer all but turns fading off
    users = _factor("similar-users", "user-knn", "What the users with the most similar histories have.")
    sizes = [200, 1000] if problem.is_large else [50, 200, 1000]
    if problem.window:
        yield users.update(similarity="jaccard", neighbors=sizes, half_life=half_lives)
    else:
        yield users.update(neighbors=sizes).set("damping", DAMPING, "an item that many have counts less")
    items = _factor("similar-items", "item-knn", "What goes with the user's items.")
    size = 200 if problem.window or problem.is_large else [200, "all"]
    items.update(similarity="cosine", neighbors=size, event_weight=_weights(problem), scale=SCALES)
    if not problem.window:
        items.set("damping", 1, "a user with many items counts less")
    if problem.has_sequences:
        yield items.set("decay", DECAY, "a user's older items count less")
        yield _factor("next-item", "transitions", "What follows the user's items.").update(scale=SCALES)
    else:
        yield items


def _life_cycle_factors(problem: Problem) -> Iterator[Section]:
    """Yields the factors that tell where an item is in its life, given enough windows to judge them."""
    window, pace = problem.window, problem.pace
    if len(problem.selected.tune) < MANY_WINDOWS:
        return
    rising = _factor("rising", "trend", "What is more popular lately than it used to be.")
    lately = _half_lives(window / 3, least=EIGHTH_HOUR)
    yield rising.update(half_life=lately, baseline=_half_lives(max(3 * window, pace)))
    fresh = _factor("fresh", "item-age", "What is new, or was chosen a moment ago.")
    yield fresh.update(since=["first", "last"], midpoint=_half_lives(8 * window))
    if window >= SECONDS["w"]:
        established = _factor("established", "popularity", "What is popular, but for users' first events.")
        yield established.update(skip_first=_half_lives(pace / 10), half_life=_half_lives(window, 3 * pace))


def _model_factors(problem: Problem) -> Iterator[Section]:
    """Yields the models that are slow to fit. They pay on logs without dates, which show only tastes."""
    counts = np.sort(np.bincount(problem.log.items))[::-1]
    n_items, n_events = int(np.count_nonzero(counts)), counts.sum()
    if problem.is_large or n_items > MOST_DENSE_ITEMS:
        return
    is_cheap = n_items <= CHEAP_ITEMS and n_events <= CHEAP_EVENTS
    spectral = _factor("spectral", "spectral", "The user's items, smoothed over the graph of all users.")
    dimensions = _range(4, 256) if is_cheap else min(max(n_items // ITEMS_A_DIMENSION, 32), 448)
    yield spectral.update(dimensions=dimensions, decay=DECAY if problem.has_sequences else None)
    if 2 * counts[:EASE_ITEMS].sum() > n_events:
        ease = _factor("ease", "ease", "A regression of each item on the others.")
        ease.set("l2", _range(10, 5000) if is_cheap else [100, 1000])
        yield ease.update(max_items=EASE_ITEMS if n_items > EASE_ITEMS else None)


def _next_factors(problem: Problem) -> Iterator[Section]:
    """Yields the collaborative factors for a live history, in which the last few items count most."""
    users = _factor("similar-users", "user-knn", "What users have who share the latest and the rarer items.")
    users.update(neighbors=200, damping=DAMPING).set("decay", [0.6, 0.9], "a user's older items count less")
    yield users.update(half_life=_half_lives(problem.pace / 3, problem.span / 2))
    items = _factor("similar-items", "item-knn", "What goes with the user's latest items.")
    yield items.update(neighbors=200, damping=DAMPING, decay=[0.3, 0.8], event_weight=_weights(problem))
    yield _factor("next-item", "transitions", "What follows them.").update(decay=[0.2, 0.7])
    nearby = _factor("nearby-items", "co-visitation", "What comes just before or after them.")
    yield nearby.update(window=3, decay=[0.2, 0.7])
    two_hops = _factor("two-hops", "co-visitation", "What is near those nearby items in turn.")
    yield two_hops.update(window=3, neighbors=40, hops=2)


def _together_factors(problem: Problem) -> Iterator[Section]:
    """Yields the collaborative factors for a request that is one item."""
    orders = _factor("same-orders", "user-knn", "What the orders with the item have; small ones count more.")
    yield orders.update(half_life=_half_lives(problem.pace, problem.span / 2))
    items = _factor("similar-items", "item-knn", "What goes with the item.")
    yield items.update(neighbors=200).set("damping", [0, 1], "with 1, a large order counts less")


def _attribute_factors(problem: Problem, items: AttributeTable) -> Iterator[Section]:
    """Yields one factor for each group of item attributes whose cells are split alike."""
    for separator in dict.fromkeys(items.usable.values()):
        names = [name for name, own in items.usable.items() if own == separator]
        label = "attributes" if len(names) > 1 else names[0]
        shared = "words" if separator == WORDS else "values"
        section = _factor(f"same-{label}", "affinity", f"Items that share {shared} with the user's.")
        decay = DECAY if problem.has_sequences else None
        section.update(attribute=names if len(names) > 1 else names[0], separator=separator, decay=decay)
        if _has_huge_catalogue(problem):
            section.set("items_per_value", ITEMS_PER_VALUE, "a value counts for its most popular items")
        yield section


def _has_huge_catalogue(problem: Problem) -> bool:
    return len(problem.log.item_ids) > HUGE_CATALOGUE


def _factor(name: str, kind: str, about: str) -> Section:
    """Starts a factor's table. The name may hold users' text, so it is reduced to a bare key of TOML."""
    name = re.sub(r"[^a-z0-9]+", "-", name.lower())[:60].strip("-")
    return Section(f"factors.{name}", about).set("kind", kind)


def _range(low: int, high: int) -> dict[str, int]:
    return {"low": low, "high": high, "log": True}


def _weights(problem: Problem) -> list[str] | None:
    """Offers the events' weight beside no weight at all, because weighting can hurt."""
    return ["1", problem.feedback.weight] if problem.feedback.weight else None


def _half_lives(*lengths: float, least: float = HOUR) -> list[str] | str | None:
    """Writes seconds as whole days or hours, or under an hour as multiples of `least`.

    Without dates all lengths are 0, and it returns None.
    """
    units = {seconds: least if seconds < HOUR else HOUR for seconds in sorted(lengths) if seconds}
    hours = [max(round(seconds / unit), 1) * unit / HOUR for seconds, unit in units.items()]
    found = list(dict.fromkeys(f"{n:g}h" if n < 24 else f"{min(round(n / 24), 99_999)}d" for n in hours))
    return found if len(found) > 1 else next(iter(found), None)
