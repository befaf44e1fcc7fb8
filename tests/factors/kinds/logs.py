"""Small training sets, and a dense view of any block of scores."""

import numpy as np
from scipy.sparse import csr_array, issparse

from factors.data import Training
from factors.factor import SharedRows
from factors.fitting import FittedFactor
from factors.histories import Histories
from factors.kinds import KINDS
from factors.tables.coding import coded

# For each kind, options that suit `random_log` and list several values of all that can be searched.
OPTIONS = {
    "popularity": {"by": "country"},
    "history": {"decay": [1, 0.5]},
    "user-knn": {"similarity": "jaccard", "neighbors": [3, 8, "all"], "shrink": [0, 5]},
    "item-knn": {"neighbors": [4, "all"], "shrink": [0, 5], "decay": [1, 0.5]},
    "transitions": {"window": [3, 1], "decay": [0.6, 1]},
    "affinity": {"attribute": ["tags", "colour"], "separator": "|", "decay": [1, 0.5]},
    "queues": {"attribute": "colour", "min_history": [1, 6], "significance": [1, 0.3]},
    "scores": {"path": ["rank2.npz", "rank3.npz"]},
    "ease": {"l2": [5, 50]},
    "als": {"dimensions": [2, 3], "l2": [1, 0.1], "confidence": [1, 2]},
    "random-walk": {"restart": [0.15, 0.5]},
    "co-visitation": {"window": [1, 3], "neighbors": [6, 30], "hops": [1, 2], "decay": [0.6, 1]},
    "spectral": {"dimensions": [2, 5]},
    "trend": {"half_life": ["1d", "10%"], "baseline": ["3d", "50%"]},
    "item-age": {"since": ["first", "last"], "prefer": ["new", "old"], "midpoint": ["1d", "10%"]},
    "item-value": {"value": "hash(item) % 7"},
    "rarity": {},
}
# Options that the first release didn't have, and that make a kind take other paths.
LATER_OPTIONS = {
    "popularity": {"by": "country", "skip_first": ["24h", "2d"]},
    "user-knn": {"neighbors": [3, "all"], "damping": [0, 0.3], "decay": [1, 0.6]},
    "item-knn": {"neighbors": [4, "all"], "damping": [0.5, 1]},
    "ease": {"l2": [5, 50], "max_items": 23},
}


def training(times, *, users=None, items=None, ordered=True, exclude_seen=True, **fields):
    """`times` is users × items: on which day the user had the item, or 0 for never."""
    times = np.asarray(times)
    matrix = csr_array(times.astype(np.int32))
    rows, _ = matrix.nonzero()
    histories = Histories(
        users=np.arange(len(times), dtype=np.int32),
        starts=matrix.indptr,
        items=matrix.indices,
        n_items=times.shape[1],
        steps=matrix.data if ordered else None,
        elapsed=86_400.0 * np.arange(times.max() + 1)[::-1] if ordered else None,
        values={
            "one": np.ones(len(rows), np.float32),
            "mood": np.float32(1 + rows % 3),
            "early": matrix.data < 4,
        },
        exclude_seen=exclude_seen,
    )
    return Training(
        user_ids=[f"u{n}" for n in range(times.shape[0])],
        item_ids=[f"i{n}" for n in range(times.shape[1])],
        histories=histories,
        user_attributes={name: coded(cells) for name, cells in (users or {}).items()},
        item_attributes={name: coded(cells) for name, cells in (items or {}).items()},
        **{"allowed": np.ones(times.shape[1], bool)} | fields,
    )


def random_log(seed, height=40, width=24):
    """Short histories, so ties abound. User 0 and item 0 are empty, and the last two items are alike."""
    random = np.random.default_rng(seed)
    times = random.integers(1, 6, (height, width)) * (
        random.random((height, width)) < random.random(width) / 3
    )
    colours = list(random.choice(["red", "green", "blue", None], width))
    tags = ["|".join(random.choice(list("abcdefgh"), random.integers(4))) or None for _ in range(width)]
    times[1:4, -2] = 2
    times[0], times[:, 0] = 0, 0
    times[:, -1], colours[-1], tags[-1] = times[:, -2], colours[-2], tags[-2]
    countries = [None, *random.choice(["de", "fr", "it", None], height - 1)]
    return times, {"users": {"country": countries}, "items": {"colour": colours, "tags": tags}}


def with_outside_models(train):
    """Saves what a user's own model might: truncated SVDs of the training matrix."""
    matrix = train.matrix.toarray()
    for rank in (2, 3):
        basis = np.linalg.svd(matrix)[0][:, :rank] * matrix.any(axis=1, keepdims=True)
        embeddings = {"user_embeddings": basis, "item_embeddings": (matrix.T @ basis).round(4)}
        np.savez(
            train.folder / f"rank{rank}.npz", user_ids=train.user_ids, item_ids=train.item_ids, **embeddings
        )
    return train


def factor(kind, **options):
    return KINDS[kind].model_validate({"kind": kind, **options})


def dense(block, missing=0.0):
    if isinstance(block, SharedRows):
        return block.rows[block.row_of]
    if not issparse(block):
        return np.where(block == -np.inf, np.float32(missing), block)
    entries = block.tocoo()
    assert len(set(zip(entries.row, entries.col, strict=True))) == block.nnz
    scores = np.full(block.shape, missing, block.dtype)
    scores[entries.row, entries.col] = entries.data
    return scores


def all_scores(factor, train, missing=0.0):
    """Variants × users × items."""
    factor.check(train)
    blocks = FittedFactor.fit(factor, train).score(train.histories)
    return np.array([dense(block, missing) for block in blocks])
