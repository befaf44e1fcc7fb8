"""A factor with its fitted arrays, which can be written to a file and mapped back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from factors.data import Training
from factors.errors import InputError
from factors.factor import Factor, Fitted, Scores
from factors.histories import Histories

_CSR_PARTS = ("data", "indices", "indptr", "shape")


@dataclass(frozen=True)
class FittedFactor:
    factor: Factor
    fitted: Fitted

    @classmethod
    def fit(cls, factor: Factor, train: Training) -> "FittedFactor":
        fitted = factor.fit(train.where(factor.where))
        if not isinstance(fitted, dict):
            raise InputError(
                f"{type(factor).__name__}.fit must return a dict of arrays, which its method "
                "score_users(fitted, histories) then uses. See docs/factors.md."
            )
        return cls(
            factor, {name: read_only(a) if isinstance(a, np.ndarray) else a for name, a in fitted.items()}
        )

    @classmethod
    def from_arrays(cls, factor: Factor, arrays: Mapping[str, NDArray[Any]]) -> "FittedFactor":
        fitted: Fitted = {name: array for name, array in arrays.items() if ":" not in name}
        for name in {name.partition(":")[0] for name in arrays if ":" in name}:
            data, indices, indptr, shape = (arrays[f"{name}:{part}"] for part in _CSR_PARTS)
            fitted[name] = csr_array((data, indices, indptr), shape=(int(shape[0]), int(shape[1])))
        return cls(factor, fitted)

    def as_arrays(self) -> dict[str, NDArray[Any]]:
        arrays: dict[str, NDArray[Any]] = {}
        for name, array in self.fitted.items():
            if isinstance(array, csr_array):
                arrays |= {f"{name}:{part}": np.asarray(getattr(array, part)) for part in _CSR_PARTS}
            elif isinstance(array, np.ndarray | np.generic) and not array.dtype.hasobject:
                arrays[name] = np.asarray(array)
            else:
                raise InputError(
                    f'{type(self.factor).__name__}.fit returned "{name}" as {type(array).__name__}. '
                    "Only NumPy arrays without objects and scipy.sparse.csr_array can be stored."
                )
        return arrays

    def score(self, histories: Histories) -> Sequence[Scores]:
        return self.factor.score_users(self.fitted, histories.where(self.factor.where))


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Like a mapped array, or Numba would compile everything twice."""
    view = array.view()
    view.flags.writeable = False
    return view
