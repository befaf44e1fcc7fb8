"""A factor together with the fingerprints under which the store keeps its raw scores."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from factors.data import Training
from factors.factor import Factor, OptionValue, Shortlist, choices_from, lists_in, lists_to_search
from factors.fingerprint import fingerprint
from factors.fitting import variant_groups
from factors.folds import Fold, Folds
from factors.kinds import LATER_KINDS, is_built_in
from factors.kinds.scores import OutsideScores
from factors.revisions import revisions_of
from tuner.spec.blend import check_factors, for_testing
from tuner.spec.space import Axis, Space, axis_values
from tuner.spec.weights import Choices


@dataclass(frozen=True)
class KeyedFactor:
    """A factor's keys in the store: one for each fold and variant.

    A *column* is one choice from every list in `options`. Columns that differ only in floor or scale have
    the same raw scores, and so the same key.
    """

    keys: tuple[tuple[str, ...], ...]  # folds × variants
    live_values: tuple[str, ...]  # for each fold, a digest of its SQL on events that only the requests have
    n_tuning_folds: int
    options: dict[str, tuple[OptionValue, ...]]  # all that can be searched, with floor and scale last
    factor: Factor | None  # None where the scores must come from the store
    typical_span: float | None = None  # from an exported file; by default, measured on the tuning requests
    shortlist: Shortlist = ()  # the factor's own; only choices that agree with an entry are columns
    is_same_for_everyone: bool = False  # whether one row serves all the requests of a fold

    @classmethod
    def of(cls, factor: Factor, folds: Folds) -> "KeyedFactor":
        keys = {n: _keys(defined_for(factor, folds, n), folds.all[n].train) for n in set(folds.fits)}
        live_values = tuple(_live_values(factor, fold) for fold in folds.all)
        by_fold, options = tuple(keys[n] for n in folds.fits), _options(factor)
        is_same = factor.is_same_for_everyone()
        return cls(by_fold, live_values, len(folds.tune), options, factor, None, factor.shortlist, is_same)

    def by_fit(self, wanted: Iterable[int]) -> list["KeyedFactor"]:
        """A narrower factor for each fit that the variants at the `wanted` positions need."""
        return [group for group, _ in self._groups(wanted)]

    @cached_property
    def fit_groups(self) -> list[tuple["KeyedFactor", list[int]]]:
        """A narrower factor for each of its fits, with the positions that its variants have in this one."""
        return self._groups(range(self.n_variants))

    def group_of(self, choices: Choices) -> tuple["KeyedFactor", int]:
        """The narrowest factor that gives the scores of these choices, and their variant's position in it."""
        variant = self.variant_of(choices)
        if self.factor is None:
            return self, variant
        return next((group, among.index(variant)) for group, among in self.fit_groups if variant in among)

    def _groups(self, wanted: Iterable[int]) -> list[tuple["KeyedFactor", list[int]]]:
        assert self.factor is not None
        groups = []
        for factor, positions in variant_groups(self.factor, wanted):
            keys = tuple(tuple(of_fold[n] for n in positions) for of_fold in self.keys)
            narrowed = replace(
                self, keys=keys, options=_options(factor), factor=factor, typical_span=None, shortlist=()
            )
            groups.append((narrowed, positions))
        return groups

    def narrowed(self, fixed: Choices, axes: Sequence[Axis] = ()) -> "KeyedFactor":
        """The factor as it would be keyed with only some of its values: the `fixed` ones, and the axes'."""
        options = self.options | {name: (value,) for name, value in fixed.items()}
        shortlist: Shortlist = ()
        for axis in axes:
            if self.shortlist and axis.options == list(self.shortlist[0]):
                shortlist = tuple(map(axis.choices, axis.values))
            options |= lists_in(shortlist) if axis.options[1:] else {axis.option: axis.values}
        if not all(set(values) <= set(self.options.get(name, ())) for name, values in options.items()):
            raise LookupError(f"{options} are not among {self.options}.")
        raw = {name: values for name, values in options.items() if name not in ("floor", "scale")}
        firsts = {name: options[name][0] for name in ("floor", "scale")}
        positions = [self.variant_of(variant | firsts) for variant in choices_from(raw, shortlist)]
        keys = tuple(tuple(of_fold[n] for n in positions) for of_fold in self.keys)
        changed = {name: values for name, values in options.items() if values != self.options[name]}
        factor = self.factor and self.factor.with_options(changed)
        return replace(self, keys=keys, options=options, factor=factor, shortlist=shortlist)

    @property
    def n_variants(self) -> int:
        return len(self.keys[0])

    @property
    def fingerprint(self) -> str:
        """Covers all that the factor's tuning scores depend on. Stored trials are found by it."""
        tuning_keys = [key for of_fold in self.keys[: self.n_tuning_folds] for key in of_fold]
        tuning_keys += filter(None, self.live_values[: self.n_tuning_folds])
        return fingerprint(tuning_keys, self.search_space, self.options["floor"], self.options["scale"])

    @cached_property
    def search_space(self) -> dict[str, tuple[OptionValue, ...]]:
        return lists_to_search(self.options, self.shortlist)

    @property
    def is_costly(self) -> bool:
        """Whether fitting it again is slow or impossible. The store then keeps its test scores too."""
        return self.factor is None or self.factor.slow_to_fit or self.is_external

    @property
    def is_external(self) -> bool:
        return isinstance(self.factor, OutsideScores)

    @property
    def n_columns(self) -> int:
        return len(self._columns)

    def all_choices(self) -> list[Choices]:
        """The choices that make each column, in the columns' order."""
        return choices_from(self.search_space, self.shortlist)

    def column_of(self, choices: Choices) -> int:
        return self._columns[tuple(choices[name] for name in self.search_space)]

    def variant_of(self, choices: Choices) -> int:
        return self.column_of(choices) // (len(self.options["floor"]) * len(self.options["scale"]))

    def value_of(self, name: str, choices: Choices) -> OptionValue:
        return choices.get(name, self.options[name][0])

    def from_store(self) -> "KeyedFactor":
        """Returns a copy without the factor's definition, whose scores can only be read from the store."""
        return replace(self, factor=None)

    @cached_property
    def _columns(self) -> dict[tuple[OptionValue, ...], int]:
        return {tuple(choices.values()): column for column, choices in enumerate(self.all_choices())}


KeyedFactors = dict[str, KeyedFactor]


def space_of(factors: KeyedFactors) -> Space:
    """All the weight sets of these factors."""
    return Space.of({name: axis_values(f.search_space, f.shortlist) for name, f in factors.items()})


def key_factors(
    factors: Mapping[str, Factor], folds: Folds, typical_spans: Mapping[str, float] | None = None
) -> KeyedFactors:
    """Checks that each factor suits the data, and keys it."""
    for n in sorted(set(folds.fits)):
        check_factors({name: defined_for(f, folds, n) for name, f in factors.items()}, folds.all[n].train)
    spans = typical_spans or {}
    return {
        name: replace(KeyedFactor.of(factor, folds), typical_span=spans.get(name))
        for name, factor in factors.items()
    }


def defined_for(factor: Factor, folds: Folds, fold: int) -> Factor:
    """An outside model may have another source of scores for the test folds."""
    return for_testing(factor) if folds.refits_for_test and folds.fits[fold] >= len(folds.tune) else factor


def _options(factor: Factor) -> dict[str, tuple[OptionValue, ...]]:
    names = (*factor.searched, "floor", "scale")
    return {name: values for name in names if (values := getattr(factor, name))}


def _live_values(factor: Factor, fold: Fold) -> str:
    events = fold.requests.events
    values = [events.values[expression.sql] for expression in factor.expressions()]
    return fingerprint(*values) if values and events is not fold.train.histories else ""


def _keys(factor: Factor, train: Training) -> tuple[str, ...]:
    # Defaults stay out, so that a new option changes no key. Outside scores count by content alone.
    fields = type(factor).model_fields.keys() - {"floor", "scale"}
    counted = {"version"} if isinstance(factor, OutsideScores) else fields
    events = train.histories
    digests = {e.sql: fingerprint(events.values[e.sql]) for e in factor.expressions()}
    # A user's own kind of the same name keeps the key that it has always had.
    origin = ["built in"] if factor.kind in LATER_KINDS and is_built_in(factor) else []
    keys = []
    for variant, revision in zip(factor.variants(), revisions_of(factor, train), strict=True):
        single = factor.with_options(variant)
        definition = single.model_dump(mode="json", include=counted, exclude_defaults=True)
        values = [digests[expression.sql] for expression in single.expressions()]
        detail = [events.fingerprint, *values] if values or single.sees_every_event() else []
        inputs = (*single.inputs(train), *detail, *revision, *origin)
        keys.append(f"{factor.kind}-{fingerprint(train.fingerprint, definition, *inputs)}")
    return tuple(keys)
