"""The file format of stores and saved models: a JSON header and plain arrays, with a checksum and no pickle.

NumPy's own formats won't do: .npy holds one array and no checksum, and .npz can't be mapped.
"""

import json
import os
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from factors.errors import InputError, TunerError
from factors.files import replacing
from factors.mapping import map_file

STORE_FORMAT = 1
ALIGNMENT = 64

Arrays = dict[str, NDArray[Any]]

_verified: set[tuple[Path, str, int, int, int]] = set()


class DamagedStoreError(TunerError):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.path = path

    def __str__(self) -> str:
        return f"The store is damaged: {self.path} is not as it was written. `tuner build` repairs it."


def write_arrays(path: Path, key: str, arrays: Mapping[str, NDArray[Any]], about: Any = None) -> None:
    """Writes arrays and the JSON value `about`. A reader that expects another `key` refuses the file."""
    layout = [[name, _plain(array.dtype).str, array.shape] for name, array in arrays.items()]
    header = json.dumps({"format": STORE_FORMAT, "key": key, "arrays": layout, "about": about})
    parts: Iterable[Any] = (f"{header}\n".encode(), *map(np.ascontiguousarray, arrays.values()))
    checksum = 0
    with replacing(path) as draft, draft.open("wb") as file:
        for part in parts:
            file.write(part)
            padding = bytes(-file.tell() % ALIGNMENT)
            file.write(padding)
            checksum = zlib.crc32(padding, zlib.crc32(part, checksum))
        file.write(checksum.to_bytes(4))


def read_arrays(path: Path, key: str) -> tuple[Arrays, Any]:
    """Returns the arrays, mapped read-only, and the file's `about`.

    Compiled code trusts the indices in them, so each process verifies a file's checksum once.
    """
    try:
        with path.open("rb") as file:
            header, offset = json.loads(file.readline()), file.tell()
            memory, stat = map_file(file), os.fstat(file.fileno())
        if header["format"] > STORE_FORMAT:
            raise InputError(
                f"{path} has store format {header['format']}, and this dyadic-tuner reads up to "
                f"{STORE_FORMAT}. Upgrade it."
            )
        state = _state(path, key, stat)
        if state not in _verified and zlib.crc32(memory[:-4].data).to_bytes(4) != memory[-4:].tobytes():
            raise DamagedStoreError(path)
        if header["key"] != key:
            raise DamagedStoreError(path)
        arrays: Arrays = {}
        for name, dtype, shape in header["arrays"]:
            offset += -offset % ALIGNMENT
            arrays[name] = np.ndarray(shape, _plain(np.dtype(dtype)), memory, offset)
            offset += arrays[name].nbytes
        _verified.add(state)
        return arrays, header["about"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise DamagedStoreError(path) from None


def _state(path: Path, key: str, stat: os.stat_result) -> tuple[Path, str, int, int, int]:
    return path, key, stat.st_ino, stat.st_size, stat.st_ctime_ns


def _plain(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Refuses all but numbers and text. Objects are addresses, which would crash another process."""
    if dtype.kind not in "biufSU":
        raise TypeError(f"An array file holds numbers and text, not {dtype}.")
    return dtype


def is_sound(path: Path, key: str) -> bool:
    try:
        if _state(path, key, path.stat()) not in _verified:
            read_arrays(path, key)
    except (FileNotFoundError, NotADirectoryError, DamagedStoreError):
        return False
    return True
