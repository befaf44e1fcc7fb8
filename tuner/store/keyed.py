"""A factor together with the fingerprints under which the store keeps its raw scores."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

from factors.data import HoldoutName, Split, Training
from factors.factor import Factor, OptionValue
from factors.fingerprint import fingerprint
from factors.fitting import variant_groups
from factors.kinds.scores import OutsideScores
from factors.revisions import revisions_of
from tuner.spec.blend import check_factors, for_testing
from tuner.spec.weights import Choices


@dataclass(frozen=True)
class KeyedFactor:
    """Its columns are all the choices from its options; those that differ in floor or scale share a key."""

    keys: tuple[str, ...]  # one for each variant, as the tuning users get it
    test_keys: tuple[str, ...]
    options: dict[str, tuple[OptionValue, ...]]  # all that can be searched, with floor and scale last
    factor: Factor | None  # None where the scores must come from the store
    typical_span: float | None = None  # from an exported file; by default, measured on the tuning users

    @classmethod
    def of(cls, factor: Factor, split: Split) -> "KeyedFactor":
        keys = _keys(factor, split.tune.train)
        test_keys = _keys(for_testing(factor), split.test.train) if split.trains_twice else keys
        return cls(keys, test_keys, _options(factor), factor)

    def by_fit(self, wanted: Iterable[int]) -> list["KeyedFactor"]:
        """A narrower factor for each fit that the variants at the `wanted` positions need."""
        assert self.factor is not None
        return [
            KeyedFactor(
                tuple(self.keys[n] for n in positions),
                tuple(self.test_keys[n] for n in positions),
                _options(factor),
                factor,
            )
            for factor, positions in variant_groups(self.factor, wanted)
        ]

    def keys_for(self, holdout: HoldoutName) -> tuple[str, ...]:
        return self.keys if holdout == "tune" else self.test_keys

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.keys, self.search_space, self.options["floor"], self.options["scale"])

    @cached_property
    def search_space(self) -> dict[str, tuple[OptionValue, ...]]:
        return {name: values for name, values in self.options.items() if len(values) > 1}

    @property
    def fitted_once(self) -> bool:
        """Whether the store keeps its test users' scores too, because fitting again is slow or impossible."""
        return self.factor is None or self.factor.slow_to_fit or self.is_external

    @property
    def is_external(self) -> bool:
        return isinstance(self.factor, OutsideScores)

    @property
    def n_columns(self) -> int:
        return math.prod(map(len, self.options.values()))

    def all_choices(self) -> list[Choices]:
        """One for each column, in order."""
        return [
            dict(zip(self.search_space, values, strict=True))
            for values in product(*self.search_space.values())
        ]

    def column_of(self, choices: Choices) -> int:
        column = 0
        for name, values in self.search_space.items():
            column = column * len(values) + values.index(choices[name])
        return column

    def variant_of(self, choices: Choices) -> int:
        return self.column_of(choices) // (len(self.options["floor"]) * len(self.options["scale"]))

    def value_of(self, name: str, choices: Choices) -> OptionValue:
        return choices.get(name, self.options[name][0])

    def from_store(self) -> "KeyedFactor":
        return replace(self, factor=None)


KeyedFactors = dict[str, KeyedFactor]


def key_factors(
    factors: Mapping[str, Factor], split: Split, typical_spans: Mapping[str, float] | None = None
) -> KeyedFactors:
    check_factors(factors, split.tune.train)
    if split.trains_twice:
        check_factors({name: for_testing(factor) for name, factor in factors.items()}, split.test.train)
    spans = typical_spans or {}
    return {
        name: replace(KeyedFactor.of(factor, split), typical_span=spans.get(name))
        for name, factor in factors.items()
    }


def _options(factor: Factor) -> dict[str, tuple[OptionValue, ...]]:
    names = (*factor.searched, "floor", "scale")
    return {name: values for name in names if (values := getattr(factor, name))}


def _keys(factor: Factor, train: Training) -> tuple[str, ...]:
    # Defaults stay out, so that a new option changes no key. Outside scores count by content alone.
    fields = type(factor).model_fields.keys() - {"floor", "scale"}
    counted = {"version"} if isinstance(factor, OutsideScores) else fields
    events = train.histories
    digests = {e.sql: fingerprint(events.values[e.sql]) for e in factor.expressions()}
    keys = []
    for variant, revision in zip(factor.variants(), revisions_of(factor, train), strict=True):
        single = factor.with_options(variant)
        definition = single.model_dump(mode="json", include=counted, exclude_defaults=True)
        values = [digests[expression.sql] for expression in single.expressions()]
        detail = [events.fingerprint, *values] if values or single.sees_every_event() else []
        inputs = (*single.inputs(train), *detail, *revision)
        keys.append(f"{factor.kind}-{fingerprint(train.fingerprint, definition, *inputs)}")
    return tuple(keys)
