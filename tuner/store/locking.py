"""Guards a store: runs may share it, `clean` must have it alone, and no link may lead out of it."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from factors.errors import TunerError
from factors.files import refuse_links, writing_to


def require_no_links(store_folder: Path) -> None:
    refuse_links(store_folder.parent, store_folder)
    for folder, subfolders, files in os.walk(store_folder):
        refuse_links(*(Path(folder, name) for name in subfolders + files))


@contextmanager
def sharing(store_folder: Path) -> Iterator[None]:
    """Marks the store as in use. It waits for a `clean` that is under way, and keeps the next one out."""
    with ExitStack() as held:
        with _gate(store_folder) as locks:
            own = locks / f"run-{secrets.token_hex(6)}"
            held.callback(own.unlink, missing_ok=True)
            held.enter_context(FileLock(own))
        yield


@contextmanager
def alone_in(store_folder: Path) -> Iterator[None]:
    """Takes the store for `clean`, or raises an error if a build or run is using it."""
    with _gate(store_folder) as locks:
        for path in locks.glob("run-*"):
            if _is_held(path):
                raise TunerError(
                    f"A build or run is using the store {store_folder}. Clean it when that has ended."
                )
            path.unlink(missing_ok=True)  # its process was killed
        yield


def is_in_use(store_folder: Path) -> bool:
    """Says whether a live process is building or running. It is false if the locks may not be opened."""
    try:
        return any(_is_held(path) for path in (store_folder / "locks").glob("run-*"))
    except OSError:
        return False


@contextmanager
def temporary_folder(store_folder: Path) -> Iterator[Path]:
    """Makes a folder for files that a run's workers share. If the run is killed, the next one removes it."""
    with ExitStack() as held:
        with _gate(store_folder):
            for left in store_folder.glob("temporary-*"):
                if not _is_held(left / "lock"):
                    shutil.rmtree(left, ignore_errors=True)
            folder = store_folder / f"temporary-{secrets.token_hex(8)}"
            held.callback(shutil.rmtree, folder, ignore_errors=True)
            with writing_to(folder / "lock"):
                held.enter_context(FileLock(folder / "lock"))
        yield folder


def _is_held(lock: Path) -> bool:
    try:
        FileLock(lock).acquire(blocking=False).lock.release()
    except Timeout:
        return True
    return False


@contextmanager
def _gate(store_folder: Path) -> Iterator[Path]:
    """Holds the lock under which the other locks are taken or checked, and yields their folder."""
    require_no_links(store_folder)
    gate = store_folder / "locks" / "gate"
    with writing_to(gate):
        lock = FileLock(gate).acquire()
    with lock:
        yield gate.parent
