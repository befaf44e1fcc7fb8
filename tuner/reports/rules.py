"""What the study's rules cost the recommendation on the test requests, as data and in words."""

from dataclasses import asdict, dataclass
from typing import Any

from factors.rules import RuleOptions
from tuner.evaluation.intervals import Interval
from tuner.evaluation.ruling import RuledRanks
from tuner.reports.findings import Findings
from tuner.reports.precision import decimals_of_lead


@dataclass(frozen=True)
class RuleCost:
    """The recommendation's test lists with the rules, against the same lists without."""

    rules: RuleOptions
    slots: int  # of each list, that the rules were applied to
    lists: int
    with_rules: float
    without_rules: float
    change: Interval  # from the rules, paired by request
    unmet: int  # the number of lists that couldn't meet some rule
    unmet_by_rule: dict[str, int]


def rule_cost(report: Findings) -> RuleCost | None:
    """None if the study has no rules."""
    rules, ranks, metric = report.rules, report.recommended.test_ranks, report.metric
    if not (rules and isinstance(ranks, RuledRanks)):
        return None
    return RuleCost(
        rules=rules,
        slots=min(metric.k, rules.within or metric.k),
        lists=len(ranks.answers),
        with_rules=ranks.mean(metric),
        without_rules=ranks.without_rules.mean(metric),
        change=report.difference(ranks, ranks.without_rules),
        unmet=ranks.lists_with_unmet,
        unmet_by_rule=dict(zip(rules.labels, ranks.unmet, strict=True)),
    )


def rules_as_json(report: Findings) -> dict[str, Any] | None:
    if (cost := rule_cost(report)) is None:
        return None
    return cost.rules.model_dump() | {key: value for key, value in asdict(cost).items() if key != "rules"}


def rules_in_words(report: Findings) -> list[str]:
    if (cost := rule_cost(report)) is None:
        return []
    change, without = cost.change, cost.without_rules
    digits = decimals_of_lead(change)
    sentences = [
        f"The rules ({'; '.join(cost.unmet_by_rule)}) apply to the first {cost.slots:,} of every test list, "
        "and not to the tuning scores."
    ]
    scores = f"from {without:.{digits}f} to {cost.with_rules:.{digits}f}"
    effect = f"They take the recommendation's {report.metric} {scores}"
    if without:
        low, high = change.low / without, change.high / without
        effect += f": {change.mean / without:+.1%}, 95% interval {low:+.1%} to {high:+.1%}"
    sentences.append(f"{effect}.")
    if not cost.unmet:
        return [*sentences, f"All {cost.lists:,} lists met them."]
    counts = "; ".join(f'"{rule}" in {count:,}' for rule, count in cost.unmet_by_rule.items() if count)
    sentences.append(
        f"In {cost.unmet:,} of the {cost.lists:,} lists a rule could not be met, and the list came as close "
        f"as it could: {counts}."
    )
    if 2 * cost.unmet > cost.lists and any(list(cost.unmet_by_rule.values())[: len(cost.rules.at_most)]):
        sentences.append("Raise that cap, or set rules.within to the number of items that a page shows.")
    return sentences
