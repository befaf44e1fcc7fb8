"""Times work in a way that lets a small sample stand for the whole."""

from collections.abc import Callable
from threading import get_ident
from time import thread_time
from typing import TypeVar

from numba.core.event import Event, Listener, install_listener

T = TypeVar("T")


def timed(action: Callable[[], T]) -> tuple[T, float]:
    """Returns the action's result and this thread's CPU seconds, less those for compiling or loading code."""
    with install_listener("numba:compiler_lock", _CompilerClock()) as compiler:
        began, result = thread_time(), action()
        return result, thread_time() - began - compiler.seconds


class _CompilerClock(Listener):  # type: ignore[misc]  # Numba has no types.
    """Adds up the CPU seconds that one thread spends in Numba's compiler, which may call itself."""

    def __init__(self) -> None:
        self.seconds, self._thread, self._depth = 0.0, get_ident(), 0

    def on_start(self, event: Event) -> None:
        if get_ident() == self._thread:
            if not self._depth:
                self.seconds -= thread_time()
            self._depth += 1

    def on_end(self, event: Event) -> None:
        if get_ident() == self._thread:
            self._depth -= 1
            if not self._depth:
                self.seconds += thread_time()
