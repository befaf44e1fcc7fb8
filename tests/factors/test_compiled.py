"""Numba's cache, on a made-up package that is laid out as the kernel is."""

import os
import subprocess
import sys

import pytest

from tests.studies import ROOT

SOURCES = {
    "__init__.py": "",
    "steps.py": "STEP = 1",
    "pair.py": "from typing import NamedTuple\nclass Pair(NamedTuple):\n    a: int\n    b: int",
    "inner.py": "from factors.compiled import compiled\n@compiled\ndef inner():\n    return 10",
    "middle.py": """
from factors.compiled import compiled
from tuner.inner import inner
from tuner.steps import STEP
@compiled
def middle():
    return inner() + STEP""",
    "outer.py": """
from factors.compiled import compiled
from tuner.middle import middle
from tuner.pair import Pair
@compiled
def outer(pair):
    return middle() + pair.a
print(outer(Pair(a=100, b=200)), "cached" if outer.stats.cache_hits else "compiled")""",
}


@pytest.fixture
def package(tmp_path):
    (tmp_path / "tuner").mkdir()
    for name, source in SOURCES.items():
        (tmp_path / "tuner" / name).write_text(source)
    return tmp_path / "tuner"


def result(package, **variables):
    env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    env |= {"PYTHONPATH": str(ROOT), **variables}
    command = [sys.executable, "-B", "-c", "import tuner.outer"]
    done = subprocess.run(command, cwd=package.parent, env=env, capture_output=True, text=True)
    assert done.stderr == ""
    return done.stdout.strip()


def test_the_cache_follows_all_that_is_compiled_in_and_nothing_else(package):
    def after(name, old, new):
        (package / name).write_text(SOURCES[name].replace(old, new))
        return result(package)

    assert result(package) == "111 compiled"
    assert after("steps.py", "1", "1\nUNUSED = 5") == "111 cached"
    assert after("steps.py", "1", "2") == "112 compiled"
    assert after("inner.py", "10", "20") == "122 compiled"
    assert after("pair.py", "a: int\n    b", "b: int\n    a") == "122 compiled"


def test_code_runs_where_no_cache_can_be_written(package):
    blocked = package / "__pycache__"
    blocked.touch()  # a file in a folder's place stops root too
    assert result(package, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == "111 compiled"
