"""The study file: its keys, its limits, and messages for its mistakes."""

import math
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, field_validator, model_validator

from factors.errors import InputError
from factors.events.options import DataOptions
from factors.factor import Factor, OptionValue
from factors.kinds import ALL_KINDS
from factors.kinds.affinity import Affinity
from factors.kinds.column import ScoreColumn, implied_options
from factors.options import Options, nearest
from factors.tables.decoding import read_settings
from factors.tables.names import places_of, plain
from factors.tables.row_formulas import formula_columns
from tuner.adaptive.coefficients import Coefficients
from tuner.spec.metric import Divisor, Metric
from tuner.spec.tradeoff import TRADEOFF, TradeoffOptions
from tuner.spec.weights import Choices, WeightSet, rounded

MAX_FACTORS = 32
MAX_COMBINATIONS = 1023
MAX_TRIALS = 1_000_000
MAX_CHOICES = 256  # for one factor: the product of the lengths of its lists
MAX_FITS = 1000
SHORTLIST = 3  # The search of a factor's ranges keeps up to this many values.

SamplerName = Literal["cma", "tpe", "grid", "random"]


def parse_factor(table: Any) -> Factor:
    if isinstance(table, Factor):
        return table
    if not isinstance(table, dict) or not isinstance(table.get("kind"), str):
        raise ValueError(f"a factor is a table with a kind. Choose from {', '.join(ALL_KINDS)}.")
    if table["kind"] not in ALL_KINDS:
        raise ValueError(f'unknown kind "{table["kind"]}". {nearest(table["kind"], list(ALL_KINDS))}')
    return ALL_KINDS[table["kind"]].model_validate(table)


AnyFactor = Annotated[Factor, BeforeValidator(parse_factor)]


class SearchOptions(Options):
    sampler: SamplerName = "cma"
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS, strict=True)] | None = None
    fits: Annotated[int, Field(ge=1, le=MAX_FITS, strict=True)] = 24  # of each factor that has a range
    combinations: Literal["auto", "all", "full"] | tuple[tuple[str, ...], ...] = "auto"
    seed: Annotated[int, Field(strict=True)] = 0
    adaptive: Annotated[bool, Field(strict=True)] = True

    @field_validator("combinations", mode="before")
    @classmethod
    def _check_combinations(cls, value: Any) -> Any:
        listed = isinstance(value, list | tuple) and all(isinstance(c, list | tuple) and c for c in value)
        if not listed and value not in ("auto", "all", "full"):
            raise ValueError(
                'use "auto", "all", "full", or lists of factors such as [["a", "b"], ["a", "c"]].'
            )
        return value


class Production(Options):
    """The blend now in use."""

    weights: dict[str, float] | str  # or the name of an exported file
    options: dict[str, dict[str, OptionValue]] = Field(default_factory=dict)
    coefficients: Coefficients | None = None  # where the file recommends an adaptive blend


class StudyFile(DataOptions):
    name: Annotated[str, Field(min_length=1, max_length=200)]
    metric: str = "map@1000"
    ap_divisor: Divisor = "min"
    factors: dict[str, AnyFactor]
    search: SearchOptions = Field(default_factory=SearchOptions)
    production: Production | None = None
    tradeoff: TradeoffOptions | None = None

    @field_validator("factors")
    @classmethod
    def _check_factors(cls, factors: dict[str, Factor]) -> dict[str, Factor]:
        if not 1 <= len(factors) <= MAX_FACTORS:
            raise ValueError(f"there are {len(factors)}. A study takes 1 to {MAX_FACTORS} factors.")
        for name, factor in factors.items():
            if not re.fullmatch(r"[\w-]{1,100}", name):
                raise ValueError(f'"{name}" is not a factor name. Use up to 100 letters, digits, _ and -.')
            lists = {k: values for k, values in factor.search_space().items() if k not in factor.ranges}
            choices = math.prod(map(len, lists.values())) * (SHORTLIST if factor.ranges else 1)
            if choices > MAX_CHOICES:
                raise ValueError(
                    f'the lists of "{name}" make {choices:,} choices, and the limit is {MAX_CHOICES}. '
                    f"Shorten {' or '.join(lists)}."
                )
        return {
            name: factor.named(name) if isinstance(factor, ScoreColumn) else factor
            for name, factor in sorted(factors.items())
        }

    @model_validator(mode="after")
    def _check_search(self) -> Self:
        listed = self.search.combinations
        if isinstance(listed, str):
            count = 2 ** len(self.factors) - 1 if listed == "all" else 0
        else:
            count = len(listed)
            for name in chain.from_iterable(listed):
                require_factor(name, self.factors, "search.combinations")
        if count > MAX_COMBINATIONS:
            raise ValueError(
                f"search.combinations asks for {count:,}, and the limit is {MAX_COMBINATIONS:,}. "
                'Use "auto", or fewer factors.'
            )
        Metric.parse(self.metric)
        self.production_weights()
        self.require_suited(self.factors)
        return self

    @model_validator(mode="after")
    def _check_tradeoff(self) -> Self:
        if self.tradeoff and TRADEOFF in self.factors:
            raise InputError(f"factors.{TRADEOFF}: [tradeoff] adds a factor of that name. Rename yours.")
        if self.tradeoff and self.candidates:
            with explained("tradeoff.maximize"):
                if places_of(self.candidates.label_column, formula_columns(self.tradeoff.maximize)):
                    raise InputError("it reads the label, which is the answer. Name another column.")
        return self

    @property
    def added_factors(self) -> dict[str, Factor]:
        """The one that [tradeoff] adds, if any. It is not searched, so it changes no trial."""
        if self.tradeoff is None:
            return {}
        return {TRADEOFF: self.tradeoff.factor(of_candidates=self.candidates is not None)}

    @property
    def all_factors(self) -> dict[str, Factor]:
        return self.factors | self.added_factors

    def require_suited(self, factors: Mapping[str, Factor]) -> None:
        """Raises an error if a factor for events is given candidates, or the other way round."""
        for name, factor in factors.items():
            if self.candidates is None:
                if isinstance(factor, ScoreColumn):
                    raise InputError(
                        f'factors.{name}: kind "{factor.kind}" needs [candidates] in place of [events]. '
                        'With events, your own scores are of kind "scores".'
                    )
            elif not isinstance(factor, ScoreColumn):
                raise InputError(
                    f'factors.{name}: kind "{factor.kind}" needs events, and this study has [candidates]. '
                    'Put its scores in a column of that table, and use kind = "column".'
                )
            elif plain(self.candidates.label_column) in (plain(e.sql) for e in factor.expressions()):
                raise InputError(f"factors.{name}: its column is the label, which is the answer. Remove it.")

    @property
    def tuned_metric(self) -> Metric:
        return Metric.parse(self.metric, self.ap_divisor)

    @property
    def separators(self) -> dict[str, str]:
        """What stands between the values in an item attribute's cell, by [rules] or else by an affinity."""
        found = {
            name: factor.separator
            for factor in self.factors.values()
            if isinstance(factor, Affinity) and factor.separator and not factor.separator.isspace()
            for name in factor.attribute
            if not places_of(name, list(self.rules.separators))
        }
        return found | self.rules.separators

    def without(self, names: Collection[str]) -> Self:
        """The study without some of its factors, and without production weights that use any of them."""
        search, in_use = self.search, self.production_weights()
        if not isinstance(search.combinations, str):
            remaining = (tuple(name for name in c if name not in names) for c in search.combinations)
            search = search.model_copy(update={"combinations": tuple(filter(None, remaining))})
        factors = {name: factor for name, factor in self.factors.items() if name not in names}
        production = None
        if self.production and in_use and set(in_use.used).isdisjoint(names):
            assert isinstance(self.production.weights, dict)
            weights = {name: weight for name, weight in self.production.weights.items() if name in factors}
            options = {name: chosen for name, chosen in self.production.options.items() if name in factors}
            production = self.production.model_copy(update={"weights": weights, "options": options})
        return self.model_copy(update={"factors": factors, "search": search, "production": production})

    def with_shortlists(self, kept: Mapping[str, Sequence[Choices]]) -> Self:
        """The study with lists in place of some factors' ranges. They gain the values in production."""
        in_use, factors = self.production_weights(), dict(self.factors)
        production = self.production
        if production and in_use:  # Its values are now spelled as in the lists.
            production = production.model_copy(update={"options": production.options | in_use.options})
        for name, entries in kept.items():
            used = []
            if in_use and name in in_use.used:
                variants = in_use.adaptive.variants if in_use.adaptive else ()
                own = in_use.options[name]
                used = [own, *(own | variant.options for variant in variants if variant.factor == name)]
            factors[name] = factors[name].with_shortlist([*entries, *used])
        return self.model_copy(update={"factors": factors, "production": production})

    def production_weights(self) -> WeightSet | None:
        """Returns the weight set in production, after checking that the study's lists hold its options.

        Where the study has a range, any value will do.
        """
        if self.production is None or isinstance(self.production.weights, str):
            return None
        weights, options = self.production.weights, self.production.options
        adaptive = self.production.coefficients
        reordering, variants = (adaptive.factors, adaptive.variants) if adaptive else ((), ())
        for name in (*weights, *options, *reordering):
            require_factor(name, self.factors, "production")
        blend = WeightSet(rounded(weights), adaptive=adaptive).reduced()
        for variant in variants:
            for option, used in variant.options.items():
                factor = self.factors[variant.factor]
                if option not in factor.ranges and used not in factor.search_space().get(option, ()):
                    raise InputError(
                        f"the adaptive blend in production also uses {variant.factor} with {option} = "
                        f"{used!r}. Add that to the factor's list."
                    )
        for name in blend.used:
            lists = self.factors[name].search_space()
            for option in options.get(name, {}).keys() - lists:
                raise InputError(f"production.options: {name}.{option} is not a searched list. Remove it.")
            for option, values in lists.items():
                value = (implied_options(self.factors[name]) | options.get(name, {})).get(option)
                if option in self.factors[name].ranges:
                    if value is None:
                        raise InputError(
                            f"production.options.{name}.{option} must say which value is in use."
                        )
                    with explained(f"production.options.{name}"):
                        values = getattr(self.factors[name].with_options({option: value}), option)
                    value = values[0]
                if value not in values:
                    raise InputError(
                        f"production.options.{name}.{option} must say which of {list(values)} is in use. "
                        "If it is another value, add that to the factor's list."
                    )
                blend.options.setdefault(name, {})[option] = values[values.index(value)]
        return blend


def require_factor(name: str, factors: Mapping[str, object], where: str) -> None:
    if name not in factors:
        raise InputError(f'{where}: there is no factor "{name}". {nearest(name, list(factors))}')


def read_study_file(path: Path, more_factors: Mapping[str, Factor]) -> StudyFile:
    text = read_settings(path)
    try:
        with explained(str(path)):
            return parse_study({"name": path.stem} | tomllib.loads(text), more_factors)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}.{_toml_hint(text, str(error))}") from None
    except RecursionError:
        raise InputError(
            f"{path}: its lists or tables are nested too deeply. A study needs a few levels."
        ) from None


def parse_study(table: Mapping[str, Any], more_factors: Mapping[str, Factor]) -> StudyFile:
    own = table.get("factors", {})
    file = StudyFile.model_validate(
        {**table, "factors": {**own, **more_factors} if isinstance(own, dict) else own}
    )
    if not file.rules:
        return file
    # The rules take in their attributes' separators, so that an export holds all that they mean.
    capped = {
        name: text for name, text in file.separators.items() if places_of(name, list(file.rules.at_most))
    }
    rules = file.rules.model_copy(update={"separators": capped | file.rules.separators})
    return file.model_copy(update={"rules": rules})


def _toml_hint(text: str, problem: str) -> str:
    place = re.search(r"\(at line (\d+), column \d+\)$", problem)
    line = text.split("\n")[int(place[1]) - 1].strip() if place else ""
    if "\\" in line:
        return f" Write a path with / or in 'single quotes': {line}"
    return f' Text goes in "straight quotes", and numbers take a decimal point: {line}' if line else ""


@contextmanager
def explained(where: str) -> Iterator[None]:
    """Turns what pydantic finds into one message that starts with the place."""
    try:
        yield
    except InputError as error:
        # A factor doesn't know its own name.
        raise InputError(f"{where}: {str(error).replace('factors.NAME', where)}") from None
    except ValidationError as error:
        problem = error.errors()[0]
        keys = [key for key in problem["loc"] if isinstance(key, str) and re.fullmatch(r"[\w-]+", key)]
        key = ".".join(key for key in keys if not re.fullmatch("(constrained-)?(int|float|str)", key))
        if problem["type"] == "missing":
            message = "this key is required."
        elif problem["type"] == "value_error":
            message = str(problem["ctx"]["error"])
        else:
            message = f"{problem['msg'].replace('Input should', 'this should')}, not {problem['input']!r}."
        raise InputError(": ".join(filter(None, [where, key, message]))) from None
