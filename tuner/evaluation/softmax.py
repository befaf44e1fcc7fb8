"""Fits a linear score that puts each held-out item above its rivals, with a cross-validated penalty.

The loss of a held-out item is log(1 + Σ exp(rival − item)). It is convex, so Newton's method needs few steps.
"""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from factors.data import Mask
from tuner.ranking.blend import Floats

Singles = NDArray[np.float32]

CLOSE_ENOUGH = 0.5  # twice the loss that a further step would save, in all
MOST_STEPS = 20
REFINEMENTS = 2


class Slope(NamedTuple):
    losses: Floats  # of each held-out item
    gradient: Floats
    hessian: Floats


@dataclass(frozen=True)
class Fold:
    features: Singles  # users × places × features
    users: NDArray[np.intp]  # of each held-out item
    places: NDArray[np.intp]
    contest: Mask  # held-out items × places: itself and its rivals
    weights: Floats

    def scores(self, coefficients: Floats) -> Singles:
        flat = self.features.reshape(-1, len(coefficients)) @ coefficients.astype(np.float32)
        return flat.reshape(self.features.shape[:2])

    def slope(self, coefficients: Floats, *, curved: bool = True) -> Slope:
        n_users, width, n_features = self.features.shape
        flat, held = self.features.reshape(-1, n_features), np.arange(len(self.users))
        scores = np.where(self.contest, self.scores(coefficients)[self.users], np.float32(-np.inf))
        scores -= scores.max(axis=1, keepdims=True)
        chances = np.exp(np.maximum(scores, -30)) * self.contest  # subnormal numbers are slow
        totals = chances.sum(axis=1)
        chances /= totals[:, None]
        columns = (self.users[:, None] * width + np.arange(width)).ravel()
        shape, weights = (len(held), n_users * width), self.weights.astype(np.float32)
        softmax = csr_array((chances.ravel(), columns, np.arange(len(held) + 1) * width), shape=shape)
        mass = softmax.T @ weights
        gradient = mass @ flat - weights @ self.features[self.users, self.places]
        hessian = np.empty((0, 0))
        if curved:
            spread, means = flat * np.sqrt(mass)[:, None], (softmax @ flat) * np.sqrt(weights)[:, None]
            hessian = (spread.T @ spread).astype(np.float64) - means.T @ means
        losses = self.weights * (np.log(totals) - scores[held, self.places])
        return Slope(losses, gradient.astype(np.float64), hessian)


class Fit(NamedTuple):
    penalty: float
    coefficients: Floats
    without: list[Floats]  # each fold: the coefficients that the other folds give
    slopes: list[Slope]


def cross_validated(folds: Sequence[Fold], ridges: Mapping[float, Floats], threads: Executor) -> Fit:
    """`ridges` has what each penalty means for each feature. The strongest comes first."""
    fits, losses = [], []
    for fit in _path(folds, ridges, threads):
        fits.append(fit)
        held_out = threads.map(lambda fold, other: fold.slope(other, curved=False).losses, folds, fit.without)
        losses.append(np.concatenate(list(held_out)))
        if len(losses) > 1 and losses[-1].sum() > losses[-2].sum():
            break
    # The strongest penalty within a standard error of the best: it holds up better on later events.
    excess = np.array(losses) - min(losses, key=np.sum)
    as_good = excess.mean(axis=1) <= excess.std(axis=1) / np.sqrt(excess.shape[1])
    chosen = fits[as_good.argmax()]
    return _refined(chosen, folds, ridges[chosen.penalty], threads)


def _path(folds: Sequence[Fold], ridges: Mapping[float, Floats], threads: Executor) -> Iterator[Fit]:
    """Each penalty starts from the last one's solution, and leaving out a fold is one step from its own."""
    coefficients = np.zeros(folds[0].features.shape[2])
    slopes = list(threads.map(Fold.slope, folds, repeat(coefficients)))
    for penalty, ridge in ridges.items():
        for _ in range(MOST_STEPS):
            step, saving = _step(slopes, slopes, coefficients, ridge)
            if saving < CLOSE_ENOUGH:
                break
            before = _total(slopes, coefficients, ridge)
            for length in 0.5 ** np.arange(10):
                tried = coefficients - length * step
                slopes = list(threads.map(Fold.slope, folds, repeat(tried)))
                if _total(slopes, tried, ridge) < before:
                    break
            coefficients = tried
        others = (slopes[:n] + slopes[n + 1 :] for n in range(len(folds)))
        without = [coefficients - _step(rest, rest, coefficients, ridge)[0] for rest in others]
        yield Fit(penalty, coefficients, without, slopes)


def _refined(fit: Fit, folds: Sequence[Fold], ridge: Floats, threads: Executor) -> Fit:
    """Further steps on the other folds alone, so that nothing of a fold is left in what scores it."""

    def without(n: int) -> Floats:
        coefficients = fit.without[n]
        for _ in range(REFINEMENTS):
            slopes = [fold.slope(coefficients, curved=False) for fold in (*folds[:n], *folds[n + 1 :])]
            step, _ = _step(slopes, fit.slopes[:n] + fit.slopes[n + 1 :], coefficients, ridge)
            coefficients = coefficients - step
        return coefficients

    return fit._replace(without=list(threads.map(without, range(len(folds)))))


def _step(
    slopes: Sequence[Slope], curves: Sequence[Slope], coefficients: Floats, ridge: Floats
) -> tuple[Floats, float]:
    gradient = sum(slope.gradient for slope in slopes) + ridge * coefficients
    step = np.linalg.solve(sum(curve.hessian for curve in curves) + np.diag(ridge), gradient)
    return step.astype(np.float64), float(gradient @ step)


def _total(slopes: Sequence[Slope], coefficients: Floats, ridge: Floats) -> float:
    return float(sum(slope.losses.sum() for slope in slopes) + ridge @ coefficients**2 / 2)
