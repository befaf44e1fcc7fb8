"""The documented commands and examples run. own-models.md and deploying.md have tests of their own."""

import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest
import typer

from tests.candidates import shown
from tests.studies import ROOT, blocks, call_command, made_up_events, write_events
from tuner.cli import app

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def folder(tmp_path, monkeypatch):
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
    exec(blocks("docs/candidates.md", "python")[0], names := {"shown": frame, "new": frame})
    assert (
        pd.read_csv("ranked.csv").item.tolist()
        == names["ranked"].sort_values(["request", "rank"]).item.tolist()
    )
    Path("own.toml").write_text(blocks("docs/candidates.md", "toml")[0])
    assert call_command(capsys, "evaluate", "own.toml", "--weights", "ctr=1,cheap=1").returncode == 0


def test_the_python_example_runs_as_a_plain_script(folder):
    (folder / "example.py").write_text(blocks("docs/commands.md", "python")[0])
    result = subprocess.run([sys.executable, "example.py"], capture_output=True, text=True, check=True)
    assert ("ndcg@10" in result.stdout, result.stderr) == (True, "")
    assert (folder / "weights.json").exists()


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
