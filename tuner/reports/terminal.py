"""The report, the status and the history as text."""

from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from tuner.adaptive.fitting import HistoryShares
from tuner.execution.progress import plain_text
from tuner.reports.report import Report
from tuner.reports.rows import LEADING_BLENDS, Row, table_rows
from tuner.reports.runs import timeline, weights_in_words
from tuner.reports.sentences import (
    advice,
    choices_in_words,
    shares_in_words,
    unused_in_words,
    weight_in_words,
)
from tuner.search.ranges.standings import values_in_words
from tuner.spec.weights import WeightSet

BAR = 20  # characters for a share of 100%
SIDE_BY_SIDE = 120  # the least width at which a row's names, weights and options get a column each


def print_report(report: Report, *, everything: bool = False) -> None:
    """The verdict, the leading rows or all of them, and what to run next."""
    console = _console()

    def say(text: str, style: str = "") -> None:
        console.print(plain_text(text), style=style, soft_wrap=True)

    verdict, *remarks = report.verdict()
    say(f"Verdict: {verdict}", "bold")
    say("\n".join([*remarks, "", f"{advice(report)}. {unused_in_words(report)}".strip(), ""]))

    rows = table_rows(report)
    shown = [row for row in rows if everything or row.leading]
    say(f"{report.study}: the best {report.metric} of each combination (* recommended)", "bold")
    wide = console.width >= SIDE_BY_SIDE
    words = ["Combination", "Weights", "Options"] if wide else ["Factors, weights and options"]
    console.print(_table(["", *words], ["Tuning", "Test", "Gain"], [_cells(r, report, wide) for r in shown]))
    curves = report.curves if everything else {}
    for name, curve in curves.items():
        say(f"{name} alone, on the tuning {report.noun}s", "bold")
        scores = [(str(report.metric), *(f"{score:.5f}" for score in curve.scores.values()))]
        console.print(_table([curve.option], list(map(str, curve.scores)), scores))
    if report.adaptive_tuning and (everything or report.recommended is report.adaptive):
        say(shares_in_words(report), "bold")
        console.print(_shares_table(report.adaptive_tuning.shares_by_history))
    if hidden := len(rows) - len(shown):
        say(f"--all prints {hidden:,} more {'combination' if hidden == 1 else 'combinations'}.")
    if report.commands:
        say(f"Next: {next(iter(report.commands.values()))}")


def _cells(row: Row, report: Report, wide: bool) -> list[str]:
    result, baseline = row.result, report.baseline
    weights = {name: weight_in_words(result.weight_set.weights[name]) for name in result.factors}
    options = choices_in_words(result.weight_set)
    role = "in production: " if result is report.production else ""
    if result.weight_set.adaptive:
        label = role + result.label if role else f"{result.label} (cross-validated)"
        words = [label, "", ""] if wide else [label]
    elif wide:
        words = [role + result.label, " ".join(weights.values()), options]
    else:
        blend = " + ".join(map(" ".join, weights.items())) if len(weights) > 1 else result.label
        words = [f"{role}{blend}\n  {options}".strip()]
    return [
        "*" if result is report.recommended else "",
        *words,
        f"{result.tune:.5f}",
        f"{result.test:.5f}",
        f"{row.gain.mean / baseline.test:+.1%}" if baseline.test and result is not baseline else "",
    ]


def _shares_table(groups: Sequence[HistoryShares]) -> Table:
    rows = [
        [name, *(f"{group.shares[name]:4.0%} {'#' * round(BAR * group.shares[name])}" for group in groups)]
        for name in groups[0].shares
    ]
    return _table(["Share of the score", *(f"{group.lengths} items" for group in groups)], [], rows)


def print_status(status: dict[str, Any]) -> None:
    rows = [
        (
            " + ".join(entry["factors"]),
            entry["state"],
            f"{entry['trials']:,}",
            "" if entry["tune"] is None else f"{entry['tune']:.5f}",
        )
        for entry in status["combinations"]
    ]
    console = _console()
    if searches := list(map(_range_row, status["ranges"])):
        console.print(_table(["Ranges of", "State", "Best in the blend"], ["Fits", "Failed"], searches))
    console.print(_table(["Combination", "State"], ["Trials", f"Best {status['metric']}"], rows))
    state = "finished" if status["finished"] else "not finished"
    console.print(plain_text(f"{status['study']}: {status['trials']:,} trials, {state}."))


def print_history(history: dict[str, Any]) -> None:
    console = _console()
    rows = [
        (
            entry.name,
            entry.finished,
            entry.last_event,
            entry.answer,
            entry.weights_in_words,
            entry.score_in_words,
        )
        for entry in timeline(history)
    ]
    if rows:
        console.print(_table(["", "Finished (UTC)", "Events up to", "Answer", "Weights"], ["Score"], rows))
    if history["runs"]:
        console.print("`tuner report --run N` and `tuner export --run N` give a run's result.")
    else:
        console.print(plain_text(f"{history['study']}: no run has finished yet."))


def print_finished_run(report: dict[str, Any], *, everything: bool) -> None:
    """An earlier run's verdict and table, from its report in JSON."""
    console, recommended = _console(), report["recommended"]
    blends = [entry for entry in report["combinations"] if len(entry["factors"]) > 1]
    hidden = [] if everything else blends[LEADING_BLENDS:]
    rows = []
    for entry in filter(None, [report["adaptive"], *report["combinations"], report["production"]]):
        is_recommended = recommended.items() <= entry.items()
        if is_recommended or entry not in hidden:
            role = "in production: " if entry is report["production"] else ""
            options = choices_in_words(WeightSet(entry["weights"], entry["options"]))
            words = ["*" if is_recommended else "", role + weights_in_words(entry), options]
            rows.append([*words, f"{entry['tune']:.5f}", f"{entry['test']:.5f}"])
    for line in (
        f"Run {report['run']} of {report['study']}, which finished on {report['finished_at'][:10]}.",
        f"Verdict: {report['verdict']}\n",
        f"The best {report['metric']} of each combination (* recommended)",
    ):
        console.print(plain_text(line), soft_wrap=True)
    console.print(_table(["", "Weights", "Options"], ["Tuning", "Test"], rows))


def _range_row(search: dict[str, Any]) -> list[str]:
    best = values_in_words(search["kept"][0]) if search["kept"] else ""
    return [search["factor"], search["state"], best, f"{search['fits']:,}", f"{len(search['failed']):,}"]


def _console() -> Console:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 400  # a file or a pipe gets one line a row
    return console


def _table(words: Sequence[str], numbers: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    columns = [Column(header, overflow="fold") for header in words]
    columns += [Column(header, justify="right", no_wrap=True) for header in numbers]
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*map(plain_text, row))
    return table
