"""Finds the times in a log that can't be when their events happened, and moves those events to its past.

Windows and half-lives count back from the log's end, so one wrong time can outweigh all the right ones.
An event with a false time still says that its user had its item, so it is kept, as the oldest history.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from factors.data import Floats, Indices, Mask
from factors.durations import SECONDS
from factors.events.moments import as_date
from factors.runs import run_starts
from factors.tables.times import Times

Counts = NDArray[np.int64]

HOUR, DAY = SECONDS["h"], SECONDS["d"]
LEAST_VISITS = 30  # fewer show no pace that a time could stray from
MOST_PRECEDENTS = 5  # what happens more often than this is the log's habit, such as a nightly batch

THINNER = 20  # strays come at less than a twentieth of the log's pace
MOST_LATE_STRAYS = 0.05  # of the visits
SHORTEST_LEAD = 6 * HOUR  # a time that is less far ahead can't outweigh the others
LONGEST_WEEKEND = 4 * DAY

BURST_WIDTHS = (1, 60, 600, HOUR, DAY)  # in seconds
DENSER = 10  # a burst has ten times the rows of the log's busy stretches
LEAST_BURST_ROWS = 20


@dataclass(frozen=True)
class RedatedTimes:
    """The rows' times, with the false ones moved to before all others, in the order that they had."""

    times: Times
    moved: Mask  # for each row
    notes: list[str]  # which times were false, for the summary

    @classmethod
    def as_written(cls, times: Times) -> "RedatedTimes":
        return cls(times, np.zeros(len(times.values), bool), [])


def redate_false_times(times: Times, users: Indices, items: Indices | None, section: str) -> RedatedTimes:
    """`times`, `users` and `items` have an entry for each row. Times that are only an order are all kept."""
    distinct, steps = times.ranked
    if not (ticks := distinct.ticks):
        return RedatedTimes.as_written(times)
    seconds, rows = distinct.values / ticks, np.bincount(steps)
    visits = _count_visits(seconds, steps, users)
    bursts = _BurstFinder(seconds, rows, steps, users, items).find()

    is_false = np.zeros(len(seconds), bool)
    for burst in bursts:
        is_false[burst] = True
    others = np.flatnonzero(~is_false)
    outside_bursts = others if bursts else slice(None)  # A slice saves copying.
    first, stop = _without_strays(seconds[outside_bursts], visits[outside_bursts])
    faults = [
        ("long before the others", others[:first]),
        *(("in a burst, as from an import or a placeholder", burst) for burst in bursts),
        ("well after the others", others[stop:]),
    ]
    is_false[others[:first]] = is_false[others[stop:]] = True
    if not is_false.any():
        return RedatedTimes.as_written(times)

    named = [
        f"{rows[found].sum():,} {why} ({_period_in_words(seconds[found])})"
        for why, found in faults
        if len(found)
    ]
    note = (
        f"Rows whose times seem false: {'; '.join(named)}. They count as older than all others, so they are "
        f"no trend and in no window. {section}.trust_times = true takes them as written."
    )
    redated = _moved_to_the_past(distinct.values, is_false, ticks)
    return RedatedTimes(replace(times, values=redated[steps]), is_false[steps], [note])


def _moved_to_the_past(distinct: NDArray[Any], is_false: Mask, ticks: int) -> NDArray[Any]:
    """Puts the false times a tick apart, and as far before the log as it is long, but at most a year."""
    first, last = distinct[~is_false][[0, -1]].tolist()
    latest = first - min(last - first, 365 * DAY * ticks)
    redated = distinct.copy()
    redated[is_false] = latest - np.arange(is_false.sum(), 0, -1)
    return redated


def _period_in_words(seconds: Floats) -> str:
    first, last = as_date(seconds[0]), as_date(seconds[-1])
    return first if first == last else f"{first} to {last}"


def _count_visits(seconds: Floats, steps: Indices, users: Indices) -> Counts:
    """How many visits start at each step. A visit ends at another user's event, or at a pause of an hour."""
    keys = steps.astype(np.int64)
    keys <<= 32
    keys |= users
    keys.sort()
    users, steps = keys.astype(np.int32), (keys >> 32).astype(np.int32)
    starts_visit = run_starts(users)
    after_pauses = np.flatnonzero(np.diff(seconds) > HOUR).astype(np.int32) + np.int32(1)
    starts_visit[steps.searchsorted(after_pauses)] = True
    return np.bincount(steps[starts_visit], minlength=len(seconds))


def _busy_count(counts: Counts) -> int:
    """What a busy stretch usually holds: the highest of the counts, after the few that may be faults."""
    if not (n_stretches := int(np.count_nonzero(counts))):
        return 0
    n_at_least = np.bincount(counts)[::-1].cumsum()  # for each count, from the highest down
    return len(n_at_least) - 1 - int(n_at_least.searchsorted(min(MOST_PRECEDENTS, n_stretches // 2), "right"))


# Strays


def _without_strays(seconds: Floats, visits: Counts) -> tuple[int, int]:
    """Returns the start and stop of the slice of `seconds` that has no strays. They are distinct and rise."""
    most_at_once = _busy_count(visits)
    # A placeholder is one time, however many rows have it.
    starts = seconds.repeat(np.minimum(visits, most_at_once))
    if len(starts) < LEAST_VISITS:
        return 0, len(seconds)
    late = _count_before_late_strays(starts, most_at_once)
    early = _count_early_strays(starts[:late])
    first, stop = seconds.searchsorted(np.append(starts, np.inf)[[early, late]]).tolist()
    return (first if early else 0), stop


def _lead_over_thin_pace(starts: Floats) -> Floats:
    """By how many visits the log is ahead of one that has a twentieth of the pace of its later half.

    The lead grows while the log is alive and falls among strays, so it peaks at the log's true end.
    """
    later = starts[len(starts) // 2 :]
    tenths = np.diff(later[np.linspace(0, len(later) - 1, 11).astype(int)])
    tenths = tenths[tenths > 0]  # where times are whole days, some take no time
    # The median passes over holes, and over the strays themselves.
    pace = len(later) / (len(tenths) * np.median(tenths)) / THINNER if len(tenths) else 0.0
    lead: Floats = starts - starts[len(starts) // 2]
    lead *= -pace
    lead += np.arange(len(starts), dtype=np.int32)
    return lead


def _count_before_late_strays(starts: Floats, most_at_once: int) -> int:
    """Counts the visits up to the log's true end. `starts` has the time of each visit, ascending."""
    recent = len(starts)
    while recent >= LEAST_VISITS:
        lead = _lead_over_thin_pace(starts[-recent:])
        count = len(starts) - recent + _last_alive(lead, max(THINNER, 2 * most_at_once)) + 1
        if count == len(starts) or _ends_abruptly(starts[:count], starts[count:]):
            return count
        recent //= 10  # The log fades out slowly, so judge its very end by the pace that is left.
    return len(starts)


def _last_alive(lead: Floats, revival: int) -> int:
    """The peak of the lead. If the log gains `revival` visits after it, it only had a hole, and goes on."""
    peak = int(lead.argmax())
    while True:
        later = lead[peak:]
        # Strays may cluster too, but a log that goes on has much of what follows in one stretch.
        revived = later - np.minimum.accumulate(later) >= max(revival, len(later) / 4)
        if not revived.any():
            return peak
        peak += int(revived.argmax())
        peak += int(lead[peak:].argmax())


def _ends_abruptly(body: Floats, tail: Floats) -> bool:
    """Whether the tail is a few visits after a sudden drop, of a kind that the log doesn't usually have."""
    end, lead = body[-1], tail[-1] - body[-1]
    if lead < SHORTEST_LEAD or len(tail) > MOST_LATE_STRAYS * len(body):
        return False
    # Compare equally long stretches on both sides of the end: a tenth of the log, or up to the first stray.
    span = end - body[len(body) // 20]
    reach = min(lead, max(span / 10, tail[0] - end))
    before, after = len(body) - body.searchsorted(end - reach), np.sum(tail - end <= reach)
    if before < THINNER * after:
        return False
    # Nights and weekends are as quiet as that, again and again.
    recent = body[max(body.searchsorted(end - 30 * lead), len(body) // 20) :]
    since, until = recent[: -len(tail)], recent[len(tail) :]
    quiet_from = since[until - since >= 0.75 * lead]
    precedents = np.count_nonzero(np.diff(quiet_from, prepend=-np.inf) >= 0.75 * lead)
    return bool(precedents < (2 if lead <= LONGEST_WEEKEND else MOST_PRECEDENTS))


def _count_early_strays(starts: Floats) -> int:
    """Many logs start slowly, so early times are strays only if they stretch the log by much."""
    thin = int(_lead_over_thin_pace(-starts[::-1])[::-1].argmax())
    if thin >= len(starts) / 2:
        return 0
    span = starts[-1] - starts[thin]
    long_pauses = np.flatnonzero(np.diff(starts[: thin + 1]) > max(span / 4, DAY))
    count = int(long_pauses.max(initial=-1)) + 1
    return thin if starts[thin] - starts[count] > max(3 * span, DAY) else count


# Bursts


@dataclass(frozen=True)
class _BurstFinder:
    """Looks for short stretches in which many users have far more rows than the log ever has otherwise."""

    seconds: Floats  # of each step: distinct and ascending
    rows: Counts  # at each step
    steps: Indices  # of each row, as are the next two
    users: Indices
    items: Indices | None

    def find(self) -> list[NDArray[np.intp]]:
        """The steps of each burst, earliest first."""
        rows, bursts = self.rows.copy(), []
        # Where times are whole days, a second holds a day's rows, so only days can be compared.
        whole_days = 4 * _busy_count(rows) > _busy_count(self._binned(rows, DAY)[1])
        for width in BURST_WIDTHS[-1:] if whole_days else BURST_WIDTHS:
            firsts, counts = self._binned(rows, width)
            busy = _busy_count(counts)
            # A burst may lie across two bins.
            for first in firsts[counts >= max(DENSER * busy, LEAST_BURST_ROWS) / 2]:
                burst = self._densest_around(first, rows, width, busy)
                widths = max((self.seconds[burst[-1]] - self.seconds[burst[0]]) / width, 1)
                is_dense = rows[burst].sum() >= max(DENSER * busy * widths, LEAST_BURST_ROWS)
                if is_dense and self._is_history(burst, width):
                    bursts.append(burst[rows[burst] > 0])
                    rows[burst] = 0
        return sorted(bursts, key=lambda burst: burst[0])

    def _binned(self, rows: Counts, width: int) -> tuple[NDArray[np.intp], Counts]:
        """The first step and the number of rows of each bin that is `width` seconds wide."""
        bins = self.seconds / width
        firsts = np.flatnonzero(run_starts(np.floor(bins, out=bins)))
        return firsts, np.add.reduceat(rows, firsts)

    def _densest_around(self, step: int, rows: Counts, width: int, busy: int) -> NDArray[np.intp]:
        """The run of nearby steps that has the most rows above three times the busy pace."""
        reach = (MOST_PRECEDENTS + 1) * width
        near = np.arange(*self.seconds.searchsorted(self.seconds[step] + np.array([-reach, reach])))
        if not len(near):  # a time so large that adding seconds doesn't change it
            return np.array([step])
        surplus = rows[near].cumsum() - 3 * busy * (self.seconds[near] - self.seconds[step]) / width
        before = surplus - rows[near]
        last = int((surplus - np.minimum.accumulate(before)).argmax())
        return near[before[: last + 1].argmin() : last + 1]

    def _is_history(self, burst: NDArray[np.intp], width: int) -> bool:
        """Tells an import from a large basket, a crawler, and a crowd that really came."""
        inside = (self.steps >= burst[0]) & (self.steps <= burst[-1])
        if _share_of_top_three(self.users[inside]) > 0.5:
            return False
        if width > 1 and self.items is not None and _share_of_top_three(self.items[inside]) > 0.8:
            return False
        if width < DAY:
            return True
        # A sale lasts a day too, but it brings more users, where an import brings more rows for each.
        days = run_starts(np.floor(self.seconds / DAY)).cumsum()[self.steps]
        return self._rows_a_day(days, inside) >= 5 * self._rows_a_day(days, ~inside)

    def _rows_a_day(self, days: Counts, among: Mask) -> float:
        """The mean number of rows that a user has on a day on which they have any."""
        user_days = np.sort(days[among] << 32 | self.users[among])
        return len(user_days) / max(int(run_starts(user_days).sum()), 1)


def _share_of_top_three(codes: Indices) -> float:
    """The share of the rows that the three most frequent users, or items, have."""
    return float(np.sort(np.bincount(codes))[-3:].sum() / len(codes))
