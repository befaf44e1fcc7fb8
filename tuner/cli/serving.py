"""The commands that put weights to use."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from factors.errors import InputError
from tuner.cli.common import (
    Data,
    Dir,
    Json,
    OptionTexts,
    Scheduler,
    Storage,
    StudyPath,
    WeightsText,
    WorkerCount,
    count_of,
    open_study,
    parse_options,
    parse_weights,
    show,
)

BROKEN_STATUS = 3


def recommend(
    study: StudyPath,
    weights: WeightsText,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Ends in .csv or .parquet.")],
    k: Annotated[
        int | None, Option("-k", metavar="N", help="Items for each user. [default: 10, or all candidates]")
    ] = None,
    where: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="List only items with this attribute. Repeat it for more values."),
    ] = None,
    candidates: Annotated[
        Path | None, Option(metavar="FILE", help="New lists to reorder, for a study of candidates.")
    ] = None,
    option: OptionTexts = None,
    users_file: Annotated[
        Path | None, Option(metavar="FILE", help="One ID a line. [default: every user in the events]")
    ] = None,
    held_out: Annotated[bool, Option("--held-out", help="Keep the split, to check the lists.")] = False,
    shares: Annotated[bool, Option("--shares", help="Add each factor's share of each score.")] = False,
    submission: Annotated[
        bool, Option("--submission", help="Write a line a user: the ID and the items, between tabs.")
    ] = False,
    workers: WorkerCount = None,
    data: Data = None,
    dir: Dir = None,
    storage: Storage = None,
    json: Json = False,
) -> None:
    """Refit on all events, and write each user's best items, or each item's shelf."""
    opened = open_study(study, data, dir, storage)
    done = opened.recommend(
        parse_weights(weights),
        output,
        parse_options(option, opened),
        k=k,
        where=_parse_where(where or []),
        candidates=candidates,
        users_file=users_file,
        held_out=held_out,
        shares=shares,
        submission=submission,
        workers=workers,
    )
    wrote = f"Wrote {done.rows:,} recommendations for {count_of(done.users, done.noun)} to {output}."
    show(json, vars(done), "\n".join([wrote, *done.remarks()]))


def _parse_where(texts: list[str]) -> dict[str, list[str]]:
    where: dict[str, list[str]] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not (name.strip() and equals):
            raise InputError(
                f'--where: can\'t read "{text}". Write it as NAME=VALUE, such as category=lamps.'
            )
        where.setdefault(name.strip(), []).append(value)
    return where


def fit(
    study: StudyPath,
    weights: WeightsText,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The model's folder.")],
    option: OptionTexts = None,
    data: Data = None,
    dir: Dir = None,
    storage: Storage = None,
    json: Json = False,
) -> None:
    """Fit on all events, and save a model that tuner.load serves."""
    from tuner.reports.findings import blend_name
    from tuner.serving.saving import require_room_for_model

    require_room_for_model(output)
    opened = open_study(study, data, dir, storage)
    model = opened.fit(parse_weights(weights), parse_options(option, opened))
    model.save(output)
    name = blend_name(model.factors, is_adaptive=model.is_adaptive)
    saved = f"Saved a model of {name} to {output}. Serve it with tuner.load."
    show(json, {"folder": str(output), "factors": model.factors, "weights": model.weights}, saved)


def check(
    study: StudyPath,
    weights: WeightsText,
    since: Annotated[
        str | None,
        Option(metavar="DATE", help="Measure from here on. [default: after the export's last event]"),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Export the weights that won.")
    ] = None,
    option: OptionTexts = None,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
    data: Data = None,
    dir: Dir = None,
    storage: Storage = None,
    json: Json = False,
) -> None:
    """Measure exported weights on newer events: keep, retune, inconclusive, or broken (exit status 3)."""
    opened = open_study(study, data, dir, storage)
    found = opened.check(
        parse_weights(weights),
        parse_options(option, opened),
        since=since,
        output=output,
        workers=workers,
        scheduler=scheduler,
    )
    show(json, found.as_json(), "\n".join(found.lines()))
    if found.advice == "broken":
        raise Exit(BROKEN_STATUS)
