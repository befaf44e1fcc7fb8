"""An objective function for users who run Optuna's `study.optimize` themselves."""

from threading import Lock
from typing import TYPE_CHECKING, Any

from tuner.evaluation.evaluator import Evaluator
from tuner.spec.metric import Metric
from tuner.spec.weights import WeightSet
from tuner.store.keyed import KeyedFactors, space_of
from tuner.store.store import Store

if TYPE_CHECKING:
    from optuna.trial import BaseTrial


class Objective:
    """Scores an Optuna trial on the tuning users; higher is better. Threads and processes may share it."""

    def __init__(self, store: Store, factors: KeyedFactors, metric: Metric) -> None:
        self._arguments = store, factors, metric
        self._evaluator = Evaluator(*self._arguments)
        self._space = space_of(factors)
        self._lock = Lock()

    def __call__(self, trial: "BaseTrial") -> float:
        weight_set = self.weight_set(trial)
        with self._lock:
            return self._evaluator.scores([weight_set])[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return Objective, self._arguments

    def weight_set(self, trial: "BaseTrial") -> WeightSet:
        """Returns the rounded weight set that a trial stands for. It accepts `study.best_trial` too."""
        space = self._space
        weights = [trial.suggest_float(label, 0, 1) for label in space.weight_labels.values()]
        choices = [trial.suggest_categorical(axis.label, axis.values) for axis in space.axes]
        indices = [axis.values.index(choice) for axis, choice in zip(space.axes, choices, strict=True)]
        return space.point(weights if any(weights) else [1] * len(weights), indices, inside=False)
