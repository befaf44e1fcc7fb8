"""A simulated log in the Nameling challenge's file forms: for demos and scale, never for accuracy claims."""

from importlib.resources import files
from pathlib import Path

import numpy as np

from factors.errors import InputError
from factors.files import write_text
from factors.simulate.activity import COUNTRIES, simulate_activity
from factors.simulate.names import GENDERS, invent_names

LISTED = 0.97  # the share of names in the official list
LOCATED = 0.7  # the share of users whose country is known


def write_nameling(
    folder: Path, *, users: int = 60_000, names: int = 17_000, rows: int = 516_000, seed: int = 0
) -> None:
    """Writes the files that studies/nameling.toml reads, and names.tsv with each name's gender."""
    _write_new(folder, _simulated_files(users, names, rows, seed))


def write_demo(folder: Path) -> Path:
    """Writes a small simulated log and its study file, and returns that file."""
    study = files(__name__).joinpath("demo.toml").read_text(encoding="utf-8")
    _write_new(folder, _simulated_files(2_500, 1_500, 75_000, seed=0) | {"demo.toml": study})
    return folder / "demo.toml"


def _simulated_files(users: int, names: int, rows: int, seed: int) -> dict[str, str]:
    if not 1 <= min(users, names) <= max(users, names) <= rows:
        raise InputError("a simulated log needs a user, a name, and a row for each of them. Raise rows.")
    random = np.random.default_rng(seed)
    invented = invent_names(names, random)
    log = simulate_activity(invented, users, rows, random)
    listed = np.sort(invented.spelling[random.random(names) < LISTED])
    located = np.flatnonzero(random.random(users) < LOCATED)
    return {
        "activity.tsv": _lines(log.user + 1, log.activity, log.name, log.time),
        "namelist.txt": _lines(listed),
        "locations.tsv": _lines(located + 1, np.array(COUNTRIES)[log.country_of[located]]),
        "names.tsv": "name\tgender\n" + _lines(invented.spelling, np.array(GENDERS)[invented.gender]),
    }


def _lines(*columns: np.ndarray) -> str:
    texts = (map(str, column.tolist()) for column in columns)
    return "".join("\t".join(cells) + "\n" for cells in zip(*texts, strict=True))


def _write_new(folder: Path, texts: dict[str, str]) -> None:
    """Writes nothing if any file would change: the folder may hold the real log, or an edited study."""
    contents = {folder / name: text for name, text in texts.items()}
    for path, text in contents.items():
        if path.is_file() and path.read_bytes() != text.encode():
            raise InputError(f"{path}: exists with other content. Choose another folder, or remove it.")
    for path, text in contents.items():
        if not path.is_file():
            write_text(path, text)
