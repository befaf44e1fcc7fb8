"""Tells from a log whether its users are orders, sessions or people who come back."""

import numpy as np

from factors.events.log import Log
from factors.events.options import Predict
from factors.runs import run_starts

ONE_TIME_USERS = 0.8  # If this share of the users with several items have just one time, they are orders.
LATE_EVENTS = 0.1  # the share of the log that stands for a window
FEW_KNOWN = 0.1  # of a window's events
SHORT_SESSION, SHORT_SESSIONS = 3, 0.25  # At least this share of sessions have at most so many events.

USES = {
    "window": "one list for each known user, kept until the next fit, as in an email",
    "next": "a user's next choice from all their events so far, as on a live page",
    "together": "what goes with one item, as on a product page",
}


def suitable_predictions(log: Log) -> list[tuple[Predict, str]]:
    """What to predict, the best first, each with the sentences that say why. The last is always "window"."""
    found: list[tuple[Predict, str]] = []
    user = log.options.events.user
    if log.times is not None and (share := _share_of_orders(log)) >= ONE_TIME_USERS:
        reason = (
            f'{share:.0%} of the "{user}" values with several items have them all at one time, as orders do.'
        )
        found.append(("together", f"{reason} {why_chosen('together')}"))
    elif (known := _share_from_known_users(log)) is not None and known < FEW_KNOWN:
        reason = (
            f'Only {known:.0%} of the latest events are from a "{user}" seen before them, as with sessions.'
        )
        found.append(("next", f"{reason} {why_chosen('next')}"))
    return [*found, ("window", why_chosen("window"))]


def why_chosen(predict: Predict) -> str:
    """Says what the study predicts, and what the other choices are for."""
    others = [f"--predict {name} is for {use}." for name, use in USES.items() if name != predict]
    return " ".join([f'The study predicts {USES[predict]} (predict = "{predict}").', *others])


def _share_of_orders(log: Log) -> float:
    """Among the users who have several items, the share whose events all have one time."""
    last_steps = np.maximum.reduceat(log.steps, np.flatnonzero(run_starts(log.users)))
    has_several = log.count_for_users(log.starts_pair) > 1
    return float(np.mean((log.first_steps == last_steps)[has_several])) if has_several.any() else 0.0


def _share_from_known_users(log: Log) -> float | None:
    """Among the latest events, the share whose user has an earlier one. None if that tells nothing."""
    if log.times is None or not log.has_sequences:
        return None
    is_late = log.steps >= np.quantile(log.steps, 1 - LATE_EVENTS)
    if is_late.all():
        return None
    # A file that is sorted by user looks the same as one session after another, but its histories are longer.
    if log.seconds is None and np.mean(np.bincount(log.users) <= SHORT_SESSION) < SHORT_SESSIONS:
        return None
    return float(np.mean(log.count_for_users(~is_late)[log.users[is_late]] > 0))
