"""Ferrari Dacrema et al.'s figures for CiteULike-a."""

import numpy as np
import pytest

from factors.events.log import read_log
from factors.events.options import DataOptions
from factors.events.splitting import split_log
from factors.fitting import FittedFactor
from tests.factors.kinds.logs import dense, factor


@pytest.fixture(scope="module")
def split(shared_data):
    options = DataOptions(events={"path": "train.csv.gz"}, split={"kind": "given", "test": "test.csv.gz"})
    return split_log(read_log(options, shared_data / "citeulike-a"))[0]


def best_300(scores):
    """With ties to the lower index. Sorting only those that can make it is many times faster."""
    contenders = np.flatnonzero(scores >= np.sort(scores)[-300])
    return contenders[np.argsort(-scores[contenders], stable=True)[:300]]


def recalls(subject, folds):
    """Each evaluated user's recall at 50, 100 and 300."""
    score = FittedFactor.fit(subject, folds.tune[0].train).score
    for group in folds.all:
        for first in range(0, len(group.requests.rows), 256):
            users = group.requests.rows[first : first + 256]
            block = dense(score(folds.tune[0].train.histories.of(users))[0])
            block[folds.tune[0].train.matrix[users].nonzero()] = -np.inf
            for n, scores in enumerate(block, first):
                held_out = group.answers.of(n)
                yield np.isin(best_300(scores), held_out).cumsum()[[49, 99, 299]] / len(held_out)


@pytest.mark.parametrize(
    ("kind", "options", "published"),
    [
        ("popularity", {}, [0.0040, 0.0078, 0.0258]),
        ("user-knn", {"similarity": "jaccard", "neighbors": 348, "shrink": 1000}, [0.0806, 0.1207, 0.2034]),
        ("item-knn", {"similarity": "jaccard", "neighbors": 612, "shrink": 93}, [0.0917, 0.1340, 0.2207]),
    ],
)
def test_recall(split, kind, options, published):
    measured = list(recalls(factor(kind, **options), split))
    assert len(measured) == 5139
    np.testing.assert_allclose(np.mean(measured, axis=0), published, rtol=0.02)
