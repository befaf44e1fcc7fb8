"""Finds the best blend of a hybrid recommender's factors. Start with `Study`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from factors.errors import InputError, TunerError
    from factors.kinds.scores import OutsideScores
    from tuner.reports.report import Report, Result
    from tuner.search.objective import Objective
    from tuner.serving.recommending import Recommended
    from tuner.spec.weights import WeightSet
    from tuner.study import Evaluation, Study

__all__ = [
    "Evaluation",
    "InputError",
    "Objective",
    "OutsideScores",
    "Recommended",
    "Report",
    "Result",
    "Study",
    "TunerError",
    "WeightSet",
]
_HOMES = {
    "Evaluation": "tuner.study",
    "InputError": "factors.errors",
    "Objective": "tuner.search.objective",
    "OutsideScores": "factors.kinds.scores",
    "Recommended": "tuner.serving.recommending",
    "Report": "tuner.reports.report",
    "Result": "tuner.reports.report",
    "Study": "tuner.study",
    "TunerError": "factors.errors",
    "WeightSet": "tuner.spec.weights",
}


def __getattr__(name: str) -> Any:
    """Loads the API on first use, so that `tuner --help` and workers start quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'tuner' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
