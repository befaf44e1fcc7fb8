"""What a run leaves in the database for the dashboard: its verdict, and a note for each combination."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from tuner.reports.findings import Result
from tuner.reports.report import Report
from tuner.reports.sentences import choices_in_words
from tuner.search.standings import Standing, Standings
from tuner.spec.weights import Combination
from tuner.trials.ledger import Ledger

_MARKUP = re.compile(r"[\\`*_\[\]<>&$~|#!]|^[-+]")
# Addresses become links even when escaped, so an invisible character goes here.
_BARE_LINK = re.compile(r"(?=://)|(?<=www)(?=\.)|(?=@[\w-]+\.\w)", re.IGNORECASE)


@dataclass(frozen=True)
class StoredVerdict:
    """Kept with the best combination. It knows combinations by the names of their Optuna studies."""

    sentences: list[str]
    recommended: str | None  # None if the weights in production are recommended
    test: dict[str | None, float]
    trials: dict[str | None, int]
    adaptive: bool = False  # the adaptive blend is recommended, and `recommended` is what it reorders


def store_findings(report: Report, standings: Standings) -> None:
    searched, ledger = standings.searched(), standings.ledger
    ledger.set_notes({searched[c].study_id: note for c, note in notes_for(report).items()})
    adaptive = report.recommended is report.adaptive
    verdict = StoredVerdict(
        sentences=report.verdict(),
        recommended=(report.plain_winner if adaptive else report.recommended).optuna_study,
        adaptive=adaptive,
        test={result.optuna_study: result.test for result in report.combinations},
        trials={result.optuna_study: result.trials for result in report.combinations},
    )
    ledger.remember(searched[report.best.factors].study_id, "verdict", asdict(verdict))


def stored_verdict(ledger: Ledger, ranked: Sequence[Standing]) -> StoredVerdict | None:
    """The last run's, unless the trials have changed since."""
    record = ledger.recall(ranked[0].searched.study_id, "verdict") if ranked else None
    trials = {standing.searched.optuna_study: standing.searched.n_trials for standing in ranked}
    return StoredVerdict(**record) if record and record["trials"] == trials else None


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
        f"{result.tune:.{report.decimals}f} on the tuning {report.noun}s and "
        f"{result.test:.{report.decimals}f} on the test {report.noun}s."
    )
    if result is report.recommended:
        own = f"This is the recommended one. {own}"
    elif result is report.plain_winner and report.recommended is report.adaptive:
        own = f"The recommended adaptive blend reorders this one's best items. {own}"
    return [own, f"Weights: {weights}." + (f" Choices: {choices}." if choices else "")]


def _escaped(text: str) -> str:
    """Notes are Markdown, and users' names and paths must stay text."""
    unlinked = _BARE_LINK.sub("\N{WORD JOINER}", " ".join(text.split()))
    return _MARKUP.sub(r"\\\g<0>", unlinked)
