"""The table of results, as every form of the report shows it."""

from dataclasses import dataclass

from tuner.evaluation.intervals import Interval
from tuner.reports.findings import Findings, Result

LEADING_BLENDS = 4
LEAST_WEIGHT = 0.005  # a blend with a smaller one is another blend with next to nothing added


@dataclass(frozen=True)
class Row:
    result: Result
    roles: list[str]
    test: Interval
    gain: Interval  # over the best single factor
    leading: bool  # the others show on request


def table_rows(report: Findings) -> list[Row]:
    """The adaptive blend, the combinations in the order of tuning, and then the weights in production."""
    holders = {
        "recommended": report.recommended,
        "before the trade-off": report.untraded if report.traded else None,
        "best on tuning": None if report.best is report.recommended else report.best,
        "simplest as good": None if report.simplest in (report.best, report.recommended) else report.simplest,
        "best single": report.baseline,
        "in production": report.production,
    }
    leading, rows = [report.adaptive, *distinct_blends(report)[:LEADING_BLENDS], *report.singles], []
    for result in filter(None, [report.traded, report.adaptive, *report.combinations, report.production]):
        roles = [role for role, holder in holders.items() if holder is result]
        test = result.test_ranks.sample(report.metric).interval
        gain = report.test_difference(result, report.baseline)
        rows.append(Row(result, roles, test, gain, bool(roles) or result in leading))
    return rows


def distinct_blends(report: Findings) -> list[Result]:
    """The blends in which every factor has some weight, and the winner. Best first."""
    return [
        result
        for result in report.combinations
        if len(result.factors) > 1
        and (result is report.best or min(result.weight_set.weights.values()) >= LEAST_WEIGHT)
    ]
