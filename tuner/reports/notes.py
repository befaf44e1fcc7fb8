"""What a run leaves in the database for the dashboard: its verdict, and a note for each combination."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from factors.fingerprint import fingerprint
from tuner.reports.findings import Result
from tuner.reports.report import Report
from tuner.reports.rows import table_rows
from tuner.reports.sentences import choices_in_words
from tuner.search.standings import Standing
from tuner.spec.weights import Choices, Combination
from tuner.trials.ledger import Ledger
from tuner.workspace import Workspace

NOTE_HEADING = "## Verdict"
_RECORD = "findings"
_MARKUP = re.compile(r"[\\`*_\[\]<>&$~|#!]|^[-+]")
# Addresses become links even when escaped, so an invisible character goes here.
_BARE_LINK = re.compile(r"(?=://)|(?<=www)(?=\.)|(?=@[\w-]+\.\w)", re.IGNORECASE)


@dataclass(frozen=True)
class UnsearchedResult:
    """A row of the report that is no combination's best, such as the adaptive blend."""

    name: str
    weights: dict[str, float]
    options: dict[str, Choices]
    tune: float
    test: float
    is_recommended: bool
    started_from: str | None  # the Optuna study of the weights that it was made from, if any


@dataclass(frozen=True)
class StoredVerdict:
    """Kept with the best combination. It knows combinations by the names of their Optuna studies."""

    basis: str  # the `basis_of` the study that was reported on
    trials: dict[str | None, int]
    sentences: list[str]
    warnings: list[str]
    decimals: int
    test: dict[str | None, float]
    recommended: str | None  # None if one of the `unsearched` is recommended
    unsearched: list[UnsearchedResult]


def basis_of(study: Workspace) -> str:
    """The fingerprint of all that decides a verdict, besides the trials."""
    file = study.standings.file
    # The store's and the factors' keys stand for the data, wherever it is read from.
    settings = file.model_dump(
        mode="json", exclude={"events", "candidates", "users", "items", "split", "factors"}
    )
    factors = {name: (factor.fingerprint, factor.keys) for name, factor in study.measured_factors.items()}
    return fingerprint(study.store.key, settings, factors)


def store_findings(report: Report, study: Workspace) -> None:
    searched, ledger = study.standings.searched(), study.standings.ledger
    ledger.set_notes({searched[c].study_id: note for c, note in notes_for(report).items()})
    verdict = StoredVerdict(
        basis=basis_of(study),
        trials={result.optuna_study: result.trials for result in report.combinations},
        sentences=[sentence for sentence in report.verdict() if sentence not in report.warnings],
        warnings=report.warnings,
        decimals=report.decimals,
        test={result.optuna_study: result.test for result in report.combinations},
        recommended=report.recommended.optuna_study,
        unsearched=[
            _unsearched(row.result, report) for row in table_rows(report) if not row.result.optuna_study
        ],
    )
    ledger.remember(searched[report.best.factors].study_id, _RECORD, asdict(verdict))


def stored_verdict(ledger: Ledger, ranked: Sequence[Standing]) -> StoredVerdict | None:
    """The last run's, unless the trials have changed since. It holds only for a study with its `basis`."""
    record = ledger.recall(ranked[0].searched.study_id, _RECORD) if ranked else None
    trials = {standing.searched.optuna_study: standing.searched.n_trials for standing in ranked}
    if not record or record["trials"] != trials:
        return None
    record["unsearched"] = [UnsearchedResult(**row) for row in record["unsearched"]]
    return StoredVerdict(**record)


def _unsearched(result: Result, report: Report) -> UnsearchedResult:
    weight_set = result.weight_set.reduced()
    return UnsearchedResult(
        name=f"the weights in production: {result.name}" if result is report.production else result.name,
        weights=weight_set.weights,
        options=weight_set.options,
        tune=result.tune,
        test=result.test,
        is_recommended=result is report.recommended,
        started_from=_searched_origin(result, report).optuna_study,
    )


def _searched_origin(result: Result, report: Report) -> Result:
    """The result whose weights a trade-off or the adaptive blend was made from. Any other is its own."""
    untraded = report.untraded if result is report.traded else result
    return report.plain_winner if untraded is report.adaptive else untraded


def notes_for(report: Report) -> dict[Combination, str]:
    shared = [NOTE_HEADING, *map(_escaped, report.verdict()), "## This combination"]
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
    elif result is _searched_origin(report.recommended, report):
        own = f"The recommendation, {report.recommended.name}, starts from this one's weights. {own}"
    return [own, f"Weights: {weights}." + (f" Choices: {choices}." if choices else "")]


def _escaped(text: str) -> str:
    """Notes are Markdown, and users' names and paths must stay text."""
    unlinked = _BARE_LINK.sub("\N{WORD JOINER}", " ".join(text.split()))
    return _MARKUP.sub(r"\\\g<0>", unlinked)
