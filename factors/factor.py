"""The base class of every factor kind: its options, how it is fitted, and how it scores histories."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PrivateAttr, ValidationError, model_validator
from pydantic.functional_validators import ModelWrapValidatorHandler
from scipy.sparse import csr_array

from factors.data import Indices, Training
from factors.histories import Expression, Histories
from factors.options import OneOrMore, Options
from factors.ranges import Range, in_order, read_ranges

Scale = Literal["max", "rank", "reciprocal-rank", "global"]
OptionValue = int | float | str

MISSING = np.float32(-np.inf)  # the raw score of an item that a factor says nothing about


@dataclass(frozen=True)
class SharedRows:
    """Scores that many histories have in common. The n-th history's scores are `rows[row_of[n]]`."""

    rows: NDArray[np.float32]  # distinct rows × items
    row_of: Indices


@dataclass(frozen=True)
class ListScores:
    """Scores of lists of candidates. The n-th list's scores are `values[starts[n]:starts[n + 1]]`."""

    values: NDArray[np.float32]
    starts: Indices


# A block of raw scores, histories × items. An entry that a sparse block leaves out is missing, which ranks
# like 0 if no score is negative. Its indices need not be sorted, but must hold no duplicates.
Scores = NDArray[np.float32] | csr_array | SharedRows | ListScores

Fitted = dict[str, Any]  # NumPy arrays and SciPy CSR arrays, by name

# The few values that the search of a factor's ranges kept. Each entry has a value for every such option.
Shortlist = tuple[dict[str, OptionValue], ...]


class Factor(Options):
    """A way to score items. A kind implements `fit` and `score_users`; the other methods are optional.

    A *variant* is one choice of a value from each of the lists in the `searched` options. Any of them
    may be given a range instead. A kind never sees one: it is fitted and scored with values from the range.

    Attributes:
        searched: The options that change the raw scores and may list several values.
        fitted_separately: Those of `searched` whose values each need a fit of their own. `fit` and
            `score_users` see one value of each. Variants that differ only in the other options share one
            fit and one scoring pass.
        revision: Raise it whenever the code gives other scores, so that stored ones are not used again. A
            class that doesn't set its own is recognised by what it fits and answers.
        slow_to_fit: Whether one worker should fit it and store all its scores, which are taken to be dense.
        size_option: The option whose smaller value wins between equal tuning scores.
    """

    kind: str
    floor: OneOrMore[Annotated[float, Field(ge=0, lt=1)]] = (0.01,)
    scale: OneOrMore[Scale] = ("max",)
    where: Annotated[str, Field(min_length=1)] | None = None  # a SQL condition on the events that it sees

    searched: ClassVar[tuple[str, ...]] = ()
    fitted_separately: ClassVar[tuple[str, ...]] = ()
    revision: ClassVar[int]
    slow_to_fit: ClassVar[bool] = False
    size_option: ClassVar[str | None] = None
    keeps_order: ClassVar[bool] = False  # It is true for `GivenScores` alone.

    _ranges: dict[str, Range] = PrivateAttr(default_factory=dict)
    _shortlist: Shortlist = PrivateAttr(())

    @model_validator(mode="wrap")
    @classmethod
    def _read_ranges(cls, table: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """Sets the ranges aside. Each such option lists its range's ends, which the kind thus checks."""
        given = {k: v for k, v in table.items() if isinstance(v, dict)} if isinstance(table, dict) else {}
        if not given:
            return validate(table)
        ranges = read_ranges({name: given[name] for name in cls.searched if name in given})
        try:
            factor = validate(table | {name: (ends.low, ends.high) for name, ends in ranges.items()})
        except ValidationError as error:
            for name in given.keys() - ranges & set(error.errors()[0]["loc"][:1]):
                raise ValueError(
                    f"{name} takes no range. Only options that change the raw scores do"
                    + (f": {', '.join(cls.searched)}." if cls.searched else ", and this kind has none.")
                ) from None
            raise
        # The kind has given the ends their type, which says whether the values are whole numbers.
        ends = {name: getattr(factor, name) for name in ranges}
        factor._ranges = read_ranges(
            {name: {"low": e[0], "high": e[-1], "log": ranges[name].log} for name, e in ends.items()}
        )
        return factor

    @property
    def ranges(self) -> dict[str, Range]:
        """The options that were given a range."""
        return self._ranges

    @property
    def shortlist(self) -> Shortlist:
        return self._shortlist

    def fit(self, train: Training) -> Fitted:
        """Turns the training events into the named arrays that `score_users` needs."""
        raise NotImplementedError

    def score_users(self, fitted: Fitted, histories: Histories) -> Sequence[Scores]:
        """Returns a block of histories × items for each of the `variants`, in their order.

        A history may belong to a stranger, or hold events that are newer than the fit. Its scores must not
        depend on which other histories are in the block.
        """
        raise NotImplementedError

    def check(self, train: Training) -> None:
        """Raises InputError, before any heavy work, if the factor can't be fitted to this data."""

    def fit_bytes(self, train: Training) -> int | None:
        """About how much memory a slow fit takes. While that is unknown, only one is made at a time."""
        return None

    def inputs(self, train: Training) -> Sequence[object]:
        """What the scores depend on besides options and events, such as attributes. It is fingerprinted."""
        return ()

    def expressions(self) -> list[Expression]:
        """The SQL expressions whose values it needs for each event."""
        return [Expression("where", self.where, is_condition=True)] if self.where else []

    def sees_every_event(self) -> bool:
        """Whether repeats and dates change its scores, and not only each user's items and their order."""
        return True

    def needs_history(self) -> bool:
        """Whether it has no scores for a user without events."""
        return not self.is_same_for_everyone()

    def is_same_for_everyone(self) -> bool:
        """Whether all histories get one dense row. Requests then cost less than a pass over the catalogue."""
        return False

    def variants(self) -> list[dict[str, OptionValue]]:
        """Every choice of the `searched` options that are set. The last option changes fastest."""
        lists = {name: values for name in self.searched if (values := getattr(self, name))}
        return choices_from(lists, self._shortlist)

    def search_space(self) -> dict[str, tuple[OptionValue, ...]]:
        """The options that a weight set chooses a value for, floor and scale included."""
        lists = {name: getattr(self, name) or () for name in (*self.searched, "floor", "scale")}
        return lists_to_search(lists, self._shortlist)

    def with_options(self, options: Mapping[str, Any]) -> Self:
        """A copy with some options replaced."""
        current = {name: getattr(self, name) for name in self.model_fields_set}
        return self.model_validate(current | self._range_tables() | dict(options))

    def with_shortlist(self, entries: Sequence[Mapping[str, OptionValue]]) -> Self:
        """A copy with lists in place of its ranges. It has variants only for the entries, not their mixes."""
        singles = [self.with_options(entry) for entry in entries]
        rows = {tuple(getattr(single, name)[0] for name in self._ranges) for single in singles}
        ascending = sorted(rows, key=lambda row: list(map(in_order, row)))
        shortlist = tuple(dict(zip(self._ranges, row, strict=True)) for row in ascending)
        listed = self.with_options(lists_in(shortlist))
        listed._shortlist = shortlist
        return listed

    def definition(self) -> dict[str, Any]:
        """Its options as an export or a saved model holds them, defaults included."""
        options = self.model_dump(mode="json") | self._range_tables()
        return {key: value for key, value in options.items() if value not in (None, [])}

    def _range_tables(self) -> dict[str, Any]:
        return {name: of_option.as_table() for name, of_option in self._ranges.items()}


class GivenScores(Factor):
    """A factor whose scores the user supplies. Scaling keeps their exact order, however close they are."""

    missing: OneOrMore[float] = ()  # numbers that mean "no score", besides the usual masks

    keeps_order = True


def choices_from(
    lists: Mapping[str, Sequence[OptionValue]], shortlist: Shortlist
) -> list[dict[str, OptionValue]]:
    """Every choice of one value from each list. With a shortlist, it must agree with one of the entries."""
    choices = [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]
    return [c for c in choices if any(entry.items() <= c.items() for entry in shortlist or ({},))]


def ranged_together(shortlist: Shortlist) -> tuple[str, ...]:
    """The options whose values were searched as one, and so may not be mixed. One range alone gives none."""
    return tuple(shortlist[0]) if shortlist and len(shortlist[0]) > 1 else ()


def lists_in(shortlist: Shortlist) -> dict[str, tuple[OptionValue, ...]]:
    """Each option's values among the entries, ascending."""
    return {name: tuple(sorted({entry[name] for entry in shortlist}, key=in_order)) for name in shortlist[0]}


def lists_to_search(
    lists: Mapping[str, tuple[OptionValue, ...]], shortlist: Shortlist
) -> dict[str, tuple[OptionValue, ...]]:
    """The lists of several values. One from a range always counts, so that weight sets name its value."""
    from_ranges = shortlist[0] if shortlist else {}
    return {name: values for name, values in lists.items() if len(values) > 1 or name in from_ranges}
