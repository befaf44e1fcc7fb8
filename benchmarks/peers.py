"""The cost of one weight vector in irspack and ranx, on the reference workload's factors, for MAP@100."""

import math
import time
from pathlib import Path

import numba
import numpy as np
import ranx
from irspack import Evaluator
from irspack.recommenders.base import BaseRecommender
from scipy.sparse import csr_matrix

from benchmarks import STUDIES
from benchmarks.baselines import DenseScript, own_score
from benchmarks.searches import time_search, variant_of
from benchmarks.tables import markdown

K = 100


class Blended(BaseRecommender, register_class=False):
    def __init__(self, logs: np.ndarray, weights: np.ndarray) -> None:
        super().__init__(csr_matrix((len(logs), logs.shape[2])))
        self.logs, self.weights = logs, weights

    def _learn(self) -> None:
        """There is nothing to fit."""

    def get_score(self, users: np.ndarray) -> np.ndarray:
        return self.weights @ self.logs[users]

    def get_score_block(self, begin: int, end: int) -> np.ndarray:
        return self.weights @ self.logs[begin:end]


def run(data: Path, work: Path) -> str:
    study = variant_of(STUDIES / "amazon-sports.toml", data / "amazon-sports", work, f"map@{K}")
    ours, script = time_search(study).trial, DenseScript(study)
    answers, shape = script.answers, (len(script.logs), script.logs.shape[2])
    truth = csr_matrix((np.ones(len(answers.items)), answers.items, answers.starts), shape)
    evaluator = Evaluator(truth, cutoff=K, target_metric="map", n_threads=1, mb_size=32)
    irspack = script.seconds(
        lambda w: evaluator.get_target_score(Blended(script.logs, w)), own_score(study, script), 3
    )
    seconds = {
        "dyadic-tuner, with sampling and SQL": ours,
        "irspack's evaluator with a NumPy blend": irspack,
        f"ranx `optimize_fusion`, on each factor's top {K} only": _ranx_seconds(script),
    }
    rows = [[name, f"{cost * 1e3:,.2f} ms", f"{cost / ours:,.0f}×"] for name, cost in seconds.items()]
    return markdown(["One core", "A weight vector", "Ratio"], rows)


def _ranx_seconds(script: DenseScript) -> float:
    numba.set_num_threads(1)
    qrels = ranx.Qrels({str(user): dict.fromkeys(map(str, held), 1) for user, held in enumerate(script.held)})
    runs = []
    for factor, name in enumerate(script.names):
        lists = {}
        for user, scores in enumerate(script.logs[:, factor]):
            lists[str(user)] = {str(item): float(scores[item]) for item in np.argpartition(-scores, K)[:K]}
        runs.append(ranx.Run(lists, name=name))

    def optimise(steps: int) -> float:
        began = time.perf_counter()
        ranx.optimize_fusion(
            qrels, runs, norm="max", method="wsum", metric=f"map@{K}", step=1 / steps, show_progress=False
        )
        return (time.perf_counter() - began) / math.comb(steps + len(runs) - 1, steps)

    optimise(1)  # compiles
    return optimise(2)
