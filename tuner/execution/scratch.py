"""A cluster worker keeps large temporary files on its own disk, since the store's is across the network."""

from contextvars import ContextVar
from pathlib import Path

worker_scratch: ContextVar[Path | None] = ContextVar("worker_scratch", default=None)
