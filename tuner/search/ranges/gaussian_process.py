"""An Optuna sampler for a few costly trials: expected improvement under a Gaussian process.

A model's options often trade off, as ALS's `l2` and `confidence` do, so the good values lie on a slanted
ridge. TPE doesn't follow one in two dozen trials. Optuna's own GPSampler needs PyTorch, and measures distance
only along the axes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution, FloatDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState
from scipy.spatial.distance import cdist
from scipy.special import ndtr

from factors.data import Floats

DRAWN_KERNELS, KEPT_KERNELS = 300, 8  # So few trials can't settle one kernel, so the likeliest are averaged.
TYPICAL_LENGTH, LENGTH_SPREAD = 0.5, 0.7  # of a log-normal prior; a whole range has length 1
TYPICAL_NOISE, NOISE_SPREAD = 0.02, 1.2  # likewise, as a share of the scores' variance
MOST_TRIALS = 256  # Only the best are modelled, since the cost is cubic.
# Each proposal is the best of so many places: some anywhere, and some around the leading trials.
PLACES_ANYWHERE, PLACES_NEARBY, LEADING_TRIALS, NEARBY = 200, 300, 3, 0.15


@dataclass(frozen=True)
class Kernel:
    """A Matérn 5/2 kernel with its own length in each of some directions. Places are rows × dimensions."""

    projection: Floats  # dimensions × dimensions
    noise: float

    @classmethod
    def draw(cls, dimensions: int, random: np.random.Generator) -> "Kernel":
        rotation = np.linalg.qr(random.normal(size=(dimensions, dimensions)))[0]
        lengths = random.lognormal(math.log(TYPICAL_LENGTH), LENGTH_SPREAD, dimensions)
        return cls(rotation / lengths, random.lognormal(math.log(TYPICAL_NOISE), NOISE_SPREAD))

    def between(self, some: Floats, others: Floats) -> Floats:
        distances = math.sqrt(5) * cdist(some @ self.projection, others @ self.projection)
        return np.asarray((1 + distances + distances**2 / 3) * np.exp(-distances))

    def among(self, places: Floats) -> Floats:
        """The covariance of noisy scores at these places."""
        return self.between(places, places) + self.noise * np.eye(len(places))

    def log_likelihood(self, places: Floats, scores: Floats) -> float:
        covariance = self.among(places)
        return float(-scores @ np.linalg.solve(covariance, scores) - np.linalg.slogdet(covariance)[1]) / 2

    def expected_improvement(self, at: Floats, places: Floats, scores: Floats, pending: Floats) -> Floats:
        """One for each row of `at`. A pending place is taken to score what is expected there."""
        weights = np.linalg.solve(self.among(places), scores)
        best = np.append(scores, self.between(pending, places) @ weights).max()
        known = np.vstack([places, pending])
        shared = self.between(known, at)
        variance = 1 - (shared * np.linalg.solve(self.among(known), shared)).sum(axis=0)
        deviation = np.sqrt(np.maximum(variance, 1e-9))
        z = (self.between(at, places) @ weights - best) / deviation
        return np.asarray(deviation * (z * ndtr(z) + np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)))


class GaussianProcessSampler(BaseSampler):
    """Proposes one batch for a study that maximises, and whose parameters all go from 0 to 1."""

    def __init__(self, names: Sequence[str], random: np.random.Generator) -> None:
        self.space: dict[str, BaseDistribution] = dict.fromkeys(names, FloatDistribution(0, 1))
        self._random = random
        self._kernels: list[Kernel] = []

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self.space

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        finished = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        finished = sorted(finished, key=lambda trial: trial.values, reverse=True)[:MOST_TRIALS]
        running = study.get_trials(deepcopy=False, states=[TrialState.RUNNING])
        places, pending = self._places(finished), self._places([other for other in running if other.params])
        scores = np.array([trial.value for trial in finished], float)
        scores = (scores - scores.mean()) / (scores.std() or 1)
        random, dimensions = self._random, len(self.space)
        if not self._kernels:
            drawn = [Kernel.draw(dimensions, random) for _ in range(DRAWN_KERNELS)]
            self._kernels = sorted(drawn, key=lambda k: -k.log_likelihood(places, scores))[:KEPT_KERNELS]
        nearby = random.normal(random.choice(places[:LEADING_TRIALS], PLACES_NEARBY), NEARBY).clip(0, 1)
        at = np.vstack([random.random((PLACES_ANYWHERE, dimensions)), nearby])
        gains = sum(kernel.expected_improvement(at, places, scores, pending) for kernel in self._kernels)
        return dict(zip(self.space, at[np.argmax(gains)].tolist(), strict=True))

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        """Optuna asks for this only if a parameter is outside the `space`."""
        raise KeyError(param_name)

    def _places(self, trials: Sequence[FrozenTrial]) -> Floats:
        rows = [[trial.params[name] for name in self.space] for trial in trials]
        return np.array(rows, float).reshape(len(trials), len(self.space))
