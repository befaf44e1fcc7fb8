"""The `spectral` factor: the low-pass filter of GF-CF (Shen et al., "How Powerful is Graph Convolution for
Recommendation?", 2021)."""

from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.sparse import csr_array

from factors.data import Training
from factors.factor import Fitted, Scores
from factors.histories import Histories
from factors.kinds.common.reproducible import first_alike, for_exact_products, one_blas_thread
from factors.kinds.common.weighting import Weights
from factors.kinds.item_to_item import ItemToItem
from factors.options import OneOrMore

SPARE_DIMENSIONS, ROUNDS = 16, 3  # of the randomised SVD
NEGLIGIBLE = 1e-10  # A direction with less than this share of the largest eigenvalue is rounding noise.


class Spectral(ItemToItem):
    """Smooths the history over the graph of users and items, by keeping only its lowest frequencies.

    Let A be users × items with rows and columns divided by the square roots of their sums. The history, over
    √popularity, is projected on A's leading right singular vectors, and multiplied by √popularity.
    """

    kind: Literal["spectral"] = "spectral"
    dimensions: OneOrMore[Annotated[int, Field(ge=1, le=4096)]] = (128,)

    fitted_separately = ("dimensions",)
    searched = (*fitted_separately, *ItemToItem.searched)
    revision = 1
    slow_to_fit = True
    size_option = "dimensions"

    def fit_bytes(self, train: Training) -> int:
        return 24 * max(self.dimensions) * (len(train.user_ids) + len(train.item_ids))

    def fit(self, train: Training) -> Fitted:
        """`embeddings` are items × dimensions: the singular vectors times √popularity."""
        matrix, (dimensions,) = train.matrix, self.dimensions
        lengths, popularity = np.diff(matrix.indptr), np.bincount(matrix.indices, minlength=matrix.shape[1])
        entries = (lengths.repeat(lengths) * popularity[matrix.indices]) ** -0.5
        used = np.flatnonzero(popularity)  # Other items would shift the random start.
        with one_blas_thread():
            vectors = _singular_vectors(
                train.histories.as_matrix(entries.astype(np.float32))[:, used], dimensions
            )
        embeddings = np.zeros((len(popularity), dimensions))
        embeddings[used, : vectors.shape[1]] = vectors * np.sqrt(popularity[used, None])
        return {"embeddings": for_exact_products(embeddings[first_alike(matrix)]), "popularity": popularity}

    def multiply(self, fitted: Fitted, histories: Histories, weights: Weights) -> Scores:
        popularity = fitted["popularity"][histories.pair_items].clip(min=1)
        of_users = histories.as_matrix(weights / popularity) @ fitted["embeddings"]
        return np.asarray(for_exact_products(of_users) @ fitted["embeddings"].T, np.float32)


def _singular_vectors(matrix: csr_array, count: int) -> NDArray[Any]:
    """Columns × at most `count`: the leading right singular vectors, by subspace iteration.

    It is algorithm 4.4 of Halko, Martinsson and Tropp, "Finding Structure with Randomness" (2011).
    """
    width = matrix.shape[1]
    basis = np.random.default_rng(0).standard_normal(
        (width, min(count + SPARE_DIMENSIONS, width)), np.float32
    )
    transposed = matrix.T.tocsr()
    for _ in range(ROUNDS):
        basis = _orthonormal(transposed @ (matrix @ basis))
    _, rotation = np.linalg.eigh(basis.T @ (transposed @ (matrix @ basis)))
    return np.asarray(basis @ rotation[:, ::-1][:, :count])


def _orthonormal(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """An orthonormal basis of the columns. For a tall matrix this is several times as fast as QR."""
    wide = vectors.astype(np.float64)
    eigenvalues, directions = np.linalg.eigh(wide.T @ wide)
    kept = eigenvalues > NEGLIGIBLE * eigenvalues.max(initial=0)
    return np.asarray(vectors @ (directions[:, kept] / np.sqrt(eigenvalues[kept])).astype(np.float32))
