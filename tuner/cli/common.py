"""The options that commands share, and how results are printed."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from factors.errors import InputError
from factors.files import same_file

if TYPE_CHECKING:
    from factors.factor import OptionValue
    from tuner.study import Study

StudyPath = Annotated[Path, Argument(metavar="STUDY", help="The study file.", show_default=False)]
Data = Annotated[
    Path | None, Option(metavar="DIR", help="Where the study's paths start. [default: its folder]")
]
Dir = Annotated[
    Path | None,
    Option(
        metavar="DIR", help="For the store and SQLite; or set TUNER_DIR. [default: .tuner beside the study]"
    ),
]
Storage = Annotated[
    str | None,
    Option(metavar="URL", help="The trials' database; or set TUNER_STORAGE. [default: SQLite in --dir]"),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
WorkerCount = Annotated[int | None, Option(metavar="N", help="Local workers. [default: one for each core]")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Work on this Dask cluster.")]
WeightsText = Annotated[str, Option(metavar="a=0.7,b=0.3|FILE", help="Weights, or an exported file.")]
OptionTexts = Annotated[
    list[str] | None, Option(metavar="FACTOR.KEY=VALUE", help="Sets a factor's option. Repeat it for more.")
]


def open_study(path: Path, data: Path | None, folder: Path | None, storage: str | None) -> "Study":
    from tuner.study import Study

    return Study(path, data=data, dir=folder, storage=storage, progress=True)


def print_json(result: Any) -> None:
    print(json.dumps(result, indent=2))


def show(as_json: bool, result: Any, text: str) -> None:
    if as_json:
        print_json(result)
    else:
        from tuner.execution.progress import plain_text

        print(plain_text(text))


def count_of(count: int, noun: str) -> str:
    """Writes a count with its noun, as in "1 user" or "2,500 users"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def parse_weights(text: str) -> dict[str, float] | Path:
    if "=" not in text or os.path.isfile(text):  # noqa: PTH113 - Path.is_file fails on a long text
        return Path(text)
    weights = {}
    for pair in filter(str.strip, text.split(",")):
        name, _, number = map(str.strip, pair.partition("="))
        if name in weights:
            raise InputError(f'--weights names "{name}" twice. Give each factor one weight.')
        try:
            weights[name] = float(number)
        except ValueError:
            raise InputError(
                f'--weights: can\'t read "{pair}". Write it as a=0.7,b=0.3, with decimal points.'
            ) from None
    return weights


def parse_options(texts: Sequence[str] | None, study: "Study") -> dict[str, dict[str, "OptionValue"]]:
    from tuner.spec.export import typed_value

    options: dict[str, dict[str, OptionValue]] = {}
    for text in texts or ():
        label, _, value = map(str.strip, text.partition("="))
        name, _, option = label.partition(".")
        if not (name and option and value):
            raise InputError(
                f'--option: can\'t read "{text}". Write it as FACTOR.KEY=VALUE, such as ucf.neighbors=500.'
            )
        if option in ("path", "user_ids", "item_ids"):
            value = _located(value, study._workspace.data)
        options.setdefault(name, {})[option] = typed_value(value)
    return options


def _located(path: str, data: Path) -> str:
    """Resolves a typed path, which may start from the current folder or from the study's data."""
    typed, in_study = Path(path), data / path
    if not typed.exists() or same_file(typed, in_study):
        return path
    if in_study.exists():
        raise InputError(
            f"--option: {path} could be {typed.absolute()} or {in_study.absolute()}. Give the full path."
        )
    return str(typed.absolute())
