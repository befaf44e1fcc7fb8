"""The note that optuna-dashboard shows with each combination."""

import re

from tuner.reports.report import Report, Result
from tuner.reports.terminal import choices_in_words
from tuner.spec.weights import Combination

_MARKUP = re.compile(r"[\\`*_\[\]<>&$~|#!]|^[-+]")
# Addresses become links even when escaped, so an invisible character goes here.
_BARE_LINK = re.compile(r"(?=://)|(?<=www)(?=\.)|(?=@[\w-]+\.\w)", re.IGNORECASE)


def notes_for(report: Report) -> dict[Combination, str]:
    shared = ["## Verdict", *map(_escaped, report.verdict()), "## This combination"]
    return {
        result.factors: "\n\n".join([*shared, *map(_escaped, _about(result, report))])
        for result in report.combinations
    }


def _about(result: Result, report: Report) -> list[str]:
    weights = ", ".join(f"{name} {weight:.3f}" for name, weight in result.weight_set.weights.items())
    choices = choices_in_words(result.weight_set)
    own = (
        f"Place {report.combinations.index(result) + 1} of {len(report.combinations)}, with {report.metric} "
        f"{result.tune:.5f} on the tuning users and {result.test:.5f} on the test users."
    )
    return [own, f"Weights: {weights}." + (f" Choices: {choices}." if choices else "")]


def _escaped(text: str) -> str:
    """Notes are Markdown, and users' names and paths must stay text."""
    unlinked = _BARE_LINK.sub("\N{WORD JOINER}", " ".join(text.split()))
    return _MARKUP.sub(r"\\\g<0>", unlinked)
