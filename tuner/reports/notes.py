"""The note that optuna-dashboard shows with each combination."""

import re

from tuner.reports.report import Report, Result
from tuner.reports.terminal import choices_in_words

_MARKUP = re.compile(r"[\\`*_\[\]<>&$~|#!]|^[-+]")
# Addresses become links even when escaped, so an invisible character goes here.
_BARE_LINK = re.compile(r"(?=://)|(?<=www)(?=\.)|(?=@[\w-]+\.\w)", re.IGNORECASE)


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
    unlinked = _BARE_LINK.sub("\N{WORD JOINER}", " ".join(text.split()))
    return _MARKUP.sub(r"\\\g<0>", unlinked)
