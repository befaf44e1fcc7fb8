"""Each request's log scores over all items, for the methods that we compare ourselves with."""

from collections.abc import Iterator, Sequence

from factors.data import Mask
from factors.folds import Requests
from tuner.ranking.contenders import Contenders
from tuner.ranking.log_scores import Scaler
from tuner.ranking.scaling import Column, LogScores


def each_request(requests: Requests, columns: Sequence[Column]) -> Iterator[tuple[Mask, LogScores]]:
    """Yields the candidates, with shape (items,), and the log scores, with shape (columns, items)."""
    scaler = Scaler(columns)
    for n in range(len(requests)):
        candidates = requests.candidates(n)
        yield candidates, scaler.log_scores(n, Contenders(candidates))[0]
