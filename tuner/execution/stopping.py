"""Ctrl-C reaches only the main thread, so a long task in another one has to look out for it."""

from concurrent.futures import CancelledError
from contextvars import ContextVar
from threading import Event

stop_signal: ContextVar[Event | None] = ContextVar("stop_signal", default=None)


def give_way(stop: Event | None) -> None:
    if stop and stop.is_set():
        raise CancelledError
