"""Measures what an adaptive blend loses without each of its factors, on the tuning requests.

Setting a factor's coefficients to 0 would overstate the loss, since the others take its place in a new fit.
Keeping the pools would understate it, since the factor helped to pick their items. So each blend picks its
own pools, and is fitted again and cross-validated. No factor is fitted again, and no test request is used.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from factors.fingerprint import fingerprint
from factors.kinds.common.reproducible import one_blas_thread
from tuner.adaptive.coefficients import Coefficients
from tuner.adaptive.fitting import AdaptiveProblem
from tuner.evaluation.adapting import (
    REVISION,
    are_enough,
    are_personal,
    examples_of,
    requests_in_reach,
    sample_of,
    sampling_order,
    with_sample,
)
from tuner.evaluation.intervals import Interval
from tuner.evaluation.measuring import Measurer, Ranks
from tuner.spec.metric import Metric
from tuner.spec.weights import WeightSet


def changes_without(
    measurer: Measurer,
    blend: WeightSet,
    plain_without: Mapping[str, WeightSet],
    penalty: float | None,
    metric: Metric,
) -> dict[str, Interval]:
    """Returns the change in the adaptive `blend`'s score without each factor, or nothing on too few requests.

    `plain_without` has, by the factor that is left out, the plain weights that then pick the pools. `penalty`
    is that of the blend's own fit, if it is known. The cross-validated ranks are kept in the store.
    """
    assert blend.adaptive
    store = measurer.store
    weight_sets = [blend, *(_without(blend, name, plain) for name, plain in plain_without.items())]
    plain = measurer.ranks([weight_set.plain for weight_set in weight_sets], "tune")
    in_reach, answers = requests_in_reach(plain, blend.adaptive.top), plain[0].answers
    if not are_enough(in_reach, answers):
        return {}
    sample = sample_of(store.folds, in_reach)
    blends = [measurer.fingerprint(weight_set, "tune") for weight_set in weight_sets]
    key = f"ablation-{fingerprint(REVISION, blends, sample, penalty, metric.kind)}"
    if (ranks := store.recall(key)) is None:
        fitted = _cross_validated(measurer, weight_sets, sample, penalty, metric)
        ranks = np.stack([with_sample(r, sample, own).ranks for r, own in zip(plain, fitted, strict=True)])
        store.remember(key, ranks)
    # The requests that were passed over as out of reach count too, or the change would be overstated.
    order = sampling_order(store.folds)
    measured = order if len(sample) == len(in_reach) else order[: np.isin(order, sample).nonzero()[0][-1] + 1]
    whole, *others = (Ranks(answers, own).sample(metric)[measured] for own in ranks)
    return {name: (scores - whole).interval for name, scores in zip(plain_without, others, strict=True)}


def _without(blend: WeightSet, name: str, plain: WeightSet) -> WeightSet:
    """The plain weights, with neutral coefficients for the blend's inputs but those of one factor."""
    assert blend.adaptive
    inputs = Coefficients.neutral(
        blend.adaptive.top,
        [factor for factor in blend.adaptive.factors if factor != name] or plain.support,
        [variant for variant in blend.adaptive.variants if variant.factor != name],
        with_idle_time=blend.adaptive.reads_idle_time,
    )
    return WeightSet(plain.weights, blend.options | plain.reduced().options, inputs).reduced()


def _cross_validated(
    measurer: Measurer,
    weight_sets: Sequence[WeightSet],
    sample: NDArray[np.intp],
    penalty: float | None,
    metric: Metric,
) -> list[list[NDArray[np.int32]]]:
    """Fits each weight set anew, all with one penalty. Returns each one's ranks for each sampled request."""
    all_examples, biases = examples_of(measurer, weight_sets, sample, metric)
    threads, found = measurer.workers.here, []
    with one_blas_thread(), measurer.progress.bar("Leaving out each factor") as show:
        for weight_set, examples in zip(weight_sets, all_examples, strict=True):
            inputs = weight_set.adaptive
            assert inputs
            personal = are_personal(measurer, inputs)
            problem = AdaptiveProblem(inputs, examples, personal, threads, with_item_biases=biases)
            fit = problem.fitted(penalty)
            found.append(problem.left_out_ranks(fit))
            penalty = fit.penalty
            show(len(found), len(weight_sets))
    return found
