"""One weight set with every option settled, from what a user typed or exported."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from factors.data import Training
from factors.errors import InputError
from factors.factor import Factor, OptionValue
from factors.kinds.outside.function import ScoreFunction
from factors.kinds.scores import OutsideScores
from tuner.exports import Export, ExportedWeights, read_export
from tuner.store.keyed import KeyedFactor, KeyedFactors
from tuner.studyfile import explained, parse_factor, require_factor
from tuner.weights import WeightSet, rounded

Weights = Mapping[str, float] | WeightSet | Path | str  # a path names an exported file
Overrides = Mapping[str, Mapping[str, OptionValue | ScoreFunction]]

_SOURCES = {"path", "function"}  # the options that give an outside model's scores
_KEEP_THE_SPAN = {*_SOURCES, "user_ids", "item_ids", "floor"}


@dataclass(frozen=True)
class Blend:
    weights: dict[str, float]  # all above 0
    factors: dict[str, Factor]  # with no lists left
    typical_spans: dict[str, float]  # where an exported file gave them
    supplied: set[str]  # the outside models whose scores were given anew
    tuned_on: str | None  # the split's fingerprint, where an exported file gave it

    def keyed(self, train: Training) -> KeyedFactors:
        return {
            name: replace(factor, typical_span=self.typical_spans.get(name))
            for name, factor in key_factors(self.factors, train).items()
        }


def files_of(factors: Iterable[Factor]) -> list[str]:
    """The files that outside models are read from."""
    outside = [factor for factor in factors if isinstance(factor, OutsideScores)]
    return [name for factor in outside for name in (*factor.path, factor.user_ids, factor.item_ids) if name]


def key_factors(factors: Mapping[str, Factor], train: Training) -> KeyedFactors:
    for name, factor in factors.items():
        with explained(f"factors.{name}"):
            factor.check(train)
    return {name: KeyedFactor.of(factor, train) for name, factor in factors.items()}


def settle(study_factors: Mapping[str, Factor], weights: Weights, overrides: Overrides) -> Blend:
    """An exported file's definitions come before the study's, and `overrides` before both."""
    if isinstance(weights, Path | str):
        export = read_export(Path(weights))
    else:
        given = weights.as_json() if isinstance(weights, WeightSet) else {"weights": weights}
        export = Export(weight_sets=[ExportedWeights.model_construct(**given)])
    first = export.weight_sets[0]
    for name in (*first.weights, *overrides):
        require_factor(
            name, {**study_factors, **export.factors}, "--weights" if name in first.weights else "--option"
        )
    kept = WeightSet(rounded(first.weights)).reduced().weights

    factors = {}
    for name in {**kept, **overrides}:
        with explained(f"factors.{name}"):
            definition = export.factors.get(name)
            is_function = definition and definition.get("kind") == "scores" and "path" not in definition
            factor = study_factors.get(name) if not definition or is_function else None
            options = {**first.options.get(name, {}), **overrides.get(name, {})}
            factor = (
                factor.with_options(options) if factor else parse_factor({**(definition or {}), **options})
            )
        if name not in kept:  # its options were only checked
            continue
        for option, values in factor.lists().items():
            raise InputError(
                f"{name}.{option} is searched, so choose a value: --option {name}.{option}={values[0]} "
                f"(the study has {', '.join(map(str, values))})."
            )
        factors[name] = factor
    # A span belongs to the exported options, but outlives a retrained model.
    spans = {
        n: span for n, span in first.typical_spans.items() if set(overrides.get(n, ())) <= _KEEP_THE_SPAN
    }
    supplied = {name for name in overrides if _SOURCES & set(overrides[name])}
    return Blend(kept, factors, spans, supplied, export.fingerprint)
