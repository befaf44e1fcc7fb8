"""The report that users get: the findings, with methods that give them as text, JSON and a frame."""

from dataclasses import asdict
from typing import Any

from factors.tables.frames import as_frame
from tuner.reports.findings import Findings
from tuner.reports.rules import rules_as_json
from tuner.reports.sentences import verdict_in_words
from tuner.reports.spreadsheet import settings_columns
from tuner.reports.tradeoff import tradeoff_as_json
from tuner.spec.export import WEIGHT_PREFIX

REPORT_FORMAT = 1


class Report(Findings):
    """What `Study.run` found. Start with `verdict()` and `recommended`. It shows itself in a notebook.

    Attributes:
        combinations: Each combination's best `Result`, best first by the tuning users.
        adaptive: The `Result` of the adaptive blend, which reorders a plain blend's best items. None if it
            is turned off, the search is not finished, or the tuning users are too few.
        production: The `Result` of the study's [production] weights, if it has any.
        tradeoff: With [tradeoff], its curve's `points` and the `chosen` one. Each can be given as weights.
        finished: Whether the search has spent its budget.
        warnings: What makes the scores doubtful, such as a model that saw the held-out items.
        data: The counts of what was read and left out.

    Example:
        >>> report.outcome
        'inconclusive'
        >>> report.to_frame().loc[0, "test"].item() == report.best.test
        True
    """

    def verdict(self) -> list[str]:
        """Plain sentences. The first is the verdict itself."""
        return verdict_in_words(self)

    def as_json(self) -> dict[str, Any]:
        """What `tuner report --json` prints."""
        production = self.production and self.production.as_json() | {
            "gain": asdict(self.test_difference(self.untraded, self.production))
        }
        return {
            "format": REPORT_FORMAT,
            "study": self.study,
            "metric": str(self.metric),
            "trials": self.trials,
            "finished": self.finished,
            "outcome": self.outcome,
            "users_needed": self.judgement.users_needed,
            "recommended": self.recommended.as_json(),
            "winner": self.winner.as_json() | {"gain": asdict(self.winner_gain)},
            "adaptive": self.adaptive_as_json(),
            "combinations": [result.as_json() for result in self.combinations],
            "best": self.best.as_json(),
            "baseline": self.baseline.as_json(),
            "gain": asdict(self.gain),
            "simplest": self.simplest.as_json(),
            "production": production,
            "new_users": self.fallback and self.fallback.weight_set.as_json() | {"tune": self.fallback.tune},
            "rules": rules_as_json(self),
            "tradeoff": tradeoff_as_json(self),
            "segments": {name: asdict(segment) for name, segment in self.segments.items()},
            "windows": list(map(asdict, self.windows)),
            "staleness": list(map(asdict, self.staleness)),
            "curves": {
                name: [{curve.option: size, "tune": score} for size, score in curve.scores.items()]
                for name, curve in self.curves.items()
            },
            "verdict": " ".join(self.verdict()),
            "warnings": self.warnings,
            "data": self.data,
        }

    def adaptive_as_json(self) -> dict[str, Any] | None:
        """The adaptive blend's row. `gain` is over `best` in the test, and `tune_gain` in tuning."""
        tuning = self.adaptive_tuning
        if not (self.adaptive and tuning):
            return None
        return self.adaptive.as_json() | {
            "gain": asdict(self.test_difference(self.adaptive, self.best)),
            "tune_gain": asdict(self.difference(tuning.ranks, tuning.plain_ranks)),
            "penalty": tuning.penalty,
            "shares_by_history": list(map(asdict, tuning.shares_by_history)),
        }

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each of the `results`. pandas must be installed."""
        rows = []
        for result in self.results:
            gain = self.test_difference(result, self.baseline)
            rows.append(
                {
                    "combination": result.label,
                    "recommended": result is self.recommended,
                    "tune": result.tune,
                    "test": result.test,
                    "gain": gain.mean,
                    "gain_low": gain.low,
                    "gain_high": gain.high,
                    "trials": result.trials,
                    **{WEIGHT_PREFIX + single.label: 0.0 for single in self.singles},
                    **settings_columns(result.weight_set),
                }
            )
        return as_frame(rows)

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        from tuner.reports.html.rendering import render

        return render("notebook.html.jinja", self)
