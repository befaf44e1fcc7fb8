"""Removes the parts of a study's store that it no longer uses. Trials live elsewhere."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from factors.errors import TunerError
from factors.files import DRAFT_SUFFIX, write_text
from tuner.store.building import fit_files, needed_files
from tuner.store.keyed import KeyedFactors
from tuner.store.locking import alone_in
from tuner.store.store import Store

_OUR_FOLDER = re.compile(r"[a-z-]+-[0-9a-f]{16}")
# Study files of one name in one folder share a store. Here each lists the store's folders that it uses.
_RESERVATIONS = "reserved"


@dataclass(frozen=True)
class Stale:
    """The unused files in one of the store's folders, and their size in bytes."""

    folder: Path
    files: list[Path]
    size: int


def clean_store(store: Store, factors: KeyedFactors, *, dry_run: bool) -> list[Stale]:
    """Removes all that these factors don't use on the store's folds."""
    if not store.folder.exists():
        return []
    with alone_in(store.folder):
        stale = _find_stale(store, factors)
        if not dry_run:
            _remove(stale)
    return stale


def reserve(store: Store, factors: KeyedFactors, holder: str) -> None:
    """Protects these factors' scores from `drop_unreserved`, in place of what the holder had reserved."""
    folders = {path.parent.name for path in _used_files(store, factors)} | {store.split_folder.name}
    with suppress(TunerError):  # A full or read-only disk still gets its answer.
        write_text(store.folder / _RESERVATIONS / holder, "\n".join(sorted(folders)))


def drop_unreserved(store: Store, factors: KeyedFactors, ignored: Collection[str]) -> int:
    """Removes what neither these factors use nor any holder but the `ignored` has reserved.

    Returns the bytes that were freed. While a build or run uses the store, it leaves the work to that one.
    """
    with suppress(TunerError, OSError), alone_in(store.folder):
        holders = [path for path in store.folder.glob(f"{_RESERVATIONS}/*") if path.name not in ignored]
        reserved = {name for path in holders for name in path.read_text("utf-8", "replace").split()}
        stale = [part for part in _find_stale(store, factors) if part.folder.name not in reserved]
        _remove(stale)
        return sum(part.size for part in stale)
    return 0


def _used_files(store: Store, factors: KeyedFactors) -> set[Path]:
    of_split = {path for path in store.split_folder.glob("*") if path.suffix != DRAFT_SUFFIX}
    return needed_files(store, factors) | fit_files(store, factors) | of_split


def _find_stale(store: Store, factors: KeyedFactors) -> list[Stale]:
    used, stale = _used_files(store, factors), []
    for folder in sorted(store.folder.glob("*")):
        if _OUR_FOLDER.fullmatch(folder.name):
            files = sorted(set(folder.iterdir()) - used)
            if files:
                stale.append(Stale(folder, files, sum(path.stat().st_size for path in files)))
    return stale


def _remove(stale: list[Stale]) -> None:
    for part in stale:
        for path in part.files:
            path.unlink()
        if not any(part.folder.iterdir()):
            part.folder.rmdir()
