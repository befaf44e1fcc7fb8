"""A range of values for a factor's option: numbers, whole numbers, lengths of time or shares of a log."""

import math
import re
from collections.abc import Mapping
from functools import cache, cached_property
from typing import Annotated, Any, Self

from pydantic import PlainValidator, StrictBool, TypeAdapter, model_validator

from factors.durations import SECONDS
from factors.options import Options

Value = int | float | str

STEPS = 1024  # A range is searched at this many even steps, which is finer than any metric can tell.
DIGITS = 3  # Values are rounded to about this many digits, so that people can read and type them.
_WITH_UNIT = re.compile(rf"([0-9]{{1,5}}(?:\.[0-9]{{1,3}})?) *([{''.join(SECONDS)}%])")


def _end_of_range(given: object) -> Value:
    if isinstance(given, str) and (found := _WITH_UNIT.fullmatch(given.strip().lower())):
        return found[1] + found[2]
    if isinstance(given, int | float) and not isinstance(given, bool) and math.isfinite(given):
        return given
    raise ValueError(f'{given!r} can\'t be an end of a range. Give a number, or a length such as "36h".')


def _unit_of(value: Value) -> str:
    return value[-1] if isinstance(value, str) else ""


class Range(Options):
    """All values from `low` to `high`. With `log`, each doubling gets the same share of the search."""

    low: Annotated[Value, PlainValidator(_end_of_range)]
    high: Annotated[Value, PlainValidator(_end_of_range)]
    log: StrictBool = False

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        units = {_unit_of(self.low), _unit_of(self.high)}
        if len(units) > 1 and not units <= SECONDS.keys():
            raise ValueError(
                f"low = {self.low!r} and high = {self.high!r} are of different kinds. Give two numbers, two "
                "lengths of time or two shares."
            )
        low, high = self.bounds
        if low > high:
            raise ValueError(
                f"the range is upside down: low = {self.low!r} is above high = {self.high!r}. Swap them."
            )
        if low == high:
            raise ValueError(f"low and high are both {self.low!r}. Widen the range, or give that one value.")
        if self.log and low <= 0:
            raise ValueError(
                f"a logarithmic range must start above 0, and low is {self.low!r}. Raise low, or remove log."
            )
        return self

    @property
    def unit(self) -> str:
        """The unit of `number`, such as "d" or "%". It is empty for plain numbers."""
        return _unit_of(self.high)

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    @property
    def bounds(self) -> tuple[float, float]:
        return self.number(self.low), self.number(self.high)

    def number(self, value: Value) -> float:
        """The value as a number in the range's `unit`."""
        if not isinstance(value, str):
            return value
        if value[-1] in SECONDS and self.unit in SECONDS:
            return float(value[:-1]) * SECONDS[value[-1]] / SECONDS[self.unit]
        return float(value[:-1])

    def at(self, place: float) -> Value:
        """The value at a place from 0, which is `low`, to 1, which is `high`."""
        return self._steps[round(place * STEPS)]

    def place_of(self, value: Value) -> float:
        """The reverse of `at`, but for rounding."""
        low, high, number = map(math.log if self.log else float, (*self.bounds, self.number(value)))
        return min(max((number - low) / (high - low), 0.0), 1.0)

    def values(self) -> list[Value]:
        """All that `at` gives, ascending."""
        return list(dict.fromkeys(self._steps))

    def as_table(self) -> dict[str, Any]:
        """As a study file has it."""
        return {"low": self.low, "high": self.high, "log": self.log}

    def __str__(self) -> str:
        return f"{self.low} to {self.high}"

    @cached_property
    def _steps(self) -> list[Value]:
        low, high = self.bounds
        steps = [self.low]
        for step in range(1, STEPS + 1):
            place = step / STEPS
            number = low ** (1 - place) * high**place if self.log else low * (1 - place) + high * place
            value = self._rounded(number)
            if step == STEPS or self.number(value) >= high:
                value = self.high
            elif self.number(value) <= self.number(steps[-1]):  # such as "1w" after "7d"
                value = steps[-1]
            steps.append(value)
        return steps

    def _rounded(self, number: float) -> Value:
        if self.is_whole:
            return round(number)
        low, high = self.bounds
        precision = min(number, high - low) if self.log else high - low
        unit = self.unit
        if unit in SECONDS:  # A length of time gets the largest unit up to the range's that it fills.
            seconds = number * SECONDS[unit]
            filled = [name for name, length in SECONDS.items() if length <= min(seconds, SECONDS[unit])]
            unit = max(filled, key=SECONDS.__getitem__, default=min(SECONDS, key=SECONDS.__getitem__))
            number, precision = (x * SECONDS[self.unit] / SECONDS[unit] for x in (number, precision))
        decimals = DIGITS - math.ceil(math.log10(precision))
        if not unit:
            return round(float(number), decimals)
        return f"{round(number, min(decimals, 3)):.8g}{unit}"  # Lengths take up to three decimals.


def read_ranges(tables: Mapping[str, Any]) -> dict[str, Range]:
    """Reads a range for each option. An error names the option, as one in any other key does."""
    return _reader().validate_python(tables)


def in_order(value: Value) -> tuple[float, str]:
    """A key that sorts an option's values by size. Words, such as "all", come last."""
    if not isinstance(value, str):
        return value, ""
    found = _WITH_UNIT.fullmatch(value)
    return float(found[1]) * SECONDS.get(found[2], 1) if found else math.inf, value


@cache
def _reader() -> TypeAdapter[dict[str, Range]]:
    return TypeAdapter(dict[str, Range])
