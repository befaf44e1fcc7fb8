"""The store's one file format: a JSON header and plain arrays, with a checksum and no pickle."""

import json
import mmap
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from factors.errors import InputError, TunerError
from factors.files import replacing

STORE_FORMAT = 1
ALIGNMENT = 64

Arrays = dict[str, NDArray[Any]]

_verified: set[tuple[Path, int, int]] = set()


class DamagedStoreError(TunerError):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.path = path

    def __str__(self) -> str:
        return f"The store is damaged: {self.path} is not as it was written. `tuner build` mends it."


def write_arrays(path: Path, key: str, arrays: Mapping[str, NDArray[Any]], about: Any = None) -> None:
    """`key` says what the file holds; a reader that expects another refuses it."""
    layout = [[name, array.dtype.str, array.shape] for name, array in arrays.items()]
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
    """Maps the arrays read-only. Kernels trust their indices, so each process checks a file once."""
    try:
        with path.open("rb") as file:
            header, offset = json.loads(file.readline()), file.tell()
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        version = int(header["format"])
    except (ValueError, KeyError, TypeError):
        raise DamagedStoreError(path) from None
    if version > STORE_FORMAT:
        raise InputError(
            f"{path} has store format {version}, and this dyadic-tuner reads up to {STORE_FORMAT}. "
            "Upgrade it, or use another --dir."
        )
    state = (path, len(memory), path.stat().st_mtime_ns)
    if state not in _verified and zlib.crc32(memoryview(memory)[:-4]).to_bytes(4) != memory[-4:]:
        raise DamagedStoreError(path)
    if header["key"] != key:
        raise DamagedStoreError(path)
    _verified.add(state)
    arrays = {}
    for name, dtype, shape in header["arrays"]:
        offset += -offset % ALIGNMENT
        arrays[name] = np.ndarray(shape, dtype, memory, offset)
        offset += arrays[name].nbytes
    return arrays, header["about"]


def is_sound(path: Path, key: str) -> bool:
    try:
        read_arrays(path, key)
    except (FileNotFoundError, NotADirectoryError, DamagedStoreError):
        return False
    return True
