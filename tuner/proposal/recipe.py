"""The factors that suit a problem, with lists as long as the log's size allows."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice

from factors.data import Side
from factors.durations import SECONDS
from tuner.proposal.attributes import WORDS, Described
from tuner.proposal.problem import Problem
from tuner.proposal.sections import Section

FLOOR, DECAY = 0.1, 0.6
SCALES = ["max", "reciprocal-rank"]
MOST_KINDS, MOST_GROUPINGS = 3, 2  # that get a factor each


def propose_factors(problem: Problem, tables: Mapping[Side, Described]) -> list[Section]:
    sections = [*_of_everyone(problem), *_of_own_events(problem), *_of_neighbours(problem)]
    if "item" in tables:
        sections += _of_item_attributes(problem, tables["item"])
    if "user" in tables:
        for name in islice(tables["user"].usable, MOST_GROUPINGS):
            section = _factor(f"popular-by-{name}", "popularity", "What users of the same group choose.")
            sections.append(section.update(by=name, half_life=_half_lives(problem.pace)))
    taken: set[str] = set()
    for section in sections:
        while section.name in taken:
            section.name += "_"
        taken.add(section.name)
        section.set("floor", FLOOR, "" if taken - {section.name} else "what an item keeps if it has no score")
    return sections


def _of_everyone(problem: Problem) -> Iterator[Section]:
    yield _factor("popular", "popularity", "A baseline: what most users have.")
    # One tuning window is one moment, which would flatter a half-life that is far shorter than it.
    if window := problem.window:
        half_lives = _half_lives(window / 7, window / 3, window, problem.pace, SECONDS["w"])
        section = _factor("trending", "popularity", "A baseline: what is popular lately.")
        yield section.set("half_life", half_lives, "a list is searched; one value is fixed")
    elif problem.split.exclude_seen is False:
        yield _factor("latest", "popularity", "What users chose last.").update(decay=[0, DECAY])
    if (targets := problem.split.targets) and problem.can_train_on(targets):
        section = _factor("popular-hits", "popularity", "Popularity among the events that are hits.")
        yield section.update(where=targets, half_life=_half_lives(problem.pace / 3))


def _of_own_events(problem: Problem) -> Iterator[Section]:
    feedback, exclude_seen = problem.feedback, problem.split.exclude_seen
    if exclude_seen is True:
        return
    pace = problem.pace
    fading = {"half_life": _half_lives(2 * pace, 12 * pace)} if pace else {"decay": [0.8, 0.95]}
    if exclude_seen is False:
        section = _factor("history", "history", "A baseline: what this user chooses most.")
        goal = feedback.goal if feedback.goal and problem.can_train_on(feedback.goal) else None
        yield section.update(where=goal)
        section = _factor("recent-history", "history", "What this user chose lately.")
        yield section.update(**fading, event_weight=_weights(problem), scale=["max", "global"])
    usable = {kind: sql for kind, sql in feedback.kinds.items() if problem.can_train_on(sql)}
    for kind, sql in islice(usable.items(), MOST_KINDS):
        section = _factor(f"history-{kind}", "history", "The user's own events of one kind.")
        yield section.update(where=sql, half_life=_half_lives(problem.window / 7, pace))


def _of_neighbours(problem: Problem) -> Iterator[Section]:
    half_lives = _half_lives(problem.pace / 3, problem.span / 2)  # the longer all but turns fading off
    users = _factor("similar-users", "user-knn", "What the users with the most similar histories have.")
    sizes = [200, 1000] if problem.is_large else [50, 200, 1000]
    yield users.update(similarity="jaccard", neighbors=sizes, half_life=half_lives)
    items = _factor("similar-items", "item-knn", "What goes with the user's items.")
    items.update(similarity="cosine", neighbors=200, event_weight=_weights(problem), scale=SCALES)
    if problem.has_sequences:
        yield items.set("decay", DECAY, "a user's older items count less")
        yield _factor("next-item", "transitions", "What follows the user's items.").update(scale=SCALES)
    else:
        yield items


def _of_item_attributes(problem: Problem, items: Described) -> Iterator[Section]:
    """Attributes whose cells are split alike make one factor."""
    for separator in dict.fromkeys(items.usable.values()):
        names = [name for name, own in items.usable.items() if own == separator]
        label = "attributes" if names[1:] else names[0]
        shared = "words" if separator == WORDS else "values"
        section = _factor(f"same-{label}", "affinity", f"Items that share {shared} with the user's.")
        decay = DECAY if problem.has_sequences else None
        yield section.update(attribute=names if names[1:] else names[0], separator=separator, decay=decay)


def _factor(name: str, kind: str, about: str) -> Section:
    """The name may hold the user's text, which a bare key of TOML can't."""
    name = re.sub(r"[^a-z0-9]+", "-", name.lower())[:60].strip("-")
    return Section(f"factors.{name}", about).set("kind", kind)


def _weights(problem: Problem) -> list[str] | None:
    """Searched, because weighting can hurt."""
    return ["1", problem.feedback.weight] if problem.feedback.weight else None


def _half_lives(*lengths: float) -> list[str] | str | None:
    """From seconds to whole days or hours. Without a calendar all are 0, and there is none."""
    hours = [max(round(seconds / SECONDS["h"]), 1) for seconds in sorted(lengths) if seconds]
    found = list(dict.fromkeys(f"{n}h" if n < 24 else f"{min(round(n / 24), 99_999)}d" for n in hours))
    return found if found[1:] else next(iter(found), None)
