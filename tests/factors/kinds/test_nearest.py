"""The search for neighbours on matrices that are large enough for its shortcuts."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from factors.kinds.knn.neighbors import ALL_ONES, TILE, Neighbors, fit_neighbors, nearest
from factors.mapping import read_only


@pytest.fixture(scope="module")
def matrix():
    random, n_rows = np.random.default_rng(0), TILE + 5000
    cells = random.integers(n_rows, size=4 * n_rows), random.zipf(1.3, 4 * n_rows) % 3000
    return csr_array(csr_array((np.ones(4 * n_rows), cells)) > 0)


@pytest.mark.parametrize("similarity", ["cosine", "jaccard"])
@pytest.mark.parametrize("shrink", [0.0, 3.0])
@pytest.mark.parametrize("columns", [[1, 2, 7, 900], [1], [800, 801, 2000]], ids=["crowded", "ties", "rare"])
def test_the_nearest_are_those_of_a_full_sort(matrix, similarity, shrink, columns):
    neighbors = Neighbors.of(fit_neighbors(matrix), similarity)
    shared, sizes = matrix[:, columns].sum(axis=1), np.diff(matrix.indptr)
    if similarity == "jaccard":
        values = shared / (len(columns) + sizes - shared + shrink)
    else:
        values = shared / np.maximum(np.sqrt(len(columns) * sizes) + shrink, 1)
    own_row = values.argmax()
    values[own_row] = 0
    expected = np.argsort(-values.round(12), kind="stable")[: np.count_nonzero(values)]

    wanted = np.array([1, 20, 500, 700])
    keys = nearest(neighbors, read_only(np.array(columns, np.uint32)), ALL_ONES, own_row, shrink, wanted)
    found = keys & (1 << neighbors.index_bits) - 1
    for size in np.minimum(wanted, len(expected)):
        assert sorted(found[:size]) == sorted(expected[:size])
        assert found[size - 1] == expected[size - 1]
    assert not neighbors.overlaps.any()
