"""Fitting a factor, and turning its fits into plain arrays that can be written to a file and mapped back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from factors.data import Training
from factors.errors import InputError
from factors.factor import Factor, Fitted, OptionValue, Scores, ranged_together
from factors.histories import Histories
from factors.mapping import read_only

_CSR_PARTS = ("data", "indices", "indptr", "shape")


class VariantGroup(NamedTuple):
    """Variants that share one fit and one scoring pass."""

    factor: Factor  # with only these variants in its lists
    positions: list[int]  # of each of its variants among those of the whole factor


def variant_groups(factor: Factor, wanted: Iterable[int] | None = None) -> list[VariantGroup]:
    """The fits that give the variants at the `wanted` positions, by default all of them.

    A group has every combination of the values that are wanted from it, so it may hold further variants.
    """
    # Options that were ranged together are fitted apart, since one fit would also score their mixes.
    variants, apart = factor.variants(), (*factor.fitted_separately, *ranged_together(factor.shortlist))
    by_fit: dict[tuple[OptionValue | None, ...], list[dict[str, OptionValue]]] = {}
    for position in range(len(variants)) if wanted is None else sorted(wanted):
        variant = variants[position]
        by_fit.setdefault(tuple(map(variant.get, apart)), []).append(variant)

    groups = []
    for members in by_fit.values():
        if len(members) == len(variants):
            return [VariantGroup(factor, list(range(len(variants))))]
        lists = {name: list(dict.fromkeys(member[name] for member in members)) for name in variants[0]}
        narrowed = factor.with_options(lists)
        groups.append(VariantGroup(narrowed, [variants.index(variant) for variant in narrowed.variants()]))
    return groups


@dataclass(frozen=True)
class FittedFactor:
    """A factor that is ready to score histories."""

    factor: Factor
    fits: Sequence[Fitted]  # one for each of its variant groups
    memo: dict[str, Any] = field(default_factory=dict, compare=False)  # for what its users work out once

    @classmethod
    def fit(cls, factor: Factor, train: Training) -> "FittedFactor":
        seen = train.where(factor.where)
        return cls(factor, [_fit(group.factor, seen) for group in variant_groups(factor)])

    def score(self, histories: Histories) -> Sequence[Scores]:
        """Returns a block of histories × items for each of the factor's variants."""
        seen = histories.where(self.factor.where)
        if len(self.fits) == 1:
            return _score(self._groups[0], self.fits[0], seen)
        blocks: dict[int, Scores] = {}
        for group, fitted in zip(self._groups, self.fits, strict=True):
            blocks.update(zip(group.positions, _score(group, fitted, seen), strict=True))
        return [blocks[position] for position in range(len(blocks))]

    def as_arrays(self) -> dict[str, NDArray[Any]]:
        """A sparse array's parts are named "NAME:PART", and the arrays of later fits start with "N|"."""
        arrays: dict[str, NDArray[Any]] = {}
        for n, fitted in enumerate(self.fits):
            for name, array in fitted.items():
                key = f"{n}|{name}" if n else name
                if isinstance(array, csr_array):
                    arrays |= {f"{key}:{part}": np.asarray(getattr(array, part)) for part in _CSR_PARTS}
                elif is_plain_array(array):
                    arrays[key] = np.asarray(array)
                else:
                    raise InputError(
                        f'{type(self.factor).__name__}.fit returned "{name}" as {type(array).__name__}. '
                        "Only NumPy arrays without objects and scipy.sparse.csr_array can be stored."
                    )
        return arrays

    @classmethod
    def from_arrays(cls, factor: Factor, arrays: Mapping[str, NDArray[Any]]) -> "FittedFactor":
        """The reverse of `as_arrays`. It copies nothing."""
        joined: Fitted = {key: array for key, array in arrays.items() if ":" not in key}
        for key in {key.partition(":")[0] for key in arrays if ":" in key}:
            data, indices, indptr, shape = (arrays[f"{key}:{part}"] for part in _CSR_PARTS)
            joined[key] = csr_array((data, indices, indptr), shape=(int(shape[0]), int(shape[1])))
        fits: list[Fitted] = [{} for _ in variant_groups(factor)]
        for n in range(1, len(fits)):
            for key in [key for key in joined if key.startswith(f"{n}|")]:
                fits[n][key.removeprefix(f"{n}|")] = joined.pop(key)
        return cls(factor, [joined, *fits[1:]])

    @cached_property
    def _groups(self) -> list[VariantGroup]:
        return variant_groups(self.factor)


def _score(group: VariantGroup, fitted: Fitted, histories: Histories) -> Sequence[Scores]:
    scores = group.factor.score_users(fitted, histories)
    if len(scores) != len(group.positions):
        raise InputError(
            f"{type(group.factor).__name__}.score_users must return a list with a block of scores for each "
            f"choice of its searched options: {len(group.positions)}, not {len(scores)}."
        )
    return scores


def _fit(factor: Factor, train: Training) -> Fitted:
    fitted = factor.fit(train)
    if not isinstance(fitted, dict):
        raise InputError(
            f"{type(factor).__name__}.fit must return a dict of arrays, which its method "
            "score_users(fitted, histories) then uses. See docs/guides/custom-factor.md."
        )
    for sparse in (array for array in fitted.values() if isinstance(array, csr_array)):
        sparse.indptr, sparse.indices, sparse.data = map(
            read_only, (sparse.indptr, sparse.indices, sparse.data)
        )
    return {name: read_only(a) if isinstance(a, np.ndarray) else a for name, a in fitted.items()}


def is_plain_array(value: object) -> bool:
    """Whether it is a NumPy array or number that holds no Python objects."""
    return isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject
