"""The commands that start a study: `demo`, `init` and `split`."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from factors.errors import InputError
from tuner.cli.common import Data, Dir, Json, Scheduler, Storage, StudyPath, WorkerCount, open_study, show
from tuner.cli.results import Everything
from tuner.cli.searching import run

Column = Annotated[str | None, Option(metavar="COLUMN", help="Instead of the guess.")]
Form = Annotated[
    str | None, Option(metavar="TEXT", help="As the study file's key, if the file doesn't tell.")
]
_KEYS = (
    "query|user|item|time_format|time|ordered|"
    "columns|delimiter|encoding|decimal|quoted|skip_ragged|where|label"
)


def demo(
    folder: Annotated[Path, Argument(metavar="[DIR]", help="Where to write the files.")] = Path("demo"),
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
    dir: Dir = None,
    storage: Storage = None,
    json: Json = False,
    everything: Everything = False,
) -> None:
    """Write a small simulated log with its study file, and run it."""
    from factors.simulate import write_demo
    from tuner.execution.progress import Progress

    study = write_demo(folder)
    Progress(shown=True).say(
        f"Wrote {study}. Its log is simulated, so its scores say nothing about real users."
    )
    run(study, workers, scheduler, None, dir, storage, json, everything)


def init(
    events: Annotated[
        list[str], Argument(metavar="EVENTS...", help="Who chose what: files, a folder or a pattern.")
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The study file.")] = Path(
        "study.toml"
    ),
    user: Column = None,
    item: Column = None,
    time: Column = None,
    ordered: Annotated[bool, Option("--ordered", help="No time column, but the rows are in order.")] = False,
    predict: Annotated[
        Literal["window", "next", "together"] | None,
        Option(help="A list that is kept for a while, the next click, or what goes with an item."),
    ] = None,
    window: Annotated[
        str | None,
        Option(metavar="LENGTH", help="How long a model is used before it is refitted, such as 1d."),
    ] = None,
    label: Annotated[
        str | None, Option(metavar="COLUMN", help="The rows are scored candidates, and this says which won.")
    ] = None,
    items: Annotated[str | None, Option(metavar="FILE", help="A table of the items' attributes.")] = None,
    users: Annotated[str | None, Option(metavar="FILE", help="A table of the users' attributes.")] = None,
    where: Annotated[str | None, Option(metavar="SQL", help="A condition: which rows count.")] = None,
    query: Annotated[
        str | None, Option(metavar="SQL", help="A SELECT on the table `rows` that reshapes it first.")
    ] = None,
    columns: Annotated[str | None, Option(metavar="a,b,c", help="Names for a file with no header.")] = None,
    delimiter: Form = None,
    quoted: Annotated[bool | None, Option(help="Whether double quotes enclose cells.")] = None,
    skip_ragged: Annotated[
        bool, Option("--skip-ragged", help="Skip and count rows with too few or too many cells.")
    ] = False,
    encoding: Form = None,
    decimal: Form = None,
    time_format: Form = None,
    json: Json = False,
) -> None:
    """Say what an event log gives to predict, and write a commented study file for it."""
    from factors.files import write_text
    from tuner.proposal.proposing import propose

    if output.exists():
        raise InputError(f"{output} exists already. Remove it, or name another file with -o.")
    try:
        proposal = propose(
            events,
            user=user,
            item=item,
            time=time,
            ordered=ordered or None,
            predict=predict,
            window=window,
            label=label,
            items=items,
            users=users,
            where=where,
            query=query and query.strip(),
            columns=[name.strip() for name in columns.split(",")] if columns else None,
            delimiter=delimiter,
            quoted=quoted,
            skip_ragged=skip_ragged,
            encoding=encoding,
            decimal=decimal,
            time_format=time_format,
        )
    except InputError as error:
        raise InputError(with_flags(str(error))) from None
    write_text(output, proposal.study_text(output))
    lines = [*proposal.findings, f"Wrote {output}. Next: tuner run {shlex.quote(str(output))}"]
    show(json, {"study": str(output), "findings": proposal.findings}, "\n".join(lines))


def with_flags(message: str) -> str:
    """Rewrites the keys that a message names as `init`'s flags, since there is no study file yet."""

    def flag(found: re.Match[str]) -> str:
        return ("--no-" if found[2] == "false" else "--") + found[1].replace("_", "-")

    return re.sub(rf"(?<!\S)(?:events|candidates)\.({_KEYS})\b(?: = (true|false))?", flag, message)


def split(
    study: StudyPath,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write to.")],
    all_columns: Annotated[
        bool, Option("--all-columns", help="Keep the log's other columns, such as ratings.")
    ] = False,
    data: Data = None,
    dir: Dir = None,
    storage: Storage = None,
    json: Json = False,
) -> None:
    """Write the split, for training your own models."""
    from factors.formulas import guard_note

    guarded_ids = open_study(study, data, dir, storage).write_split(output, all_columns=all_columns)
    lines = [
        f"Wrote the split to {output}. Train on train.csv for path, on test-train.csv for test_path, "
        "and on final-train.csv for serving."
    ]
    if guarded_ids:
        lines.append(f"{guard_note(guarded_ids)} Your files of scores may keep it.")
    show(json, {"folder": str(output), "guarded_ids": guarded_ids}, "\n".join(lines))
