"""What people write: NumPy over dense matrices of log d, with no sizes to search."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import optuna
from threadpoolctl import threadpool_limits

from benchmarks.log_scores import each_request
from factors.folds import UNKNOWN_ITEM
from tests.studies import Study
from tuner import WeightSet
from tuner.ranking.scaling import UNITS_PER_NAT, Column
from tuner.store.store import ShardScores

NOT_A_CANDIDATE = -1e30


class DenseScript:
    """MAP@k on the tuning users, with each factor at the last value of its lists."""

    def __init__(self, study: Study) -> None:
        store, self.k = study.store, study.file.tuned_metric.k
        space = study.standings.space(tuple(study.factors))
        self.names = space.factors
        self.example: WeightSet = space.point(range(2, len(self.names) + 2), [-1] * len(space.axes))
        (fold,) = study.folds.tune
        self.answers = fold.answers
        self.logs = np.empty((len(fold.requests), len(self.names), len(fold.train.allowed)), np.float32)
        rows, chosen = iter(self.logs), {name: self.example.options.get(name, {}) for name in self.names}
        for shard in store.shards("tune"):
            scores = ShardScores(store, study.factors, shard)
            columns = [Column(scores.rows(*choice), scores.scaling(*choice)) for choice in chosen.items()]
            for candidates, log_scores in each_request(scores.requests, columns):
                next(rows)[:] = np.where(candidates, log_scores / UNITS_PER_NAT, NOT_A_CANDIDATE)
        self.n_answers = np.diff(self.answers.starts)
        # An answer that the factors don't know counts in the divisor, and is never a hit.
        answers = (self.answers.of(n) for n in range(len(self.logs)))
        self.held = [items[items != UNKNOWN_ITEM].tolist() for items in answers]

    def counting(self, weights: np.ndarray) -> float:
        """The counting baseline: blend eight users at a time, and count what beats each held-out item."""
        total = 0.0
        for start in range(0, len(self.logs), 8):
            for user, scores in enumerate(weights @ self.logs[start : start + 8], start):
                ranks = sorted(
                    np.count_nonzero(scores[:item] >= scores[item])
                    + np.count_nonzero(scores[item:] > scores[item])
                    for item in self.held[user]
                )
                total += sum(n / (rank + 1) for n, rank in enumerate(ranks, 1) if rank < self.k) / min(
                    self.n_answers[user], self.k
                )
        return total / len(self.logs)

    def argpartition(self, weights: np.ndarray) -> float:
        """Blend, partition, and sort the top k."""
        total, places = 0.0, np.arange(1, self.k + 1)
        for start in range(0, len(self.logs), 64):
            scores = -weights @ self.logs[start : start + 64]
            top = np.argpartition(scores, self.k - 1, axis=1)[:, : self.k]
            top = np.take_along_axis(top, np.argsort(np.take_along_axis(scores, top, axis=1), axis=1), axis=1)
            is_held = np.zeros(scores.shape, bool)
            for row, held in enumerate(self.held[start : start + 64]):
                is_held[row, held] = True
            hits = np.take_along_axis(is_held, top, axis=1)
            divisors = np.minimum(self.n_answers[start : start + 64], self.k)
            total += ((hits.cumsum(axis=1) / places * hits).sum(axis=1) / divisors).sum()
        return total / len(self.logs)

    def seconds(self, method: Callable[[np.ndarray], float], expected: float, repeats: int = 5) -> float:
        """The best of several calls on one core. The method must find the score that we find."""
        weights = np.array(list(self.example.weights.values()), np.float32)
        times = []
        with threadpool_limits(1):
            for _ in range(repeats):
                began = time.perf_counter()
                score = method(weights)
                times.append(time.perf_counter() - began)
        if abs(score - expected) > 0.01 * expected:  # argpartition breaks ties at random
            raise AssertionError(f"the baseline scores {score}, and we score {expected}")
        return min(times)

    def stock_optuna_seconds(self, database: Path, trials: int) -> float:
        """One trial of Optuna's defaults on SQLite, around the argpartition script."""

        def objective(trial: optuna.Trial) -> float:
            return self.argpartition(
                np.array([trial.suggest_float(name, 0, 1) for name in self.names], np.float32)
            )

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(storage=f"sqlite:///{database}", direction="maximize")
        with threadpool_limits(1):
            began = time.perf_counter()
            study.optimize(objective, n_trials=trials)
        return (time.perf_counter() - began) / trials


def own_score(study: Study, script: DenseScript) -> float:
    return next(iter(study.evaluate(script.example).metrics.values()))


def counting_seconds(study: Study) -> float:
    script = DenseScript(study)
    return script.seconds(script.counting, own_score(study, script))
