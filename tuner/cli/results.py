"""The commands that give results."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from tuner.cli.common import (
    Data,
    Dir,
    Json,
    OptionTexts,
    Storage,
    StudyPath,
    WeightsText,
    count_of,
    open_study,
    parse_options,
    parse_weights,
    print_json,
    show,
)

if TYPE_CHECKING:
    from tuner.reports.report import Report

Everything = Annotated[bool, Option("--all", help="Print every combination, and each size's score.")]
RunNumber = Annotated[
    int | None, Option(metavar="N", help="An earlier run, by its number in `tuner history`.")
]


def show_report(found: "Report", as_json: bool, everything: bool) -> None:
    from tuner.reports.terminal import print_report

    if as_json:
        print_json(found.as_json())
    else:
        print_report(found, everything=everything)


def history(
    study: StudyPath, data: Data = None, dir: Dir = None, storage: Storage = None, json: Json = False
) -> None:
    """List the finished runs and checks, with their scores and weights."""
    from tuner.reports.terminal import print_history

    found = open_study(study, data, dir, storage).history()
    if json:
        print_json(found)
    else:
        print_history(found)


def report(
    study: StudyPath,
    html: Annotated[Path | None, Option(metavar="FILE", help="Also write a page that opens offline.")] = None,
    csv: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the table for a spreadsheet.")
    ] = None,
    run: RunNumber = None,
    data: Data = None,
    dir: Dir = None,
    storage: Storage = None,
    json: Json = False,
    everything: Everything = False,
) -> None:
    """Show the verdict, the best blends and each single factor."""
    from tuner.reports.terminal import print_finished_run

    opened = open_study(study, data, dir, storage)
    if run is None:
        show_report(opened.report(html=html, csv=csv), json, everything)
        return
    found = opened.report(html=html, csv=csv, run=run).as_json()
    if json:
        print_json(found)
    else:
        print_finished_run(found, everything=everything)


def evaluate(
    study: StudyPath,
    weights: WeightsText,
    option: OptionTexts = None,
    users: Annotated[Literal["tune", "test", "all"], Option(help="Whom to score.")] = "tune",
    metric: Annotated[
        list[str] | None, Option(metavar="M", help="Such as ndcg@10. Repeat it for more.")
    ] = None,
    data: Data = None,
    dir: Dir = None,
    storage: Storage = None,
    json: Json = False,
) -> None:
    """Score one weight set."""
    opened = open_study(study, data, dir, storage)
    found = opened.evaluate(
        parse_weights(weights), parse_options(option, opened), users=users, metrics=metric or ()
    )
    requests = count_of(found.users, opened._workspace.folds.noun)
    lines = [f"{name} {score:.6f} on {requests}" for name, score in found.metrics.items()]
    show(json, vars(found), "\n".join(lines))


def export(
    study: StudyPath,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Ends in .json or .csv.")],
    top: Annotated[
        int | None, Option(metavar="N", help="How many. [default: each combination's best]")
    ] = None,
    combination: Annotated[str | None, Option(metavar="a+b", help="Only this combination's best.")] = None,
    run: RunNumber = None,
    check: Annotated[int | None, Option(metavar="N", help="The weights that won an earlier check.")] = None,
    point: Annotated[int | None, Option(metavar="N", help="Recommend this point of the trade-off.")] = None,
    data: Data = None,
    dir: Dir = None,
    storage: Storage = None,
    json: Json = False,
) -> None:
    """Write the best weight sets to a file."""
    from tuner.reports.findings import blend_name

    names = [name.strip() for name in combination.split("+")] if combination else []
    written = open_study(study, data, dir, storage).export(
        output, top=top, combination=names, run=run, check=check, point=point
    )
    wrote = f"Wrote {count_of(len(written['weight_sets']), 'weight set')} to {output}."
    chosen = written["recommended"]
    is_adaptive = "coefficients" in chosen
    used = [name for name in chosen["factors"] if is_adaptive or chosen["weights"][name]]
    show(json, written, f"{wrote} It recommends {blend_name(used, is_adaptive=is_adaptive)}.")
