"""Finds the parts of a study's store that it no longer uses. Trials live elsewhere."""

import re
from dataclasses import dataclass
from pathlib import Path

from factors.files import DRAFT_SUFFIX
from tuner.store.building import fit_files, needed_files
from tuner.store.keyed import KeyedFactors
from tuner.store.locking import alone_in
from tuner.store.store import Store

_OUR_FOLDER = re.compile(r"[a-z-]+-[0-9a-f]{16}")


@dataclass(frozen=True)
class Stale:
    """The unused files in one folder of the store, and their size in bytes."""

    folder: Path
    files: list[Path]
    size: int


def clean_store(store: Store, factors: KeyedFactors, *, dry_run: bool) -> list[Stale]:
    """Lists the files that these factors don't use, and removes them unless this is a dry run."""
    if not store.folder.exists():
        return []
    with alone_in(store.folder):
        stale = _find_stale(store, factors)
        if not dry_run:
            for unused in stale:
                _remove(unused)
    return stale


def _find_stale(store: Store, factors: KeyedFactors) -> list[Stale]:
    used = needed_files(store, factors) | fit_files(store, factors)
    used |= {path for path in store.split_folder.glob("*") if path.suffix != DRAFT_SUFFIX}
    stale = []
    for folder in sorted(store.folder.glob("*")):
        if _OUR_FOLDER.fullmatch(folder.name) and (files := sorted(set(folder.iterdir()) - used)):
            stale.append(Stale(folder, files, sum(path.stat().st_size for path in files)))
    return stale


def _remove(stale: Stale) -> None:
    for path in stale.files:
        path.unlink()
    if not any(stale.folder.iterdir()):
        stale.folder.rmdir()
