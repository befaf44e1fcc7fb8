"""Optuna's TPE, in memory."""

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from tuner.spec.space import Sampler, SamplerContext

AT_ONCE = 4  # TPE learns from each trial, and sampling one costs more than evaluating it


def sample(context: SamplerContext) -> Sampler:
    space = context.space
    weights = {label: context.start.weights[name] for name, label in space.weight_labels.items()}
    axes = {axis.label: axis for axis in space.axes}
    distributions: dict[str, BaseDistribution] = dict.fromkeys(weights, FloatDistribution(1e-6, 1))
    distributions |= {name: CategoricalDistribution(range(len(axis.values))) for name, axis in axes.items()}

    seed = int(context.random.integers(1 << 31))
    study = new_study(optuna.samplers.TPESampler(seed=seed, constant_liar=True))
    start = {name: max(weight, 0.02) for name, weight in weights.items()}
    study.enqueue_trial(start | {name: axis.index_in(context.start) for name, axis in axes.items()})
    while True:
        trials = [study.ask(distributions) for _ in range(AT_ONCE)]
        drawn = [trial.params for trial in trials]
        scores = yield [space.point([p[name] for name in weights], [p[name] for name in axes]) for p in drawn]
        for trial, score in zip(trials, scores, strict=True):
            study.tell(trial, score)


def new_study(sampler: optuna.samplers.BaseSampler) -> optuna.Study:
    """Quietly: Optuna would announce it in the middle of the progress bar."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        return optuna.create_study(direction="maximize", sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)
