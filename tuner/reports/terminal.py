"""The report, the status and the history as text."""

from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from tuner.adaptive.fitting import HistoryShares
from tuner.execution.progress import plain_text
from tuner.reports.precision import decimals_without_interval
from tuner.reports.report import Report
from tuner.reports.rows import LEADING_BLENDS, Row, table_rows
from tuner.reports.runs import entry_in_words, timeline
from tuner.reports.sentences import (
    advice,
    choices_in_words,
    shares_in_words,
    unused_in_words,
    weights_in_words,
)
from tuner.reports.tradeoff import curve_cells, measure_in_words
from tuner.search.ranges.standings import values_in_words
from tuner.spec.weights import WeightSet

BAR = 20  # characters for a share of 100%
PIPED_WIDTH = 100  # of a table in a file or a pipe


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
    cells = [_cells(row, report, everything=everything) for row in shown]
    _print_table(console, ["", *_figures("Tuning", "Test", "Gain"), "Factors and weights"], cells)
    if report.adaptive:
        say("The adaptive blend's tuning score is cross-validated.")
    curves = report.curves if everything else {}
    for name, curve in curves.items():
        say(f"{name} alone, on the tuning {report.noun}s", "bold")
        scores = [(f"{score:.{report.decimals}f}", str(size)) for size, score in curve.scores.items()]
        _print_table(console, [*_figures(str(report.metric)), curve.option], scores)
    if report.adaptive_tuning and (everything or report.untraded is report.adaptive):
        say(shares_in_words(report), "bold")
        _print_shares(console, report.adaptive_tuning.shares_by_history)
    if report.tradeoff and len(report.tradeoff.points) > 1:
        _print_curve(console, report, report.tradeoff.chosen.number)
    if hidden := len(rows) - len(shown):
        noun = "combination" if hidden == 1 else "combinations"
        say(f"--all prints {hidden:,} more {noun}, and every blend's options.")
    if report.commands:
        say(f"Next: {next(iter(report.commands.values()))}")


def _cells(row: Row, report: Report, *, everything: bool) -> list[str]:
    """Only the recommendation and single factors show their options unasked, since a blend's fill lines."""
    result, baseline = row.result, report.baseline
    weight_set = result.weight_set
    words = weights_in_words(weight_set.reduced().weights, is_adaptive=bool(weight_set.adaptive))
    if result is report.production:
        words = f"in production: {words}"
    if report.traded and result is report.untraded:
        words = f"before the trade-off: {words}"
    if result.repeats_a_subset:
        words += f" (no use for {', '.join(sorted({*result.factors} - {*weight_set.used}))})"
    if everything or result is report.recommended or len(result.factors) == 1:
        words = _with_options(words, weight_set)
    return [
        "*" if result is report.recommended else "",
        f"{result.tune:.{report.decimals}f}",
        f"{result.test:.{report.decimals}f}",
        f"{row.gain.mean / baseline.test:+.1%}" if baseline.test and result is not baseline else "",
        words,
    ]


def _with_options(words: str, weight_set: WeightSet) -> str:
    options = choices_in_words(weight_set)
    if not options:
        return words
    if len(weight_set.used) == 1:
        return f"{words} ({options.removeprefix(weight_set.used[0]).strip()})"
    return f"{words}\n({options})"


def _print_curve(console: Console, report: Report, chosen: int) -> None:
    requests = f"the tuning {report.noun}s{' with the rules' if report.rules else ''}"
    title = f"The trade-off with {measure_in_words(report)}, on {requests} (* recommended)"
    console.print(plain_text(title), style="bold", soft_wrap=True)
    headers = _figures("Point", "Added weight", str(report.metric), "Change", "Measure", "Change")
    rows = [["*" if number == chosen else "", *cells] for number, cells in enumerate(curve_cells(report))]
    _print_table(console, ["", *headers], rows)
    console.print("`tuner export --point N` takes another point.")


def _print_shares(console: Console, groups: Sequence[HistoryShares]) -> None:
    rows = [
        [name, *(f"{group.shares[name]:4.0%} {'#' * round(BAR * group.shares[name])}" for group in groups)]
        for name in groups[0].shares
    ]
    _print_table(console, ["Share of the score", *(f"{group.lengths} items" for group in groups)], rows)


def print_status(status: dict[str, Any]) -> None:
    decimals = decimals_without_interval(entry["tune"] or 0 for entry in status["combinations"])
    rows = [
        (
            "" if entry["tune"] is None else f"{entry['tune']:.{decimals}f}",
            f"{entry['trials']:,}",
            entry["state"],
            " + ".join(entry["factors"]),
        )
        for entry in status["combinations"]
    ]
    console = _console()
    if searches := list(map(_range_row, status["ranges"])):
        _print_table(
            console, ["Ranges of", "State", *_figures("Fits", "Failed"), "Best in the blend"], searches
        )
    _print_table(console, [*_figures(f"Best {status['metric']}", "Trials", "State"), "Combination"], rows)
    state = "finished" if status["finished"] else "not finished"
    console.print(plain_text(f"{status['study']}: {status['trials']:,} trials, {state}."), soft_wrap=True)


def print_history(history: dict[str, Any]) -> None:
    console = _console()
    rows = [
        (
            entry.name,
            entry.finished,
            entry.last_event,
            entry.answer,
            entry.score_in_words,
            entry.weights_in_words,
        )
        for entry in timeline(history)
    ]
    if rows:
        _print_table(console, ["", "Finished (UTC)", "Events up to", "Answer", "Score", "Weights"], rows)
    if history["runs"]:
        console.print("`tuner report --run N` and `tuner export --run N` give a run's result.")
    else:
        console.print(plain_text(f"{history['study']}: no run has finished yet."))


def print_finished_run(report: dict[str, Any], *, everything: bool) -> None:
    """An earlier run's verdict and table, from its report in JSON."""
    console, recommended = _console(), report["recommended"]
    blends = [entry for entry in report["combinations"] if len(entry["factors"]) > 1]
    hidden = [] if everything else blends[LEADING_BLENDS:]
    decimals, rows = decimals_without_interval([recommended["test"]]), []
    traded = recommended if recommended.get("tradeoff") else None
    for entry in filter(None, [traded, report["adaptive"], *report["combinations"], report["production"]]):
        is_recommended = recommended.items() <= entry.items()
        if is_recommended or entry not in hidden:
            role = "in production: " if entry is report["production"] else ""
            words = _with_options(role + entry_in_words(entry), WeightSet(entry["weights"], entry["options"]))
            scores = [f"{entry[phase]:.{decimals}f}" for phase in ("tune", "test")]
            rows.append(["*" if is_recommended else "", *scores, words])
    for line in (
        f"Run {report['run']} of {report['study']}, which finished on {report['finished_at'][:10]}.",
        f"Verdict: {report['verdict']}\n",
        f"The best {report['metric']} of each combination (* recommended)",
    ):
        console.print(plain_text(line), soft_wrap=True)
    _print_table(console, ["", *_figures("Tuning", "Test"), "Factors and weights"], rows)


def _range_row(search: dict[str, Any]) -> list[str]:
    best = values_in_words(search["kept"][0]) if search["kept"] else ""
    return [search["factor"], search["state"], f"{search['fits']:,}", f"{len(search['failed']):,}", best]


def _console() -> Console:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = PIPED_WIDTH
    return console


def _figures(*headers: str) -> list[Column]:
    """Columns that are aligned to the right and never wrap."""
    return [Column(header, justify="right", no_wrap=True) for header in headers]


def _print_table(console: Console, headers: Sequence[str | Column], rows: Sequence[Sequence[str]]) -> None:
    """A header that is only text heads a column of words, which wrap to fit the width."""
    columns = [Column(header, overflow="fold") if isinstance(header, str) else header for header in headers]
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*map(plain_text, row))
    console.print(table)
