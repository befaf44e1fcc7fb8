"""The files that a table's `path` stands for."""

import glob
import os
from fnmatch import fnmatch
from pathlib import Path

from factors.errors import InputError


def files_at(path: str, folder: Path) -> list[Path]:
    """A file, the files in and below a folder, or a pattern's matches. What finds nothing stays as it is."""
    if os.path.exists(folder / path):  # noqa: PTH110 - Path.exists fails on a long name
        found = [folder / path]  # a real name wins, even with [ or * in it
    else:
        found = [folder / name for name in sorted(glob.glob(path, root_dir=folder, recursive=True))]  # noqa: PTH207
        found = [match for match in found if not _is_marker(match)]
    files = [file for match in found for file in _inside(match)]
    return list(dict.fromkeys(files)) or [folder / path]


def would_hold(path: str, folder: Path, new: Path) -> bool:
    """Whether a folder or a pattern would stand for a file too, once that is written."""
    pattern, new = (Path(os.path.realpath(name)) for name in (folder / path, new))
    for place in (new, *new.parents):
        if place == pattern:
            return True
        if _is_hidden(place):
            break
        if "**" in path and fnmatch(str(place), str(pattern).replace(f"**{os.sep}", "*")):
            return True
        if place.match(str(pattern)):
            return True
    return False


def _inside(path: Path) -> list[Path]:
    """The file itself, or the data files in and below a folder, in the order of their names."""
    if not path.is_dir():
        return [path]
    if (path / "_delta_log").exists():  # its files include deleted rows
        raise InputError(f"{path}: this is a Delta table. Export it as Parquet, or pass it as a frame.")
    return [file for entry in sorted(path.glob("*")) if not _is_marker(entry) for file in _inside(entry)]


def _is_marker(path: Path) -> bool:
    """What lies beside the data: Spark's _SUCCESS, checksums and empty parts, a study, a README."""
    return _is_hidden(path) or path.suffix in (".toml", ".md") or (path.is_file() and not path.stat().st_size)


def _is_hidden(path: Path) -> bool:
    return path.name.startswith((".", "_")) and "=" not in path.name
