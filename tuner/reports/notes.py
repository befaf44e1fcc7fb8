"""The note that optuna-dashboard shows with each combination."""

import re

from tuner.reports.report import Report, Result
from tuner.reports.terminal import choices_in_words


def note_for(report: Report, result: Result) -> str:
    weights = ", ".join(f"{name} {weight:.3f}" for name, weight in result.weight_set.weights.items())
    choices = choices_in_words(result.weight_set)
    own = (
        f"Place {report.combinations.index(result) + 1} of {len(report.combinations)}, with {report.metric} "
        f"{result.tune:.5f} on the tuning users and {result.test:.5f} on the test users."
    )
    paragraphs = ["## Verdict", *map(_escaped, report.verdict()), "## This combination", _escaped(own)]
    return "\n\n".join(
        [*paragraphs, _escaped(f"Weights: {weights}." + (f" Choices: {choices}." if choices else ""))]
    )


def _escaped(text: str) -> str:
    """Notes are Markdown, and users' names and paths must stay text."""
    return re.sub(r"[\\`*_\[\]<>&$~|#!]|^[-+]|:(?=//)|(?<=www)\.", r"\\\g<0>", " ".join(text.split()))
