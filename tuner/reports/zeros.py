"""Refuses to recommend weights when tuning could not tell any of them apart, and says why."""

from collections.abc import Sequence

import numpy as np

from factors.errors import InputError
from factors.folds import UNKNOWN_ITEM
from tuner.search.standings import Standing
from tuner.workspace import Workspace

FEW_ANSWERS = 100  # held-out items; all of so few may be missed by chance


def require_a_hit(study: Workspace, standings: Sequence[Standing]) -> None:
    """Raises if there are trials and all of them scored 0, since their order then means nothing."""
    if standings and not any(standing.score for standing in standings):
        raise InputError(
            f"Every weight set scores 0 {study.file.tuned_metric} in tuning, so none is recommended. "
            + _cause(study)
        )


def _cause(study: Workspace) -> str:
    answers = study.folds.answers("tune").items
    unknown = int(np.sum(answers == UNKNOWN_ITEM))
    if 2 * unknown > len(answers):
        return study.summary.about_unknown_answers(f"{unknown:,} of the {len(answers):,}")
    if len(answers) < FEW_ANSWERS:
        return (
            f"Tuning has only {len(answers):,} held-out items, and all were missed. Use more data, a longer "
            "split.window, or a metric with a larger k."
        )
    return (
        f"No factor puts any of the {len(answers):,} held-out items among the first "
        f"{study.file.tuned_metric.k}. Check split.targets and split.exclude_seen, add other factors, or use "
        "a metric with a larger k."
    )
