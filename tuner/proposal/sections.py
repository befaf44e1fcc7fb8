"""Writes the tables of a study file, with the comments that explain them."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from factors.files import seen_from
from factors.tables.options import OptionalTable


@dataclass
class Section:
    """One table of TOML, such as [split]. `about` becomes a comment above it."""

    name: str
    about: str = ""
    lines: list[str] = field(default_factory=list)

    @classmethod
    def for_table(cls, name: str, options: OptionalTable, folder: Path, *always: str) -> Self:
        """Writes the keys that read a table, for a study file in `folder`. A frame gets no path."""
        paths = [Path(path).parent.resolve() / Path(path).name for path in options.path]
        seen = [seen_from(folder, path).as_posix() for path in paths]
        keys: dict[str, Any] = {"path": seen if len(seen) > 1 else seen[0]} if seen else {}
        keys |= {key: getattr(options, key) for key in always}
        keys |= options.model_dump(exclude_defaults=True, exclude={"path"})
        keys |= options.model_dump(exclude_unset=True, include={"quoted"})
        return cls(name).update(**keys)

    def set(self, key: str, value: Any, why: str = "") -> Self:
        self.lines.append(_assignment(key, value) + (f"   # {why}" if why else ""))
        return self

    def update(self, **keys: Any) -> Self:
        """Sets each key whose value is not None."""
        self.lines += [_assignment(key, value) for key, value in keys.items() if value is not None]
        return self

    def offer(self, key: str, value: Any, why: str) -> Self:
        """Adds a line that is commented out, for the user to switch on."""
        return self.set(f"# {key}", value, why)

    def __str__(self) -> str:
        return "\n".join([*([f"# {self.about}"] if self.about else []), f"[{self.name}]", *self.lines])


def _assignment(key: str, value: Any) -> str:
    """Writes a line of TOML. JSON's strings and lists are valid there, except for one control character."""
    if (
        isinstance(value, str)
        and "\n" in value
        and "'''" not in value
        and value.replace("\n", "").isprintable()
    ):
        return f"{key} = '''\n{value}'''"  # a query keeps its lines
    if isinstance(value, dict):
        return f"{key} = {{ {', '.join(_assignment(*entry) for entry in value.items())} }}"
    return f"{key} = " + json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
