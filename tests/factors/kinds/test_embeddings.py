import numpy as np
import pytest

from factors.kinds.common.embeddings import for_exact_products


@pytest.mark.parametrize("dimensions", [1, 64, 1000])
def test_rounded_embeddings_multiply_alike_in_any_order(dimensions):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(50, dimensions)) * 10.0 ** random.integers(-9, 9, (50, 1))
    rounded = for_exact_products(vectors)
    shuffled = rounded[:, random.permutation(dimensions)]
    np.testing.assert_array_equal(rounded @ rounded.T, shuffled @ shuffled.T)
    assert (abs(rounded - vectors) < 1e-6 * abs(vectors).max(axis=1, keepdims=True)).all()
