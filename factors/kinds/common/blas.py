"""Linear algebra on one thread: more would change the order of its sums, and so a model."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

from threadpoolctl import threadpool_limits

_turn = Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Fits take turns, because the limit is the whole process's and the first to finish would lift it."""
    with _turn, threadpool_limits(1):
        yield
