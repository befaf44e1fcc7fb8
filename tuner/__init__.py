"""Finds the best blend of a hybrid recommender's factors, and serves it.

A `Study` searches, its `Report` says what to ship, and a `Model` answers one user at a time. Bad input raises
`InputError`, and other failures its base class, `TunerError`.

Example:
    >>> import pandas as pd
    >>> import tuner
    >>> events = pd.read_csv("events.csv")  # user, item, time
    >>> study = tuner.Study("shop.toml")  # or tuner.Study.propose(events)
    >>> report = study.run(workers=1)
    >>> model = study.fit(report.recommended)
    >>> len(model.recommend(user="u1", k=5))
    5

The other examples go on from these names.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from factors.errors import InputError, TunerError
    from factors.kinds.scores import OutsideScores
    from tuner.reports.check import Check
    from tuner.reports.findings import Result
    from tuner.reports.report import Report
    from tuner.reports.runs import FinishedRun
    from tuner.search.objective import Objective
    from tuner.serving.explaining import Explanation
    from tuner.serving.model import CandidatesModel, Model, load
    from tuner.serving.recommending import Recommended
    from tuner.spec.weights import WeightSet
    from tuner.study import Evaluation, Study

__all__ = [
    "CandidatesModel",
    "Check",
    "Evaluation",
    "Explanation",
    "FinishedRun",
    "InputError",
    "Model",
    "Objective",
    "OutsideScores",
    "Recommended",
    "Report",
    "Result",
    "Study",
    "TunerError",
    "WeightSet",
    "load",
]
_HOMES = {
    "CandidatesModel": "tuner.serving.model",
    "Check": "tuner.reports.check",
    "Evaluation": "tuner.study",
    "Explanation": "tuner.serving.explaining",
    "FinishedRun": "tuner.reports.runs",
    "InputError": "factors.errors",
    "Model": "tuner.serving.model",
    "Objective": "tuner.search.objective",
    "OutsideScores": "factors.kinds.scores",
    "Recommended": "tuner.serving.recommending",
    "Report": "tuner.reports.report",
    "Result": "tuner.reports.findings",
    "Study": "tuner.study",
    "TunerError": "factors.errors",
    "WeightSet": "tuner.spec.weights",
    "load": "tuner.serving.model",
}


def __getattr__(name: str) -> Any:
    """Loads the API on first use, so that `tuner --help` and workers start quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'tuner' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
