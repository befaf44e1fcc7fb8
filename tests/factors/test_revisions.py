import subprocess
import sys

import pytest

from factors.kinds import KINDS
from factors.revisions import revision_of

SOURCE = """
import numpy as np
from factors.factor import Factor

POWER = 1

def damped(counts):
    return np.log1p(counts) ** POWER

class Mine(Factor):
    kind: str = "mine"

    def fit(self, train):
        return {"row": damped(train.matrix.sum(axis=0)) + sum(1 for name in {"a", "b"})}

UNRELATED = 1
"""


def revision(source):
    space = {"__name__": "__main__"}
    exec(source, space)
    return revision_of(space["Mine"])


@pytest.mark.parametrize(
    "edit", [("POWER = 1", "POWER = -1"), ("log1p", "sqrt"), ("axis=0", "axis=1"), ("sum(1 ", "sum(2 ")]
)
def test_an_edit_of_the_class_or_of_what_it_uses_is_noticed(edit):
    assert revision(SOURCE.replace(*edit)) != revision(SOURCE)


def test_other_edits_and_other_processes_change_nothing():
    assert revision("# a comment\n" + SOURCE.replace("UNRELATED = 1", "UNRELATED = 2")) == revision(SOURCE)
    script = SOURCE + "from factors.revisions import revision_of\nMine()\nprint(revision_of(Mine))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == str(revision(SOURCE))


def test_a_revision_of_its_own_replaces_the_code():
    pinned = SOURCE.replace('= "mine"', '= "mine"\n    revision = 2')
    assert (
        revision(pinned)
        == revision(pinned.replace("log1p", "sqrt"))
        != revision(pinned.replace("= 2", "= 3"))
    )
    assert all("revision" in vars(kind) for kind in KINDS.values())
