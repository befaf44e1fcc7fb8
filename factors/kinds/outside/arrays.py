"""Scores in NumPy's files: a dense users × items matrix, or embeddings, with a list of IDs for each side."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from factors.data import Indices, Side, Training
from factors.errors import InputError
from factors.factor import Fitted
from factors.fingerprint import fingerprint
from factors.kinds.common.reproducible import for_exact_products
from factors.kinds.outside.finite import as_float32, candidates_of, rankable, refuse_unrankable
from factors.kinds.outside.forms import dense_scores
from factors.kinds.outside.matching import AlignedScores, match
from factors.kinds.outside.survey import Survey, survey_block
from factors.mapping import map_file
from factors.revisions import sampled_users
from factors.tables.reading import read_ids

Arrays = dict[str, NDArray[Any]]

STRIP = 256  # rows fingerprinted at a time, so that a memory-mapped matrix is never copied
SURVEYED_AT_ONCE = 1 << 20  # scores


@dataclass(frozen=True)
class MatchedIds:
    ids: list[str]
    position: Indices  # in the file, for each of the log's users or items; -1 where it has none
    summary: str


def read_score_arrays(
    name: str,
    id_files: Mapping[Side, str | None],
    encoding: str | None,
    missing: Sequence[float],
    train: Training,
) -> AlignedScores:
    """Reads the .npy or .npz file `name`. `id_files` give the IDs that it doesn't hold itself."""
    path = train.folder / name
    arrays = _load(path)
    users, items = (
        _matched_ids(arrays, side, id_files[side], encoding, path, train) for side in ("user", "item")
    )
    fitted: Fitted = {"rows": np.append(users.position, np.int32(-1)), "columns": items.position}
    surveyed, sampled = np.flatnonzero(users.position >= 0).astype(np.int32), 0
    if "scores" in arrays:
        content = _checked(arrays["scores"], str(path), users, len(items.ids))
        fitted["matrix"] = arrays["scores"]
    elif "user_embeddings" in arrays and "item_embeddings" in arrays:
        of_user, of_item = arrays["user_embeddings"], arrays["item_embeddings"]
        content = _checked(of_user, f"{path}, user_embeddings", users, None)
        content += _checked(of_item, f"{path}, item_embeddings", items, of_user.shape[1])
        of_user = _vectors(of_user, f"{path}, user_embeddings", users, users.position)
        of_item = _vectors(of_item, f"{path}, item_embeddings", items, items.position[train.allowed])
        fitted |= {"user_embeddings": of_user, "item_embeddings": for_exact_products(of_item)}
        if float(np.abs(of_user).max()) * float(np.abs(of_item).max()) * of_user.shape[1] < 1e38:
            surveyed = sampled_users(train, users.position >= 0)  # no score can overflow
            sampled = len(surveyed)
    else:
        raise InputError(
            f"{path}: found the arrays {', '.join(arrays)}. "
            "Save scores, or user_embeddings and item_embeddings."
        )

    def survey_of(block: Indices) -> Survey:
        def place(n: int, item: int) -> str:
            row, column = users.position[block[n]], items.position[item]
            if "matrix" in fitted:
                return f'{path}, row {row} ("{users.ids[row]}"), column {column}: {scores[n, item]}'
            return f'{path}: the score of user "{users.ids[row]}" and item "{items.ids[column]}"'

        scores = dense_scores(fitted, block)
        candidates = candidates_of(train.histories.of(block), train.allowed)
        refuse_unrankable(scores, candidates, place)
        infinite = (
            np.count_nonzero(scores < np.finfo(np.float32).min) - len(block) * (items.position < 0).sum()
        )
        return survey_block(rankable(scores), candidates, missing).plus(Survey(masks=int(infinite)))

    size = max(1, SURVEYED_AT_ONCE // max(len(items.ids), len(train.item_ids)))
    blocks = (surveyed[first : first + size] for first in range(0, len(surveyed), size))
    return AlignedScores(
        fitted,
        fingerprint(content, users.position, items.position),
        f"{name}: matched {users.summary} and {items.summary}.",
        reduce(Survey.plus, map(survey_of, blocks), Survey()),
        sampled,
    )


def _load(path: Path) -> Arrays:
    try:
        if path.suffix.lower() == ".npy":
            layout = np.lib.format.open_memmap(path, mode="r")  # Its own mapping holds the file open.
            with path.open("rb") as file:
                memory = map_file(file)
            return {"scores": np.ndarray(layout.shape, layout.dtype, memory, layout.offset, layout.strides)}
        with path.open("rb") as file:
            return dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
    except OSError as error:
        raise InputError(f"{path}: {str(error.strerror).lower()}. Check its name and folder.") from None
    except (ValueError, EOFError, BadZipFile, zlib.error):
        raise InputError(
            f"{path}: damaged, or not plain NumPy arrays. Write it with numpy.save or numpy.savez, and "
            "convert IDs with numpy.array(ids, dtype=str): Python objects are never loaded."
        ) from None


def _matched_ids(
    arrays: Arrays, side: Side, id_file: str | None, encoding: str | None, path: Path, train: Training
) -> MatchedIds:
    key = f"{side}_ids"
    if key in arrays:
        stored = arrays[key].ravel().tolist()
        ids = [
            (one.decode(errors="replace") if isinstance(one, bytes) else str(one)).strip() for one in stored
        ]
    elif id_file:
        path = train.folder / id_file
        ids = read_ids(path, encoding, "factors.NAME.encoding")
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
    """Refuses a wrong shape or type, and fingerprints the array."""
    if array.dtype.kind not in "biuf":
        raise InputError(f"{where}: holds {array.dtype} values. Save real numbers.")
    if array.ndim != 2 or not array.size or array.shape != (len(rows.ids), width or array.shape[1]):
        raise InputError(
            f"{where}: has the shape {array.shape}, not ({len(rows.ids)}, {width or 'dimensions'}). "
            "Its rows must follow the list of IDs."
        )
    return [fingerprint(as_float32(array[first : first + STRIP])) for first in range(0, len(array), STRIP)]


def _vectors(array: NDArray[Any], where: str, rows: MatchedIds, used: Indices) -> NDArray[np.float32]:
    """Embeddings in float32, which is what was fingerprinted. Rows that aren't `used` may hold anything."""

    def place(row: int, column: int) -> str:
        return f'{where}, row {row} ("{rows.ids[row]}"), column {column}: {array[row, column]}'

    refuse_unrankable(np.abs(array), np.isin(np.arange(len(array)), used)[:, None], place)
    return np.nan_to_num(as_float32(array), copy=False, posinf=0, neginf=0)
