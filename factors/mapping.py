"""Maps files into memory without keeping them open.

Python's `mmap` holds a file descriptor for each mapping until 3.13. A study maps a file for every variant of
every factor, and macOS allows a process only 256 descriptors by default.
"""

import ctypes
import mmap
import os
import sys
import weakref
from functools import cache
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

_MAP_FAILED = ctypes.c_void_p(-1).value


def map_file(file: BinaryIO) -> NDArray[np.uint8]:
    """Returns the bytes of a file that isn't empty, read-only. The last view of them unmaps them."""
    if sys.platform == "win32":  # Its mappings hold handles, which have no such limit.
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
    return np.asarray(_Mapping(file))


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only view. Mapped arrays are read-only, and Numba would compile again for writable ones."""
    view = array.view()
    view.setflags(write=False)
    return view


class _Mapping:
    """Owns mapped memory, and describes it to NumPy."""

    def __init__(self, file: BinaryIO) -> None:
        size = os.fstat(file.fileno()).st_size
        address = _libc().mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
        if address == _MAP_FAILED:
            code = ctypes.get_errno()
            raise OSError(code, os.strerror(code), file.name)
        self.__array_interface__ = {"version": 3, "data": (address, True), "shape": (size,), "typestr": "|u1"}
        # At exit another thread may still be reading, so the system is left to unmap it.
        weakref.finalize(self, _libc().munmap, address, size).atexit = False


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    pointer, size, number = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    libc.mmap.argtypes, libc.mmap.restype = (pointer, size, number, number, number, ctypes.c_long), pointer
    libc.munmap.argtypes = (pointer, size)
    return libc
