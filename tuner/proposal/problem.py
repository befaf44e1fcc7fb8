"""Chooses what to predict in a log, and a split that leaves enough users to measure it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from factors.data import Mask
from factors.durations import seconds_in
from factors.errors import InputError
from factors.events.cuts import choose_method
from factors.events.log import Log
from factors.events.options import Predict, SplitOptions
from factors.events.splitting import SelectedEvents, select_events
from factors.runs import first_of_run, run_starts
from tuner.proposal.feedback import Feedback
from tuner.proposal.predictions import suitable_predictions, why_chosen
from tuner.proposal.sections import Section
from tuner.proposal.windows import plan_windows

ENOUGH_USERS = 200  # with fewer, a split that asks less of each user is tried
MANY_REPEATS = 0.1  # of the events to predict
LARGE_LOG = 2_000_000  # events
LARGE_USERS = {"tune_users": 3_000, "test_users": 10_000}
REPLAYED_REQUESTS = 15_000  # One answer a request says little, and with one fit more requests cost little.


@dataclass(frozen=True)
class Problem:
    """What the study predicts and how it is split. The factors are chosen from this alone."""

    log: Log  # with the chosen split among its options
    selected: SelectedEvents
    feedback: Feedback
    repeats: float  # the share of the events to predict whose user had that item before
    why_not_forward: str | None
    why_these_windows: str = ""
    why_this_prediction: str = ""

    @property
    def split(self) -> SplitOptions:
        return self.log.options.split

    @property
    def is_large(self) -> bool:
        return len(self.log.users) >= LARGE_LOG

    @property
    def has_sequences(self) -> bool:
        """Whether users' events follow one another, which they don't if each user has just one time."""
        return self.split.kind != "random" and self.log.has_sequences

    @property
    def span(self) -> float:
        """The seconds for which the log has events, or 0 if the times are not dates."""
        return self.log.span

    @property
    def window(self) -> float:
        """About how many seconds a list of recommendations is used before the model is refitted."""
        windows = self.selected.summary.windows
        return seconds_in(windows["window"]) if windows else self.span / 10

    @property
    def pace(self) -> float:
        """The seconds over which tastes may change. A busy log has short windows even if tastes are slow."""
        return max(self.window, self.span / 30)

    def can_train_on(self, condition: str) -> bool:
        """Whether any event that the factors are fitted on for tuning meets the condition."""
        return bool((self.log.values[condition] & self.selected.tune[0].train).any())

    def sentences(self) -> list[str]:
        """Explains the problem, and names the line of the study that changes each part of it."""
        split, lines = self.split, [self.why_this_prediction, *self.feedback.reasons]
        if split.targets:
            lines.append(
                f"So the study predicts only events with {split.targets}. "
                "To count every event as a hit, delete the line targets in [split]."
            )
        elif self.feedback.reasons:
            lines.append("But too few users have such an event, so every event counts as a hit.")
        share = f"{self.repeats:.0%} of the events to predict repeat an item that the user had before"
        if split.predict == "together":
            lines.append("An item is never on its own shelf.")
        elif split.exclude_seen is False:
            lines.append(
                f"{share}, so the study predicts repeats as well as new items. "
                "For new items only, set exclude_seen = true in [split]."
            )
        elif split.exclude_seen is True:
            lines.append(
                (f"Only {share}, so the" if self.repeats >= 0.01 else "The")
                + " study predicts items that are new to the user. "
                "To predict repeats too, set exclude_seen = false in [split], best with a history factor."
            )
        else:
            lines.append(
                "An item may be recommended until the user has such an event with it. "
                "For items that the user never touched, set exclude_seen = true in [split]."
            )
        if self.why_these_windows:
            lines.append(f"{self.why_these_windows} If you refit at another pace, give it with --window.")
        if self.why_not_forward:
            lines.append(f'The split is not "forward", because {self.why_not_forward}.')
        return lines

    def section(self) -> Section:
        """Writes the study's [split] table."""
        split, section = self.split, Section("split")
        section.set(
            "predict",
            split.predict,
            "window: a list that is kept; next: a live page; together: a product page",
        )
        others = "last, random" if split.predict == "window" else "users"
        section.set("kind", split.kind, f"forward, {others}, time (with at) or given (with test)")
        if split.window:
            section.set("window", split.window, "how long a model is used before it is refitted")
            section.set("tune_windows", split.tune_windows, "factors are fitted afresh for each window")
            section.set("test_windows", split.test_windows)
        elif split.predict == "window":
            section.set("n", split.n, "items held out for each evaluated user")
            section.set("min_items", split.min_items, "distinct items that a user needs to be evaluated")
        if split.targets:
            section.set("targets", split.targets, "the events that are hits; without this line, all are")
        if split.predict != "together":
            section.set("exclude_seen", split.exclude_seen, "true: new items only; false: repeats too")
        if split.predict == "next" and split.exclude_seen is not True:
            section.offer("exclude_current", True, "leave out re-clicks of the item that the user is on")
        for key in LARGE_USERS:
            if count := getattr(split, key):
                section.set(key, count, "more are slower, and more exact")
        return section


def find_problem(
    log: Log, feedback: Feedback, predict: Predict | None = None, window: str | None = None
) -> Problem:
    """Chooses the problem for a log that was read with the feedback's targets and expressions."""
    tried = [(predict, why_chosen(predict))] if predict else suitable_predictions(log)
    for prediction, why in tried:
        if problem := _choose_targets(log, feedback, prediction, window, strict=predict is not None):
            problem = replace(problem, why_this_prediction=why)
            break
    else:
        events = log.options.events
        raise InputError(
            f'{events.label}: fewer than two users ("{events.user}") have two or more items '
            f'("{events.item}"), so there is nothing to evaluate. '
            "Use a longer log, or check events.user and events.item."
        )
    summary = problem.selected.summary
    fewer = {key: most for key, most in LARGE_USERS.items() if getattr(summary, key) > most}
    counts = fewer if problem.is_large else {}
    if problem.split.kind == "users" and summary.test_users > REPLAYED_REQUESTS and not problem.is_large:
        counts = {"tune_users": REPLAYED_REQUESTS}
    if counts:
        log = _with_split(problem.log, problem.split.model_dump(exclude_unset=True) | counts)
        return replace(problem, log=log, selected=select_events(log))
    return problem


def _choose_targets(
    log: Log, feedback: Feedback, predict: Predict, window: str | None, *, strict: bool
) -> Problem | None:
    """Predicts the feedback's targets if enough users have any, and otherwise every event.

    If the log has no such requests at all, `strict` raises the error that says why.
    """
    try:
        problem = _choose_split(log, feedback, predict, window, feedback.targets)
        if problem is None and feedback.targets:
            problem = _choose_split(
                replace(log, targets=np.ones_like(log.targets)), feedback, predict, window, None
            )
    except InputError:
        if strict or predict == "window":
            raise
        return None
    return problem


def _choose_split(
    log: Log, feedback: Feedback, predict: Predict, window: str | None, targets: str | None
) -> Problem | None:
    """Chooses the first kind of split that works for these targets, or returns None if none does."""
    goal = feedback.goal if targets else None
    repeats = _share_of_repeats(log, log.values[goal] if goal else np.ones_like(log.targets))
    excluding = goal if goal and feedback.kinds else True
    exclude_seen = predict == "together" or (False if repeats >= MANY_REPEATS else excluding)
    keys = {"predict": predict, "targets": targets, "exclude_seen": exclude_seen}
    method = choose_method(_with_split(log, keys | ({"window": window} if window else {})))
    if method.windows:  # Here the numbers of requests are upper limits, so they can be set at once.
        plan = plan_windows(_with_split(log, keys), window)
        limits = LARGE_USERS if len(log.users) >= LARGE_LOG else {}
        tried = _with_split(log, keys | {"kind": "forward", **plan.keys, **limits})
        try:
            return Problem(tried, select_events(tried), feedback, repeats, None, plan.reason)
        except InputError:
            if window and not targets:
                raise
            if window:
                return None
    tiers: list[list[dict[str, Any]]] = []
    if predict == "window":
        for kind in ("last", "random") if log.times else ("random",):
            tiers.append([{"kind": kind, "n": 2, "min_items": 5}, {"kind": kind, "n": 1, "min_items": 2}])
    else:
        tiers.append([{"kind": "users"}])
    # Within a kind, the usual split is taken if it leaves enough users, or else the one that leaves most.
    for tier in tiers:
        usable = []
        for split in tier:
            with suppress(InputError):
                tried = _with_split(log, keys | split)
                usable.append(Problem(tried, select_events(tried), feedback, repeats, method.reason))
                if _evaluated_users(usable[-1]) >= ENOUGH_USERS:
                    break
        if usable:
            return max(usable, key=_evaluated_users)
    return None


def _evaluated_users(problem: Problem) -> int:
    return problem.selected.summary.tune_users + problem.selected.summary.test_users


def _with_split(log: Log, keys: dict[str, Any]) -> Log:
    return replace(log, options=log.options.model_copy(update={"split": SplitOptions.model_validate(keys)}))


def _share_of_repeats(log: Log, of_same_kind: Mask) -> float:
    """The share of the targets after a user's first visit whose item the user had at an earlier time.

    `of_same_kind`, of shape (events,), marks the events that count as having had an item.
    """
    counted = log.targets & (log.steps > log.first_steps[log.users])
    if log.seconds is not None:  # repeats grow with the histories, and it is the end that is predicted
        counted &= log.steps >= np.median(log.steps)
    steps = log.steps[of_same_kind]
    repeated = steps > first_of_run(steps, run_starts(log.pairs[of_same_kind]))
    return int(np.sum(repeated & counted[of_same_kind])) / max(int(counted.sum()), 1)
