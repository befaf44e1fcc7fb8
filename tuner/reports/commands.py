"""The commands that take a report's recommendation further, ready to paste into a shell."""

import shlex
from pathlib import Path

from factors.files import same_file
from tuner.workspace import Workspace


def next_commands(study: Workspace) -> dict[str, str]:
    """Returns the commands to run next, by what each is for.

    They repeat the options that the study was opened with, but never a password.
    """
    if study.path is None:
        return {}
    folder, address = study.path.parent, study.database.address
    given = [_typed(study.path)]
    if study.data != folder:
        given += ["--data", _typed(study.data)]
    if study.dir != (folder / ".tuner").absolute():
        given += ["--dir", _typed(study.dir)]
    storage = [] if address.file == study.dir / "trials.db" else ["--storage", _url(study)]
    in_use = study.production_file and same_file(study.production_file, Path("weights.json"))
    weights = "new-weights.json" if in_use else "weights.json"
    steps = {
        "Save the weights and settings": ["export", *given, *storage, "-o", weights],
        "Fit a model to serve": ["fit", *given, "--weights", weights, "-o", "model"],
    }
    return {purpose: shlex.join(["tuner", *arguments]) for purpose, arguments in steps.items()}


def _typed(path: Path) -> str:
    """Writes a path as a user would type it: relative if it is in this folder, and never starting with -."""
    text = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    return f"./{text}" if text.startswith("-") else text


def _url(study: Workspace) -> str:
    address = study.database.address
    return f"sqlite:///{_typed(address.file)}" if address.file else str(address)
