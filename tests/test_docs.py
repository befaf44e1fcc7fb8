"""The documented commands and examples run. Some pages have tests beside their subjects."""

import json
import re
import shlex
import subprocess
import sys
import tomllib
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from wsgiref.simple_server import make_server

import pandas as pd
import pytest
import typer

import tuner
from tests.candidates import shown
from tests.studies import ROOT, blocks, call_command, made_up_events, write_events
from tests.tuner.dashboard.rig import listed, serving
from tuner.cli import app

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def folder(tmp_path, monkeypatch, short_searches):
    monkeypatch.chdir(tmp_path)
    for name in ("events.csv", "orders.csv"):
        write_events(tmp_path / name, made_up_events())
    (tmp_path / "shop.toml").write_text(blocks("docs/study-file.md", "toml")[0])
    return tmp_path


@pytest.mark.parametrize("page", ["README.md", "docs/your-log.md", "docs/commands.md"])
def test_the_commands_run(page, folder, capsys):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith("tuner ")]
    assert lines
    for line in lines:
        result = call_command(capsys, *shlex.split(line, comments=True)[1:])
        assert (result.returncode, bool(result.stdout)) == (0, True), f"{line}\n{result.stderr}"


def test_the_page_on_candidates_runs(folder, capsys):
    frame = shown().rename(columns={"day": "time", "noise": "price"}).drop(columns=["margin", "fresh"])
    frame.to_csv("shown.csv", index=False)
    frame.drop(columns="clicked").to_csv("new.csv", index=False)
    for line in blocks("docs/candidates.md", "sh")[0].splitlines():
        result = call_command(capsys, *shlex.split(line)[1:])
        assert result.returncode == 0, f"{line}\n{result.stderr}"
    with serving(Path("study.toml")) as port:
        assert "ctr" in listed(port)
    exec(blocks("docs/candidates.md", "python")[0], names := {"shown": frame, "new": frame})
    assert (
        pd.read_csv("ranked.csv").item.tolist()
        == names["ranked"].sort_values(["request", "rank"]).item.tolist()
    )
    Path("own.toml").write_text(blocks("docs/candidates.md", "toml")[0])
    assert call_command(capsys, "evaluate", "own.toml", "--weights", "ctr=1,cheap=1").returncode == 0


def test_the_python_examples_run_as_a_plain_script(folder):
    write_events(folder / "events.csv", made_up_events(users=60, items=40))
    shortened = "import tuner.search.plan\ntuner.search.plan.TRIALS = 32\n"
    (folder / "example.py").write_text(shortened + "".join(blocks("docs/python.md", "python")))
    result = subprocess.run([sys.executable, "example.py"], capture_output=True, text=True, check=True)
    assert ("ndcg@10" in result.stdout, result.stderr) == (True, "")
    assert (folder / "weights.json").exists()


def test_the_example_of_a_kind_is_scored_and_served(folder):
    exec(blocks("docs/factors.md", "python")[-2], names := {})
    study, weights = names["study"], ({"together": 1}, {"together": {"damping": 0.5}})
    assert study.evaluate(*weights).metrics["map@100"] > 0.08
    (model := study.fit(*weights)).save("model")
    assert tuner.load("model", kinds=[names["BoughtTogether"]]).recommend("u1") == model.recommend("u1")


def test_the_example_of_ranges_tunes_a_model_from_implicit(folder, monkeypatch):
    monkeypatch.setattr("loky.cpu_count", lambda: 1)
    write_events(folder / "events.csv", made_up_events(users=100, items=60))
    Path("shop.toml").write_text(blocks("docs/ranges.md", "toml")[0].replace("fits = 24", "fits = 7"))
    exec(blocks("docs/ranges.md", "python")[0], names := {})
    study = tuner.Study("shop.toml", factors={"bpr": names["bpr"]})
    assert [(search["fits"], search["failed"]) for search in study.status()["ranges"]] == [(7, [])] * 2
    alone = next(result for result in names["report"].singles if result.factors == ("bpr",))
    assert alone.weight_set.options["bpr"] in study.status()["ranges"][0]["kept"]
    assert len(study.fit(alone).recommend("u1", k=5)) == 5


def test_the_notebook_goes_from_a_frame_to_a_recommendation(folder):
    cells, names = json.loads((ROOT / "examples/from-a-frame.ipynb").read_text())["cells"], {}
    for cell in cells:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert (names["report"].outcome, names["report"].data["kind"]) == ("gain", "forward")
    assert [item[0] for item, _ in names["for_visitor"]] == ["C"] * 5


def test_the_endpoint_answers(folder):
    tuner.Study("shop.toml").fit(
        {"popular": 1, "neighbours": 3}, {"neighbours": {"neighbors": 20, "floor": 0.1}}
    ).save("model")
    asking, endpoint = blocks("docs/serving.md", "python")
    exec(asking, {})
    exec(endpoint, names := {})
    assert len(list(filter(None, endpoint.splitlines()))) <= 10
    with make_server("127.0.0.1", 0, names["app"]) as server:
        for query, request in (
            ("user=u1&seen=i3&seen=i8", {"user": "u1", "history": ["i3", "i8"]}),
            ("", {}),
        ):
            with closing(HTTPConnection(*server.server_address, timeout=60)) as client:
                client.request("GET", f"/?{query}")
                server.handle_request()
                assert list(map(tuple, json.load(client.getresponse()))) == names["model"].recommend(
                    **request
                )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_flags_links_and_toml_are_real(page):
    text = page.read_text(encoding="utf-8")
    commands = typer.main.get_command(app).commands
    for name, rest in re.findall(r"(?:^|`)tuner (\w+)([^`\n#]*)", text.replace("\\\n", ""), re.M):
        flags = {flag for parameter in commands[name].params for flag in parameter.opts}
        assert set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", rest)) <= flags
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
    for block in blocks(page, "toml"):
        assert tomllib.loads(block)
