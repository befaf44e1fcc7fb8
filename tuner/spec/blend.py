"""Resolves the weights that a user typed or exported into a blend whose every option is settled."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from factors.data import Training
from factors.errors import InputError
from factors.factor import Factor, OptionValue
from factors.histories import Expression
from factors.kinds import ALL_KINDS, is_built_in
from factors.kinds.column import ScoreColumn, implied_options
from factors.kinds.scores import OutsideScores
from tuner.adaptive.coefficients import Coefficients, VariantInput
from tuner.spec.export import Export, ExportedWeights, TunedFor, read_export
from tuner.spec.study_file import Production, StudyFile, explained, parse_factor, require_factor
from tuner.spec.tradeoff import TRADEOFF, TradeoffOptions, without_tradeoff
from tuner.spec.weights import Choices, WeightSet, rounded


@runtime_checkable
class Exportable(Protocol):
    def as_exported(self) -> dict[str, Any]: ...


Weights = Mapping[str, float] | WeightSet | Exportable | PathLike[str] | str  # a path names an exported file
Overrides = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Blend:
    """A weight set together with the definitions of its factors, ready to be measured or fitted."""

    weights: dict[str, float]  # all above 0
    factors: dict[str, Factor]  # with no lists left, but for the variants that an adaptive blend reads
    options: dict[str, Choices]  # the plain blend's values from those lists
    adaptive: Coefficients | None
    typical_spans: dict[str, float]  # where an exported file gave them
    supplied: set[str]  # the outside models whose scores were given anew
    # Only an exported file gives the rest.
    new_users: "Blend | None"
    tuned_on: str | None  # the split's fingerprint
    last_event: str | None
    source: Export  # Weights that were typed have one too, which says nothing else.

    @property
    def tuned_for(self) -> TunedFor:
        return self.source

    @property
    def tradeoff(self) -> TradeoffOptions | None:
        """The one that its export or its report says that it makes."""
        return self.source.chosen.tradeoff if TRADEOFF in self.weights else None

    def untraded(self) -> "Blend":
        """The blend before the trade-off's factor joined it."""
        weight_set = without_tradeoff(self.weight_set)
        weights = {name: weight_set.weights[name] for name in weight_set.support}
        factors = {name: factor for name, factor in self.factors.items() if name != TRADEOFF}
        return replace(self, weights=weights, factors=factors, adaptive=weight_set.adaptive)

    def with_fallback(self) -> list["Blend"]:
        """Lists this blend, and then the one for new users if there is one."""
        return [self, *filter(None, [self.new_users])]

    @property
    def weight_set(self) -> WeightSet:
        return WeightSet(self.weights, self.options, self.adaptive)

    def for_testing(self) -> "Blend":
        """Switches to the outside models that were trained for testing, unless the user supplied others."""
        factors = {name: f if name in self.supplied else for_testing(f) for name, f in self.factors.items()}
        return replace(self, factors=factors, new_users=self.new_users and self.new_users.for_testing())


def for_testing(factor: Factor) -> Factor:
    """The factor as it scores the test users. Only an outside model may have another source for them."""
    return factor.for_testing() if isinstance(factor, OutsideScores) else factor


def files_of(factors: Iterable[Factor]) -> list[str]:
    """The files that outside models are read from."""
    return [name for factor in factors if isinstance(factor, OutsideScores) for name in factor.files()]


def source_options(factor: Factor) -> set[str]:
    """The options that say where an outside model's scores come from."""
    return set(factor.source_options) if isinstance(factor, OutsideScores) else set()


def expressions_of(factors: Mapping[str, Factor]) -> list[Expression]:
    def place(name: str, key: str) -> str:
        return "tradeoff.maximize" if (name, key) == (TRADEOFF, "value") else f"factors.{name}.{key}"

    return [
        expression._replace(key=place(name, expression.key), missing=getattr(factor, "missing", ()))
        for name, factor in factors.items()
        for expression in factor.expressions()
    ]


def check_factors(factors: Mapping[str, Factor], train: Training) -> None:
    """Raises an error that names the factor if one can't be fitted on these events."""
    for name, factor in factors.items():
        with explained(f"factors.{name}"):
            if factor.where and not train.histories.values[factor.where].any():
                raise InputError(
                    f'where: "{factor.where}" matches no training event. Widen it, or hold out less.'
                )
            factor.check(train)


def resolve_blend(study_factors: Mapping[str, Factor], weights: Weights, overrides: Overrides) -> Blend:
    """Settles every option. `overrides` win over an export's definitions, and those over the study's."""
    if not all(isinstance(options, Mapping) for options in overrides.values()):
        raise InputError('options: give a dict for each factor, as in {"ucf": {"neighbors": 50}}.')
    export = _as_export(weights)
    if (
        tradeoff := export.chosen.tradeoff
    ):  # A CSV has no definitions, and the study's measure may be another.
        of_candidates = any(isinstance(factor, ScoreColumn) for factor in study_factors.values())
        study_factors = {**study_factors, TRADEOFF: tradeoff.factor(of_candidates=of_candidates)}
    return _resolved(study_factors, export, export.chosen, overrides)


def with_production_read(file: StudyFile, data: Path) -> StudyFile:
    """Returns the study with the file's recommended weights and options in place of its name."""
    if not (file.production and isinstance(name := file.production.weights, str)):
        return file
    with explained("production.weights"):
        blend, options = resolve_blend(file.factors, data / name, file.production.options), {}
        if blend.tradeoff:
            if not file.tradeoff:
                raise InputError(
                    f'{name} gives up accuracy for "{blend.tradeoff.maximize}", and this study would tune '
                    "for accuracy alone. Add its [tradeoff] table."
                )
            blend = blend.untraded()  # The search is about accuracy, and the trade-off is made after it.
        for factor, listed in blend.factors.items():
            in_use = listed.with_options(blend.options.get(factor, {}))
            require_factor(factor, file.factors, name)
            ours, theirs = file.factors[factor], in_use.definition()
            options[factor] = {option: theirs.get(option) for option in ours.search_space()}
            same = {**ours.definition(), **options[factor]}
            differing = [key for key in {**same, **theirs} if same.get(key) != theirs.get(key)]
            if differing := [key for key in differing if key not in source_options(ours)]:
                raise InputError(
                    f'{name} has "{factor}" with {differing[0]} = {theirs.get(differing[0])!r}, and the '
                    f"study has {same.get(differing[0])!r}. List both values, or keep that factor as it was."
                )
        production = Production(weights=blend.weights, options=options, coefficients=blend.adaptive)
        read = file.model_copy(update={"production": production})
        read.production_weights()
    return read


def _resolved(
    study_factors: Mapping[str, Factor], export: Export, chosen: ExportedWeights, overrides: Overrides
) -> Blend:
    known = {**study_factors, **export.factors}
    adaptive = chosen.coefficients
    named = [*chosen.weights, *(adaptive.factors if adaptive else ())]
    for name in (*named, *overrides):
        require_factor(name, known, "weights" if name in named else "options")
    if not all(isinstance(weight, Real) for weight in chosen.weights.values()):
        raise InputError(f"The weights {chosen.weights} are not all numbers.")
    kept = WeightSet(rounded(chosen.weights)).reduced().weights

    factors = {}
    used = WeightSet(kept, adaptive=adaptive).used
    # A mistaken option is an error even where its factor weighs 0.
    for name in dict.fromkeys([*used, *overrides]):
        options = {**chosen.options.get(name, {}), **overrides.get(name, {})}
        with explained(f"factors.{name}"):
            exported, is_own = export.factors.get(name, {}), name in export.own_factors
            factor = _defined(study_factors.get(name), exported, options, is_own=is_own)
        if name in used:
            _require_no_list(name, factor)
            factors[name] = factor
    changed = {name: set(overrides.get(name, ())) for name in factors}
    sources = {name: source_options(factor) for name, factor in factors.items()}
    # A span belongs to the exported options, but outlives a retrained model.
    spans = {
        n: span
        for n, span in chosen.typical_spans.items()
        if n in factors and changed[n] <= {*sources[n], "floor"}
    }
    supplied = {name for name in factors if changed[name] & sources[name] - {"user_ids", "item_ids"}}
    choices, all_variants = {}, adaptive.variants if adaptive else ()
    for name in factors:
        if variants := [v for v in all_variants if v.factor == name]:
            with explained(f"factors.{name}"):
                factors[name], choices[name] = _with_variants(factors[name], variants)
    new_users = None
    if fallback := chosen.new_users:
        theirs = {name: options for name, options in overrides.items() if name in fallback.weights}
        new_users = _resolved(study_factors, export, fallback, theirs)
    return Blend(
        kept,
        factors,
        choices,
        adaptive,
        spans,
        supplied,
        new_users,
        export.fingerprint,
        export.last_event,
        export,
    )


def _with_variants(factor: Factor, variants: Sequence[VariantInput]) -> tuple[Factor, Choices]:
    """Adds the variants' values to the factor's lists. Returns it, and its own value from each list."""
    lists: dict[str, list[OptionValue]] = {}
    for option, value in (pair for variant in variants for pair in variant.options.items()):
        if option not in factor.searched or not getattr(factor, option):
            raise InputError(f"the adaptive blend varies {option}, which this factor doesn't have.")
        lists.setdefault(option, [*getattr(factor, option)]).append(value)
    listed = factor.with_options(lists)
    return listed, {option: getattr(factor, option)[0] for option in listed.search_space()}


def _as_export(weights: Weights) -> Export:
    if isinstance(weights, PathLike | str):
        return read_export(Path(weights))
    if isinstance(weights, Exportable):
        return Export(weight_sets=[ExportedWeights.model_validate(weights.as_exported())])
    if not isinstance(weights, WeightSet | Mapping):
        raise InputError(
            f"weights is a {type(weights).__name__}. Give report.recommended, a dict of weights by factor, "
            "or the path of an export."
        )
    given: dict[str, Any] = {"weights": weights}
    if isinstance(weights, WeightSet):
        given = {"weights": weights.weights, "options": weights.options, "coefficients": weights.adaptive}
    return Export(weight_sets=[ExportedWeights.model_construct(**given)])


def _defined(
    in_study: Factor | None, exported: dict[str, Any], options: dict[str, Any], *, is_own: bool
) -> Factor:
    """Builds a factor from the export's definition, or else the study's, with the options applied.

    `is_own` says that the exported kind was the user's, so that no built-in one of that name will do.
    """
    if in_study and not exported:
        return in_study.with_options(implied_options(in_study) | options)
    if in_study and exported.get("kind") == in_study.kind and not (is_own and is_built_in(in_study)):
        if isinstance(in_study, OutsideScores):
            return in_study.redefined(exported, options)
        return in_study.model_validate(exported | options)
    if is_own or exported.get("kind") not in ALL_KINDS:
        raise InputError(
            f'its kind "{exported.get("kind")}" is not built in, but your own. Open the study in Python, and '
            "give it that factor: Study(..., factors={...})."
        )
    return parse_factor(exported).with_options(options)


def _require_no_list(name: str, factor: Factor) -> None:
    if lists := factor.search_space():
        option, values = next(iter(lists.items()))
        offered = factor.ranges.get(option) or ", ".join(map(str, values))
        raise InputError(
            f"{name}.{option} is searched, so choose a value (the study has {offered}): "
            f"--option {name}.{option}={values[0]}, or in Python options={ {name: {option: values[0]}} }."
        )
