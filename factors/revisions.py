"""Notices that a factor's code has changed, so that its stored scores are not used again."""

import inspect
import sysconfig
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from factors.factor import Factor
from factors.fingerprint import fingerprint

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def revision_of(kind: type[Factor]) -> list[object]:
    """Empty for the first revision, whose keys are then those of the options alone."""
    if "revision" in vars(kind):
        return [kind.revision] if kind.revision > 1 else []
    own = [
        base
        for base in kind.__mro__
        if issubclass(base, Factor) and not base.__module__.startswith("factors.")
    ]
    seen: set[int] = set()
    parts = [part for base in dict.fromkeys([kind, *own]) for part in _parts(base, (), seen, is_own=True)]
    return [getattr(kind, "revision", 1), fingerprint(*parts)]


def _parts(thing: Any, names: tuple[str, ...], seen: set[int], is_own: bool = False) -> Iterator[object]:
    """The user's code and the constants that it reaches. `names` are those that the calling code uses."""
    if isinstance(thing, bool | int | float | str | bytes | None):
        yield repr(thing)
    elif isinstance(thing, np.ndarray | np.generic):
        yield repr(thing.tolist()) if thing.dtype.hasobject else np.asarray(thing)
    elif isinstance(thing, set | frozenset):
        yield sorted(map(repr, thing))
    elif id(thing) not in seen:
        seen.add(id(thing))
        for inner, used in _inside(thing, names, is_own):
            yield from _parts(inner, used, seen, is_own and isinstance(thing, type))


def _inside(thing: Any, names: tuple[str, ...], is_own: bool) -> list[tuple[Any, tuple[str, ...]]]:
    if isinstance(thing, tuple | list | dict):
        found = [*thing, *thing.values()] if isinstance(thing, dict) else list(thing)
    elif isinstance(thing, CodeType):
        found = [thing.co_code, *thing.co_names, *thing.co_consts]
    elif isinstance(thing, property):
        found = [thing.fget]
    elif isinstance(thing, ModuleType):
        found = [vars(thing).get(name) for name in names] if _is_users(thing) else []
    elif isinstance(thing, type) and (is_own or _is_users(thing)):
        made = ("__", "_abc", "model_")  # by Python and pydantic, some of them on first use
        found = [
            value for name, value in vars(thing).items() if name == "__init__" or not name.startswith(made)
        ]
    elif isinstance(thing, FunctionType) and (is_own or _is_users(thing)):
        names = _names(thing.__code__)
        found = [thing.__code__, thing.__defaults__, *inspect.getclosurevars(thing).nonlocals.values()]
        found += [thing.__globals__.get(name) for name in names]
    else:
        found = [getattr(thing, "__wrapped__", None)] if callable(thing) else []
    return [(inner, names) for inner in found]


def _names(code: CodeType) -> tuple[str, ...]:
    inner = [
        name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant)
    ]
    return (*code.co_names, *inner)


def _is_users(thing: Any) -> bool:
    module = inspect.getmodule(thing)
    if module is None or module.__name__ == "__main__":
        return True
    file = getattr(module, "__file__", None)
    return file is not None and not file.startswith(_LIBRARIES) and not module.__name__.startswith("factors.")
