"""A user's training items, weighted by how recent they are."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from factors.data import Indices, Training
from factors.errors import InputError
from factors.options import OneOrMore

Decays = OneOrMore[Annotated[float, Field(ge=0, le=1)]]


def ages(train: Training, needed_by: str) -> Indices:
    if train.age is None:
        raise InputError(
            f"{needed_by} needs a time order, and the events have none. "
            "Set events.time, or events.ordered = true if the file is in time order."
        )
    return train.age


def check_decays(train: Training, decays: Sequence[float]) -> None:
    if min(decays) < 1:
        ages(train, f"decay = {min(decays)}")


def histories(train: Training, decay: float) -> csr_array:
    """Users × items: 1 for the items of a user's newest time, `decay` for the time before, and so on."""
    matrix = train.matrix
    weights = np.ones(matrix.nnz) if decay == 1 else decay ** ages(train, f"decay = {decay}")
    return csr_array((weights, matrix.indices, matrix.indptr), shape=matrix.shape)
