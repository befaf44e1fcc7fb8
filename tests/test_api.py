"""The public API is documented, and its examples run."""

import doctest
import inspect
import pydoc
import re
from pathlib import Path

import pandas as pd
import pytest

import tuner
from tests.studies import call_command, write_dated_study, write_study

CALLS = [
    tuner.load,
    tuner.Study,
    *(
        method
        for owner in (tuner.Study, tuner.Model, tuner.CandidatesModel)
        for name, method in inspect.getmembers(owner, inspect.isroutine)
        if not name.startswith("_")
    ),
]
WITH_EXAMPLES = {
    thing.__qualname__: thing
    for thing in (*CALLS, *(getattr(tuner, name) for name in tuner.__all__))
    if ">>>" in (thing.__doc__ or "")
}


def run_example(thing, names):
    example = doctest.DocTestParser().get_doctest(thing.__doc__, names, thing.__name__, None, 0)
    outcome = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example, clear_globs=False)
    assert outcome.attempted and not outcome.failed
    return example.globs


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    """What the package's own example leaves behind."""
    folder = tmp_path_factory.mktemp("api")
    write_study(folder, trials=20)
    write_dated_study(folder / "dated", trials=10)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr("tuner.search.plan.TRIALS", 32)
        yield run_example(tuner, {"Path": Path})


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_examples_run(name, names):
    run_example(WITH_EXAMPLES[name], names)


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.__qualname__)
def test_every_argument_and_result_is_explained(call):
    text, signature = inspect.getdoc(call), inspect.signature(call)
    explained = ", ".join(re.findall(r"^    \**([\w, ]+):", text, re.M)).split(", ")
    assert set(signature.parameters) - {"self"} <= set(explained)
    assert ("Returns:" in text) == (signature.return_annotation is not None)
    assert ">>>" in text


def test_help_shows_the_api_and_no_internals(names):
    shown = pydoc.render_doc(tuner, renderer=pydoc.plaintext)
    assert all(inspect.getdoc(call).splitlines()[0] in shown for call in CALLS)
    assert all(inspect.isroutine(getattr(names["study"], n)) for n in dir(names["study"]) if n[0] != "_")


def test_a_proposed_study_is_the_one_that_init_writes(names, capsys):
    assert call_command(capsys, "init", "events.csv").returncode == 0
    renamed = pd.read_csv("events.csv").rename(columns={"user": "a", "item": "b"})
    written, *proposed = (
        study._workspace
        for study in (
            tuner.Study("study.toml"),
            tuner.Study.propose("events.csv"),
            tuner.Study.propose(renamed, user="a", item="b"),
        )
    )
    for study in proposed:
        assert (study.folds.fingerprint, study.file.factors) == (
            written.folds.fingerprint,
            written.file.factors,
        )


def test_a_dict_takes_paths_and_frames_as_python_has_them(names):
    expected = names["study"].evaluate({"pop": 1}, metrics="map@1000")
    for events in ({"path": Path("events.csv")}, {"path": [Path("events.csv")]}, names["events"]):
        study = tuner.Study({"events": events, "factors": {"pop": {"kind": "popularity"}}})
        assert study.evaluate({"pop": 1}) == expected


def test_a_proposed_study_takes_a_metric(names):
    assert tuner.Study.propose(names["events"], metric="hit@3").status()["metric"] == "hit@3"


def test_a_report_is_not_taken_for_weights(names):
    with pytest.raises(tuner.InputError, match=r"Give report\.recommended"):
        names["study"].fit(names["report"])
