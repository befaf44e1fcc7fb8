import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from factors.kinds.common.reproducible import for_exact_products, one_blas_thread


def test_a_fit_that_ends_first_does_not_lift_the_limit_of_another():
    def limits_at_the_end(seconds):
        with one_blas_thread():
            time.sleep(seconds)
            return {pool["num_threads"] for pool in threadpool_info()}

    before = threadpool_info()
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(limits_at_the_end, [0.1, 0.3])) == [{1}, {1}]
    assert threadpool_info() == before


@pytest.mark.parametrize("dimensions", [1, 64, 1000])
def test_rounded_embeddings_multiply_alike_in_any_order(dimensions):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(50, dimensions)) * 10.0 ** random.integers(-9, 9, (50, 1))
    rounded = for_exact_products(vectors)
    shuffled = rounded[:, random.permutation(dimensions)]
    np.testing.assert_array_equal(rounded @ rounded.T, shuffled @ shuffled.T)
    assert (abs(rounded - vectors) < 1e-6 * abs(vectors).max(axis=1, keepdims=True)).all()
