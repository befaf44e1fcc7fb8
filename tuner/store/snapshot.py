"""Folds or a log as plain arrays and JSON, so that workers and later commands needn't read the tables."""

import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from factors.fingerprint import fingerprint
from tuner.store.arrayfile import Arrays, read_arrays, write_arrays

Shared = Mapping[str, object]  # objects that are left out, and that the reader supplies under the same names


class Snapshot:
    """Nested dataclasses, taken apart into arrays and JSON. An object that appears twice is kept once."""

    def __init__(self, root: object, shared: Shared) -> None:
        self._arrays: Arrays = {}
        self._names = {id(thing): name for name, thing in shared.items()}
        self._about = self._flatten(root, "root")

    @property
    def fingerprint(self) -> str:
        # Only a cache depends on this key, so the bytes are hashed as they are, which is quicker.
        arrays = map(np.ascontiguousarray, self._arrays.values())
        return fingerprint(self._about, [(a.dtype.str, a.shape, sha256(a.data).hexdigest()) for a in arrays])

    @property
    def n_bytes(self) -> int:
        return len(json.dumps(self._about)) + sum(array.nbytes for array in self._arrays.values())

    def write(self, path: Path, key: str) -> None:
        write_arrays(path, key, self._arrays, self._about)

    def _flatten(self, thing: Any, name: str) -> Any:
        if id(thing) in self._names:
            return {"same": self._names[id(thing)]}
        if isinstance(thing, np.ndarray):
            self._arrays[name := str(len(self._arrays))] = thing
            return {"array": name}
        if isinstance(thing, dict):
            return {"dict": [[key, self._flatten(value, f"{name}.{key}")] for key, value in thing.items()]}
        if type(thing) is tuple:
            return {"tuple": [self._flatten(value, f"{name}.{n}") for n, value in enumerate(thing)]}
        if not is_dataclass(thing):
            return {"plain": thing}
        self._names[id(thing)] = name
        state = {field.name: getattr(thing, field.name) for field in fields(thing)}
        if hasattr(thing, "fingerprint"):  # It is slow to compute again.
            state["fingerprint"] = thing.fingerprint
        return {"class": type(thing).__name__, "name": name, "state": self._flatten(state, name)}


def read_snapshot(path: Path, key: str, shared: Shared, classes: tuple[type, ...]) -> Any:
    """Builds only the given classes. Arrays are mapped read-only."""
    arrays, about = read_arrays(path, key)
    known, by_name = dict(shared), {kind.__name__: kind for kind in classes}

    def rebuild(node: dict[str, Any]) -> Any:
        match node:
            case {"same": name}:
                return known[name]
            case {"array": name}:
                return arrays[name]
            case {"dict": entries}:
                return {key: rebuild(value) for key, value in entries}
            case {"tuple": values}:
                return tuple(map(rebuild, values))
            case {"class": kind, "name": name, "state": state}:
                known[name] = object.__new__(by_name[kind])
                vars(known[name]).update(rebuild(state))
                return known[name]
        return node["plain"]

    return rebuild(about)
