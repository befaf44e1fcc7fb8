import time
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_info

from factors.kinds.common.blas import one_blas_thread


def test_a_fit_that_ends_first_does_not_lift_the_limit_of_another():
    def limits_at_the_end(seconds):
        with one_blas_thread():
            time.sleep(seconds)
            return {pool["num_threads"] for pool in threadpool_info()}

    before = threadpool_info()
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(limits_at_the_end, [0.1, 0.3])) == [{1}, {1}]
    assert threadpool_info() == before
