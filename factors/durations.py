"""Lengths of time as a study file writes them, such as 36h, 14d or 2w."""

import re
from typing import Annotated

from pydantic import BeforeValidator

SECONDS = {"h": 3600, "d": 86_400, "w": 604_800}


def as_duration(text: object) -> str:
    found = re.fullmatch(r"([0-9]{1,5}(?:\.[0-9]{1,3})?) *([hdw])", str(text).strip().lower())
    if not found or not float(found[1]):
        raise ValueError(
            f'{text!r} is not a length of time. Give hours, days or weeks: "36h", "14d" or "2w".'
        )
    return found[1] + found[2]


Duration = Annotated[str, BeforeValidator(as_duration)]


def rounded_duration(seconds: float) -> str:
    """A length of time in whole hours or, from two days on, in whole days."""
    hours = max(round(seconds / SECONDS["h"]), 1)
    return f"{hours}h" if hours < 48 and hours != 24 else f"{round(hours / 24)}d"


def seconds_in(duration: str) -> float:
    return float(duration[:-1]) * SECONDS[duration[-1]]
