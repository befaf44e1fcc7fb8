"""Workers on a Dask cluster. Dask does the scheduling, and reruns the tasks of a worker that is lost."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from factors.errors import InputError, TunerError, missing_extra
from tuner.execution.workers import PicklingExecutor, Workers, local_threads, run_pickled, worker_scratch

if TYPE_CHECKING:
    from distributed import Client

CONNECT_SECONDS = 20
LEAST_SIZE = 16  # Workers may join later, so tasks are queued for at least this many.


@contextmanager
def cluster_workers(scheduler: str, say: Callable[[str], None]) -> Iterator[Workers]:
    with _connect(scheduler) as client, local_threads(1) as local:
        from distributed import KilledWorker
        from distributed.client import ClosedClientError
        from distributed.utils import silence_logging_cmgr

        threads = client.nthreads()
        count, size = len(threads), max(sum(threads.values()), LEAST_SIZE)
        say(f"Workers in the cluster: {count}." if count else "Waiting for a worker to join the cluster.")
        # Dask would unpickle a task in its event loop, where imports stall heartbeats. So it gets bytes.
        send = partial(client.get_executor(pure=False).submit, tuner_task, version("dyadic-tuner"))
        try:
            yield Workers(local.here, PicklingExecutor(send, local.here), size, remote=True, holds_store=True)
        except KilledWorker:
            raise TunerError(
                "Several workers in turn died on one task, perhaps for lack of memory. Stored trials are "
                "kept: give the workers more and run again."
            ) from None
        except (CancelledError, ClosedClientError):
            with silence_logging_cmgr(logging.CRITICAL):  # Its attempt to reconnect logs a traceback.
                client.close()
            raise TunerError(
                f"Lost the scheduler at {scheduler}. Stored trials are kept: start it and run again."
            ) from None


def _connect(scheduler: str) -> "Client":
    try:
        from distributed import Client
    except ImportError:
        raise missing_extra("--scheduler", "cluster", 'distributed "psycopg[binary]"') from None
    malformed = InputError("--scheduler takes the address of a Dask scheduler, such as tcp://HOST:8786.")
    if scheduler.rpartition("://")[0] not in ("", "tcp", "tls") or "@" in scheduler:
        raise malformed  # The message omits the text, which may be the database's URL with a password.
    try:
        return Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except ValueError:
        raise malformed from None
    except TypeError:
        raise InputError(f"{scheduler} needs certificates. Set distributed.comm.tls in Dask.") from None
    except OSError:
        raise TunerError(
            f"No Dask scheduler answers at {scheduler}. Start one, or correct the address."
        ) from None


def tuner_task(expected_version: str, pickled: bytes) -> Any:
    """Runs a pickled task on a Dask worker, and adds the worker's name to any error message."""
    from distributed import get_worker

    try:
        if (installed := version("dyadic-tuner")) != expected_version:
            raise TunerError(f"It has dyadic-tuner {installed}. Install {expected_version} on every machine.")
        worker_scratch.set(Path(get_worker().local_directory))
        return run_pickled(pickled)
    except TunerError as error:
        kind = InputError if isinstance(error, InputError) else TunerError
        raise kind(f"Worker {get_worker().name}: {error}") from None
