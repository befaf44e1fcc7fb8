"""Scores in NumPy's files: a dense users × items matrix, or embeddings, with a list of IDs for each side."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from factors.data import Indices, Side, Training
from factors.errors import InputError
from factors.fingerprint import fingerprint
from factors.kinds.common.embeddings import for_exact_products
from factors.kinds.outside.finite import finite_float32
from factors.kinds.outside.matching import Model, match
from factors.tables.table import read_ids

Arrays = dict[str, NDArray[Any]]
RowScores = Callable[[Indices], NDArray[np.float32]]  # from rows of the file to all its columns

STRIP = 256  # rows checked at a time, so that a memory-mapped matrix is never copied


@dataclass(frozen=True)
class MatchedIds:
    ids: list[str]
    position: Indices  # in the file, for each of the log's users or items; -1 where it has none
    summary: str


def read_score_arrays(name: str, id_files: Mapping[Side, str | None], train: Training) -> Model:
    path = train.folder / name
    arrays = _load(path)
    users, items = (_matched_ids(arrays, side, id_files[side], path, train) for side in ("user", "item"))
    if "scores" in arrays:
        content = _checked(arrays["scores"], str(path), users, len(items.ids))
        rows = _matrix_rows(arrays["scores"])
    elif "user_embeddings" in arrays and "item_embeddings" in arrays:
        of_user, of_item = arrays["user_embeddings"], arrays["item_embeddings"]
        content = _checked(of_user, f"{path}, user_embeddings", users, None)
        content += _checked(of_item, f"{path}, item_embeddings", items, of_user.shape[1])
        rows = _embedding_rows(of_user, of_item, path, users, items)
    else:
        raise InputError(
            f"{path}: found the arrays {', '.join(arrays)}. "
            "Save scores, or user_embeddings and item_embeddings."
        )

    def score(block: Indices) -> NDArray[np.float32]:
        positions = users.position[block]
        scores = np.full((len(block), len(items.position)), -np.inf, np.float32)
        scores[positions >= 0] = rows(positions[positions >= 0]).take(items.position, axis=1)
        scores[:, items.position < 0] = -np.inf
        return scores

    summary = f"{name}: matched {users.summary} and {items.summary}."
    return Model(score, fingerprint(content, users.position, items.position), summary)


def _load(path: Path) -> Arrays:
    try:
        if path.suffix.lower() == ".npy":
            return {"scores": np.lib.format.open_memmap(path, mode="r")}
        with path.open("rb") as file:
            return dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
    except OSError as error:
        raise InputError(f"{path}: {str(error.strerror).lower()}. Check its name and folder.") from None
    except (ValueError, EOFError, BadZipFile, zlib.error):
        raise InputError(
            f"{path}: damaged, or not plain NumPy arrays. Write it with numpy.save or numpy.savez, and "
            "convert IDs with numpy.array(ids, dtype=str): Python objects are never loaded."
        ) from None


def _matched_ids(arrays: Arrays, side: Side, id_file: str | None, path: Path, train: Training) -> MatchedIds:
    key = f"{side}_ids"
    if key in arrays:
        stored = arrays[key].ravel().tolist()
        ids = [
            (one.decode(errors="replace") if isinstance(one, bytes) else str(one)).strip() for one in stored
        ]
    elif id_file:
        path = train.folder / id_file
        ids = read_ids(path)
    else:
        raise InputError(f"{path}: no {side} IDs. Set {key} to a file of them, or save {key} in an .npz.")
    found = match(ids, side, train, path)
    matched = np.flatnonzero(found.index >= 0)
    position = np.full(len(train.user_ids if side == "user" else train.item_ids), -1, np.int32)
    position[found.index[matched]] = matched
    if len(repeated := matched[position[found.index[matched]] != matched]):
        raise InputError(f'{path}: the {side} "{ids[repeated[0]]}" is listed twice. List each ID once.')
    return MatchedIds(ids, position, found.summary)


def _checked(array: NDArray[Any], where: str, rows: MatchedIds, width: int | None) -> list[str]:
    """Refuses a wrong shape or value, and fingerprints the array in the same pass."""
    if array.dtype.kind not in "biuf":
        raise InputError(f"{where}: holds {array.dtype} values. Save real numbers.")
    if array.ndim != 2 or not array.size or array.shape != (len(rows.ids), width or array.shape[1]):
        raise InputError(
            f"{where}: has the shape {array.shape}, not ({len(rows.ids)}, {width or 'dimensions'}). "
            "Its rows must follow the list of IDs."
        )

    def strip(first: int) -> NDArray[np.float32]:
        def place(row: int, column: int) -> str:
            row += first
            return f'{where}, row {row} ("{rows.ids[row]}"), column {column}: {array[row, column]}'

        return finite_float32(array[first : first + STRIP], place)

    return [fingerprint(strip(first)) for first in range(0, len(array), STRIP)]


def _matrix_rows(matrix: NDArray[Any]) -> RowScores:
    return lambda rows: np.asarray(matrix[rows], np.float32)


def _embedding_rows(
    of_user: NDArray[Any], of_item: NDArray[Any], path: Path, users: MatchedIds, items: MatchedIds
) -> RowScores:
    # Through float32, which is what was fingerprinted.
    exact_items = for_exact_products(of_item.astype(np.float32))

    def score(rows: Indices) -> NDArray[np.float32]:
        def place(row: int, column: int) -> str:
            return f'{path}: the score of user "{users.ids[rows[row]]}" and item "{items.ids[column]}"'

        return finite_float32(for_exact_products(of_user[rows].astype(np.float32)) @ exact_items.T, place)

    return score
