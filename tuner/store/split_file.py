"""The split as a file in the store, so that workers need neither the user's files nor arrays in tasks."""

from pathlib import Path

from scipy.sparse import csr_array

from factors.data import Attribute, Holdout, Split, Training
from factors.fingerprint import fingerprint
from tuner.store.arrayfile import Arrays, read_arrays, write_arrays

_ATTRIBUTES = ("user_attributes", "item_attributes")
_GROUP_FIELDS = ("users", "starts", "items")


def split_fingerprint(split: Split) -> str:
    arrays, about = _flatten(split)
    return fingerprint(about, list(arrays), *arrays.values())


def write_split_file(path: Path, key: str, split: Split) -> None:
    write_arrays(path, key, *_flatten(split))


def read_split_file(path: Path, key: str) -> Split:
    arrays, about = read_arrays(path, key)
    shape = (len(about["user_ids"]), len(about["item_ids"]))
    for side in _ATTRIBUTES:
        about[side] = {
            name: Attribute(arrays[f"{side}.{name}"], texts) for name, texts in about[side].items()
        }
    # SciPy and Numba want writable arrays, and these are small beside the scores.
    matrix = csr_array((arrays["ones"], arrays["indices"], arrays["indptr"]), shape=shape, copy=True)
    age = arrays["age"].copy() if "age" in arrays else None
    tune, test = (Holdout(*(arrays[f"{name}.{part}"] for part in _GROUP_FIELDS)) for name in ("tune", "test"))
    return Split(Training(matrix=matrix, age=age, allowed=arrays["allowed"].copy(), **about), tune, test)


def _flatten(split: Split) -> tuple[Arrays, dict[str, object]]:
    train, matrix = split.train, split.train.matrix
    arrays: Arrays = {"ones": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}
    arrays["allowed"] = train.allowed
    if train.age is not None:
        arrays["age"] = train.age
    for name, group in (("tune", split.tune), ("test", split.test)):
        arrays |= {f"{name}.{part}": getattr(group, part) for part in _GROUP_FIELDS}
    about = {name: getattr(train, name) for name in ("user_ids", "item_ids", "exclude_seen")}
    for side in _ATTRIBUTES:
        attributes = sorted(getattr(train, side).items())
        arrays |= {f"{side}.{name}": attribute.codes for name, attribute in attributes}
        about[side] = {name: attribute.values for name, attribute in attributes}
    return arrays, about
