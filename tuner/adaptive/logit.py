"""Fits a conditional logit model with an L2 penalty, which cross-validation chooses.

The loss of a chosen item is log(1 + Σ exp(alternative's score − its score)). The loss is convex, so Newton's
method needs few steps.
"""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from factors.data import Floats

TOLERANCE = 0.5  # Newton's method stops when its decrement, twice the loss that a step saves, is below this.
MOST_STEPS = 20
REFINEMENTS = 2
LEAST_WALD_STATISTIC = 6  # Two features of pure noise reach it one time in twenty.


class Derivatives(NamedTuple):
    """The weighted loss of one part of the data at some coefficients, without the penalty."""

    losses: Floats  # (choices,)
    gradient: Floats  # (features,), of the sum of the losses
    hessian: Floats  # (features, features), or empty if it wasn't asked for


@dataclass(frozen=True)
class ChoiceData:
    """One part of the data for cross-validation.

    A choice is one item that was chosen over some alternatives. A request may have several choices.
    """

    features: NDArray[np.float32]  # requests × items × features
    requests: NDArray[np.intp]  # for each choice, its request
    chosen: NDArray[np.intp]  # for each choice, its item's place in that request
    offered: NDArray[np.bool_]  # choices × items: the chosen item and its alternatives
    weights: Floats  # one for each choice

    def derivatives(self, coefficients: Floats, *, with_hessian: bool = True) -> Derivatives:
        n_requests, n_items, n_features = self.features.shape
        flat, choices = self.features.reshape(-1, n_features), np.arange(len(self.requests))
        scores = (flat @ coefficients.astype(np.float32)).reshape(n_requests, n_items)
        scores = np.where(self.offered, scores[self.requests], np.float32(-np.inf))
        scores -= scores.max(axis=1, keepdims=True)
        chances = np.exp(np.maximum(scores, -30)) * self.offered  # Subnormal numbers are slow.
        totals = chances.sum(axis=1)
        chances /= totals[:, None]
        # `softmax` is choices × rows of `flat`. It puts each choice's chances at its request's items.
        columns = (self.requests[:, None] * n_items + np.arange(n_items)).ravel()
        shape, weights = (len(choices), n_requests * n_items), self.weights.astype(np.float32)
        softmax = csr_array((chances.ravel(), columns, np.arange(len(choices) + 1) * n_items), shape=shape)
        expected_counts = softmax.T @ weights  # how often the model would choose each row of `flat`
        gradient = expected_counts @ flat - weights @ self.features[self.requests, self.chosen]
        hessian = np.empty((0, 0))
        if with_hessian:
            # This is the features' covariance under each choice's chances, E[xxᵀ] − E[x]E[x]ᵀ, summed.
            scaled = flat * np.sqrt(expected_counts)[:, None]
            means = (softmax @ flat) * np.sqrt(weights)[:, None]
            hessian = (scaled.T @ scaled).astype(np.float64) - means.T @ means
        losses = self.weights * (np.log(totals) - scores[choices, self.chosen])
        return Derivatives(losses, gradient.astype(np.float64), hessian)


class LogitFit(NamedTuple):
    """The fit at one penalty."""

    penalty: float
    coefficients: Floats  # (features,), fitted on all the parts
    left_out: list[Floats]  # for each part, the coefficients that the other parts give
    derivatives: list[Derivatives]  # for each part, at `coefficients`


def cross_validated(
    parts: Sequence[ChoiceData], ridges: Mapping[float, Floats], threads: Executor
) -> LogitFit:
    """Tries weaker and weaker penalties until the loss on left-out parts rises, and returns the chosen fit.

    `ridges` maps each penalty, the strongest first, to its L2 weight for each coefficient: (features,).
    """

    def losses_of(part: ChoiceData, coefficients: Floats) -> Floats:
        return part.derivatives(coefficients, with_hessian=False).losses

    fits, losses = [], []
    for fit in _regularisation_path(parts, ridges, threads):
        fits.append(fit)
        losses.append(np.concatenate(list(threads.map(losses_of, parts, fit.left_out))))
        if len(losses) > 1 and losses[-1].sum() > losses[-2].sum():
            break
    # The strongest penalty within a standard error of the best holds up better on later events.
    excess = np.array(losses) - min(losses, key=np.sum)
    as_good = excess.mean(axis=1) <= excess.std(axis=1) / np.sqrt(excess.shape[1])
    chosen = fits[as_good.argmax()]
    return _refined(chosen, parts, ridges[chosen.penalty], threads)


def informative_groups(
    parts: Sequence[ChoiceData], ridge: Floats, groups: Sequence[slice], threads: Executor
) -> list[bool]:
    """Says which groups of features survive backward elimination by Wald's test. Other features all stay.

    One fit is enough, since its Hessian tells how the other coefficients move when a group is dropped.
    """
    fit = next(_regularisation_path(parts, {1: ridge}, threads))
    covariance = np.linalg.inv(sum(part.hessian for part in fit.derivatives) + np.diag(ridge))
    coefficients, remaining = fit.coefficients, dict(enumerate(groups))
    while remaining:
        statistics = {
            n: coefficients[group] @ np.linalg.solve(covariance[group, group], coefficients[group])
            for n, group in remaining.items()
        }
        weakest = min(statistics, key=statistics.__getitem__)
        if statistics[weakest] >= LEAST_WALD_STATISTIC:
            break
        group = remaining.pop(weakest)
        regression = np.linalg.solve(covariance[group, group], covariance[group]).T
        coefficients = coefficients - regression @ coefficients[group]
        covariance = covariance - regression @ covariance[group]
    return [n in remaining for n in range(len(groups))]


def _regularisation_path(
    parts: Sequence[ChoiceData], ridges: Mapping[float, Floats], threads: Executor
) -> Iterator[LogitFit]:
    """Fits all the parts at each penalty, starting from the solution for the penalty before.

    The fit without a part is approximated by one Newton step from that solution, on the other parts alone.
    """
    coefficients = np.zeros(parts[0].features.shape[2])
    current = list(threads.map(ChoiceData.derivatives, parts, repeat(coefficients)))
    for penalty, ridge in ridges.items():
        for _ in range(MOST_STEPS):
            step, decrement = _newton_step(current, current, coefficients, ridge)
            if decrement < TOLERANCE:
                break
            before = _penalised_loss(current, coefficients, ridge)
            for length in 0.5 ** np.arange(10):  # The step is halved until the loss falls.
                tried = coefficients - length * step
                cheap = threads.map(partial(ChoiceData.derivatives, with_hessian=False), parts, repeat(tried))
                if _penalised_loss(list(cheap), tried, ridge) < before:
                    break
            coefficients = tried
            current = list(threads.map(ChoiceData.derivatives, parts, repeat(coefficients)))
        others = (current[:n] + current[n + 1 :] for n in range(len(parts)))
        left_out = [coefficients - _newton_step(rest, rest, coefficients, ridge)[0] for rest in others]
        yield LogitFit(penalty, coefficients, left_out, current)


def _refined(fit: LogitFit, parts: Sequence[ChoiceData], ridge: Floats, threads: Executor) -> LogitFit:
    """Takes further steps on the other parts alone, so that no trace of a part is in what scores it."""

    def leave_out(n: int) -> Floats:
        coefficients, hessians = fit.left_out[n], fit.derivatives[:n] + fit.derivatives[n + 1 :]
        for _ in range(REFINEMENTS):
            others = (*parts[:n], *parts[n + 1 :])
            gradients = [part.derivatives(coefficients, with_hessian=False) for part in others]
            coefficients = coefficients - _newton_step(gradients, hessians, coefficients, ridge)[0]
        return coefficients

    return fit._replace(left_out=list(threads.map(leave_out, range(len(parts)))))


def _newton_step(
    gradients: Sequence[Derivatives], hessians: Sequence[Derivatives], coefficients: Floats, ridge: Floats
) -> tuple[Floats, float]:
    """Returns the step to subtract, and its Newton decrement.

    Hessians are slow to compute, so they may be those of earlier coefficients than the gradients are.
    """
    gradient = sum(part.gradient for part in gradients) + ridge * coefficients
    step = np.linalg.solve(sum(part.hessian for part in hessians) + np.diag(ridge), gradient)
    return step.astype(np.float64), float(gradient @ step)


def _penalised_loss(derivatives: Sequence[Derivatives], coefficients: Floats, ridge: Floats) -> float:
    return float(sum(part.losses.sum() for part in derivatives) + ridge @ coefficients**2 / 2)
