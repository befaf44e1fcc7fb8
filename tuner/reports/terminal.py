"""The report and the status as text."""

from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from tuner.execution.progress import plain_text
from tuner.reports.report import Report
from tuner.spec.weights import WeightSet


def print_report(report: Report) -> None:
    results = [(result.label, result) for result in report.combinations]
    results += [(f"in production: {report.production.label}", report.production)] if report.production else []
    rows = [
        (
            label,
            " ".join(f"{result.weight_set.weights[name]:.2f}" for name in result.factors),
            choices_in_words(result.weight_set),
            f"{result.tune:.5f}",
            f"{result.test:.5f}",
        )
        for label, result in results
    ]
    console = _console()
    console.print(plain_text(f"{report.study}: the best {report.metric} of each combination"), style="bold")
    console.print(_table(["Combination", "Weights", "Sizes and options"], ["Tuning", "Test"], rows))
    for name, curve in report.curves.items():
        console.print(plain_text(f"{name} alone, on the tuning users"), style="bold")
        scores = [(str(report.metric), *(f"{score:.5f}" for score in curve.values()))]
        console.print(_table(["Neighbours"], list(map(str, curve)), scores))
    verdict, *remarks = report.verdict()
    console.print(plain_text(f"Verdict: {verdict}"), style="bold", soft_wrap=True)
    for remark in remarks:
        console.print(plain_text(remark), soft_wrap=True)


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
    console.print(_table(["Combination", "State"], ["Trials", f"Best {status['metric']}"], rows))
    state = "finished" if status["finished"] else "not finished"
    console.print(plain_text(f"{status['study']}: {status['trials']:,} trials, {state}."))


def choices_in_words(weight_set: WeightSet) -> str:
    """Such as `ucf 500, floor 0.1`. A bare value is a neighbourhood size."""
    return "; ".join(
        f"{name} "
        + ", ".join(f"{option} {value}".removeprefix("neighbors ") for option, value in choices.items())
        for name, choices in weight_set.reduced().options.items()
    )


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
