import subprocess
import sys
import zlib

import numpy as np
import pytest

from tuner import TunerError
from tuner.store.arrayfile import DamagedStoreError, read_arrays, write_arrays

ARRAYS = {
    "strided": np.arange(6, dtype="<i8").reshape(2, 3).T,
    "text": np.array(["é", "ab"]),
    "scalar": np.array(0.5, np.float32),
    "empty": np.zeros((0, 3), bool),
}


@pytest.fixture
def path(tmp_path):
    write_arrays(tmp_path / "arrays", "key", ARRAYS, {"a": 1})
    return tmp_path / "arrays"


def test_arrays_come_back_as_they_were(path):
    arrays, about = read_arrays(path, "key")
    assert about == {"a": 1} and list(arrays) == list(ARRAYS)
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(arrays[name], array, strict=True)


def test_any_flipped_bit_or_cut_is_refused(path):
    whole = path.read_bytes()
    for n in range(len(whole)):
        for content in (whole[:n], whole[:n] + bytes([whole[n] ^ 1 << n % 8]) + whole[n + 1 :]):
            path.write_bytes(content)
            with pytest.raises(TunerError):
                read_arrays(path, "key")


@pytest.mark.parametrize(
    ("old", "new"),
    [(b"<i8", b"|O8"), (b"[3, 2]", b"[3,99]"), (b'"key",', b'"yek",'), (b"{", b"[" * 9999)],
    ids=["objects", "too long", "another key", "nested"],
)
def test_a_wrong_header_is_refused_even_with_the_right_checksum(path, old, new):
    content = path.read_bytes()[:-4].replace(old, new, 1)
    path.write_bytes(content + zlib.crc32(content).to_bytes(4))
    with pytest.raises(DamagedStoreError):
        read_arrays(path, "key")


def test_objects_are_not_written(tmp_path):
    with pytest.raises(TypeError):
        write_arrays(tmp_path / "arrays", "key", {"ids": np.array(["a", None])})
    assert not list(tmp_path.iterdir())


def test_it_loads_no_library_but_numpy():
    code = "import sys, tuner.store.arrayfile; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split()
    assert {"numpy", "numba", "scipy", "duckdb", "pydantic", "sqlalchemy"} & set(loaded) == {"numpy"}
