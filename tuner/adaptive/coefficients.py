"""The adaptive blend's coefficients, as exports and saved models hold them."""

from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import Field, model_validator

from factors.factor import OptionValue
from factors.options import Options

VIEWS = 2  # An input sees an item in two ways: by its share of the best score, and by its rank.
VIEW_FLOOR = 0.01  # A view is the logarithm of that number, raised to this floor and mapped to 0 to 1.

Number = Annotated[float, Field(ge=-1e6, le=1e6)]
Row = tuple[Number, ...]


class VariantInput(Options):
    """A further input: a factor with other values from its lists than the weight set chose."""

    factor: str
    options: dict[str, OptionValue]


class Coefficients(Options):
    """How to reorder a plain blend's `top` items. Its inputs are `factors`, and then `variants`."""

    top: Annotated[int, Field(ge=1, le=1000)]
    factors: Annotated[tuple[str, ...], Field(min_length=1)]
    variants: tuple[VariantInput, ...]
    # The evidence is the length of the history, each factor's best score and, optionally, the idle time.
    centres: Row
    spreads: tuple[Annotated[float, Field(ge=1e-6)], ...]
    plain: Number  # the exponent of the plain blend
    linear: Row  # for each view of each input
    evidence: tuple[Row, ...]  # the factors' views × the evidence
    pairs: tuple[Row, ...]  # the factors' views × the same

    @classmethod
    def neutral(
        cls, top: int, factors: Sequence[str], variants: Sequence[VariantInput], *, with_idle_time: bool
    ) -> Self:
        """Coefficients that read these inputs and leave the plain order as it is."""
        n_views, n_evidence = VIEWS * len(factors), 1 + len(factors) + with_idle_time
        return cls(
            top=top,
            factors=tuple(factors),
            variants=tuple(variants),
            centres=(0,) * n_evidence,
            spreads=(1,) * n_evidence,
            plain=1,
            linear=(0,) * (n_views + VIEWS * len(variants)),
            evidence=((0,) * n_evidence,) * n_views,
            pairs=((0,) * n_views,) * n_views,
        )

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        n_views, n_evidence = VIEWS * len(self.factors), 1 + len(self.factors) + self.reads_idle_time
        for variant in self.variants:
            if variant.factor not in self.factors:
                raise ValueError(f'"{variant.factor}" has a variant, but is not in factors. Export it again.')
        lengths = {
            "centres": ([self.centres], 1, n_evidence),
            "spreads": ([self.spreads], 1, n_evidence),
            "linear": ([self.linear], 1, n_views + VIEWS * len(self.variants)),
            "evidence": (self.evidence, n_views, n_evidence),
            "pairs": (self.pairs, n_views, n_views),
        }
        for key, (rows, n_rows, length) in lengths.items():
            if list(map(len, rows)) != [length] * n_rows:
                raise ValueError(f"{key} needs {n_rows} × {length} numbers. Export it again.")
        return self

    @property
    def reads_idle_time(self) -> bool:
        return len(self.centres) == 2 + len(self.factors)

    @property
    def inputs(self) -> list[tuple[str, dict[str, OptionValue]]]:
        """Each input's factor, and its options where they differ from the weight set's."""
        return [*((name, {}) for name in self.factors), *((v.factor, v.options) for v in self.variants)]
