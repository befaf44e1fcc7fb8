"""Reads and writes the points in time that a study names, and places them among the log's times."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np

from factors.errors import InputError
from factors.tables.coding import coded
from factors.tables.options import FileForm
from factors.tables.reading import table_of
from factors.tables.times import NUMBER, Times, read_times

CALENDAR = (-62_135_596_800, 253_402_214_400)  # the years 1 to 9999, in seconds since 1970


def place_among(times: Times, written: object, time_format: str | None, key: str) -> tuple[int, float | None]:
    """The first step from a moment on, and the moment in seconds since 1970 if the times have a calendar.

    `times` are distinct and ascending. The moment must have some of them on each side.
    """
    moment = _read(str(written), time_format or (None if times.are_dates else NUMBER), key)
    times, moment = times.in_one_unit(moment) or (times, moment)
    step = int(np.searchsorted(times.values, moment.values[0]))
    if times.are_dates != moment.are_dates or not 0 < step < len(times.values):
        first, last = replace(times, values=times.values[[0, -1]]).labels()
        raise InputError(
            f"{key}: {written} does not divide the events, which run from {first} to {last}. "
            "Choose a time between those."
        )
    return step, float(moment.values[0] / moment.ticks) if moment.ticks else None


def as_date(seconds: float) -> str:
    """Writes seconds since 1970 as ISO 8601 in UTC. At midnight it is only the date."""
    moment = datetime(1970, 1, 1) + timedelta(seconds=float(np.clip(seconds, *CALENDAR)))
    return moment.isoformat(" ").removesuffix(" 00:00:00")


def window_name(start: float) -> str:
    """A window's start in a form that a file's name can hold, such as 2024-06-01 or 2024-06-01T130500."""
    return as_date(start).replace(" ", "T").replace(":", "")


def seconds_of(date: str) -> float:
    """Undoes `as_date`."""
    return datetime.fromisoformat(date).replace(tzinfo=UTC).timestamp()


def _read(text: str, time_format: str | None, key: str) -> Times:
    """Reads a time that is written like those of the events, or in any form that needs no time_format."""
    for form in (FileForm(time_format=time_format), FileForm()):
        with table_of({"at": coded([text])}, key, "events", form, str) as table:
            try:
                return read_times(table, 0, np.ones(1, dtype=bool))
            except InputError:
                continue
    raise InputError(f'{key}: "{text}" is not a clear time. Write it as 2024-06-01 or 2024-06-01 12:00:00.')
