"""The manual's examples run, its links lead somewhere, and its reference defines each name once."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from collections import Counter
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import get_args
from wsgiref.simple_server import make_server

import pandas as pd
import pytest
import typer
from pydantic import BaseModel
from threadpoolctl import threadpool_limits

import tuner
from factors.factor import GivenScores
from factors.kinds import KINDS
from factors.kinds.column import ScoreColumn
from factors.ranges import Range
from factors.tables.options import FileForm, OptionalTable
from tests.processes import DEADLINE, LOOPBACK, free_port, started
from tests.studies import ROOT, blocks, call_command, made_up_events, stored_trials, write_events, write_study
from tests.tuner.dashboard.rig import listed, serving
from tuner.cli import app
from tuner.spec.study_file import StudyFile

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
COMMANDS = typer.main.get_command(app).commands


@pytest.fixture
def folder(tmp_path, monkeypatch, short_searches):
    """An empty working folder. Runs stay in this process, which saves starting workers."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("loky.cpu_count", lambda: 1)
    return tmp_path


@pytest.fixture
def shop(folder):
    runpy.run_path(ROOT / "examples/make_shop.py")


@pytest.fixture
def follow(folder, monkeypatch, capsys):
    """Follows a page as its reader would. Returns the names that its Python defined, and what was printed.

    A block that starts with a comment such as `# app.py` is saved under that name, and one that starts with
    `# Add to app.py` is appended.
    """

    def run_line(line):
        program, *arguments = shlex.split(line, comments=True)
        if program == "tuner":
            result = call_command(capsys, *arguments)
            assert (result.returncode, bool(result.stdout)) == (0, True), f"{line}\n{result.stderr}"
            return result.stdout
        if program == "python":
            monkeypatch.setattr(sys, "argv", arguments)
            with threadpool_limits(1):
                runpy.run_path(arguments[0])
        elif program != "pip":
            subprocess.run(line, shell=True, check=True)
        return ""

    def follow(page, **names):
        printed, text = "", (ROOT / page).read_text(encoding="utf-8")
        for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.M | re.S):
            if saved := re.match(r"# (Add to )?(\S+\.\w+)\n", code):
                with Path(saved[2]).open("a" if saved[1] else "w") as file:
                    file.write(code)
            elif language == "sh":
                printed += "".join(run_line(line) for line in code.splitlines())
            elif language == "python":
                exec(code, names)
            else:
                assert language == "text", code
        return names, printed

    return follow


def test_the_readme(follow):
    write_events(Path("events.csv"), made_up_events(users=100, items=60))
    names, _ = follow("README.md", events=pd.read_csv("events.csv"))
    assert len(pd.read_csv("lists.csv")) == 1000
    assert len(names["model"].recommend(user="u1")) == 10


def test_the_tutorial(follow):
    Path("make_shop.py").write_text((ROOT / "examples/make_shop.py").read_text())
    names, printed = follow("docs/tutorial.md")
    rows, study, *_ = blocks("docs/tutorial.md", "text")
    assert Path("events.csv").read_text().startswith(rows)
    assert all(line in Path("study.toml").read_text() for line in study.splitlines())
    assert "beats the best single factor" in " ".join(printed.split())

    requests = {"user=u1&seen=i3&seen=i8": {"user": "u1", "history": ["i3", "i8"]}, "": {}}
    with make_server(LOOPBACK, 0, runpy.run_path("app.py")["app"]) as server:
        for query, request in requests.items():
            with closing(HTTPConnection(*server.server_address, timeout=60)) as client:
                client.request("GET", f"/?{query}")
                server.handle_request()
                answer = [tuple(pair) for pair in json.load(client.getresponse())]
            assert answer == names["model"].recommend(**request)


def test_the_guide_to_a_live_page(shop, follow):
    model = follow("docs/guides/live-page.md")[0]["model"]
    assert model.predict == "next"
    assert "i10" in dict(model.recommend(history=["i3"], k=3))  # its accessory


def test_the_guide_to_a_product_page(shop, follow):
    names, _ = follow("docs/guides/product-page.md")
    written = pd.read_csv("shelves.csv").query("anchor == 'i3'").item.tolist()
    assert written == [item for item, _ in names["shelf"]]
    assert "i10" in written  # its accessory


def test_the_guide_to_email_lists(shop, follow):
    follow("docs/guides/email-lists.md")
    assert len(pd.read_csv("lists.csv")) == 5 * 1000
    assert pd.read_parquet("lists.parquet").user.unique().tolist() == ["u1", "u2", "newcomer"]


def test_the_guide_to_reranking(shop, follow):
    names, _ = follow("docs/guides/reranking.md")
    assert Path("shown.csv").read_text().startswith(blocks("docs/guides/reranking.md", "text")[0])
    assert tomllib.loads(Path("rerank.toml").read_text())["factors"]["price"]["prefer"] == "low"
    assert pd.read_csv("ranked.csv").query("rank <= 3").item.tolist() == names["ranked"].item.tolist()
    assert tuner.Study("by-hand.toml").run().outcome == "gain"
    with serving(Path("rerank.toml")) as port:
        assert "ctr" in listed(port)


def test_the_guide_to_business_rules(shop, follow):
    names, _ = follow("docs/guides/business-rules.md")
    items = pd.read_csv("items.csv", index_col="item")
    front_page, lamps = (items.loc[list(dict(names[name]))] for name in ("front_page", "lamps"))
    assert front_page.category.value_counts().max() <= 3 and (front_page.price < 20).sum() >= 2
    assert lamps.category.tolist() == ["lamps"] * 3
    assert names["why"].score == names["score"]
    assert json.loads(Path("other-point.json").read_text())["recommended"]["weights"]["tradeoff"] > 0


def test_the_guide_to_own_models(shop, follow):
    _, printed = follow("docs/guides/own-models.md")
    assert "Verdict" in printed and "suspiciously" not in printed
    written = pd.read_csv("lists.csv").query("user == 'u1'").item.tolist()
    assert written == [item for item, _ in tuner.load("model").recommend("u1")]


def test_the_guide_to_a_custom_factor(shop, follow):
    names, _ = follow("docs/guides/custom-factor.md")
    study = names["study"]
    assert names["model"].weights["together"] > 0
    assert names["model"].recommend("u1") == study.fit(study.report().recommended).recommend("u1")

    study = tuner.Study(names["settings"], factors={"bpr": names["bpr"]})
    (search,) = study.status()["ranges"]
    assert (search["fits"], search["failed"]) == (8, [])
    alone = next(result for result in names["report"].singles if result.factors == ("bpr",))
    assert alone.weight_set.options["bpr"] in search["kept"]
    assert len(study.fit(alone).recommend("u1", k=5)) == 5


def test_the_guide_to_a_cluster(folder, postgres):
    """The job runs on loopback, where `srun` only has to start its command."""
    factors = '[factors.trending]\nkind = "popularity"\n[factors.similar-users]\nkind = "user-knn"'
    write_study(folder, factors=factors, trials=20, users=60).rename("study.toml")
    url = postgres.url(postgres.new_database(), password=False)

    def on_this_machine(language):
        (code,) = blocks("docs/guides/cluster.md", language)
        code = code.replace("$(hostname):8786", f"{LOOPBACK}:{free_port()}").replace("srun ", "")
        return code.replace("tuner@db/tuner", url.removeprefix("postgresql://"))

    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables = {"PGPASSWORD": postgres.password, "PATH": path, "DASK_TEMPORARY_DIRECTORY": str(folder)}
    with started(["bash", "-ec", on_this_machine("sh")], "job.log", variables) as job:
        assert job.wait(DEADLINE) == 0, Path("job.log").read_text()
    assert "Verdict" in Path("job.log").read_text()

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PGPASSWORD", postgres.password)
        exec(on_this_machine("python"), {})
        assert len(stored_trials(url.replace("://", "+psycopg://"))["mine"]) == 20


def test_every_guide_is_run_by_a_test():
    tests = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "tests").glob("test_*.py"))
    guides = [f'"docs/guides/{guide.name}"' for guide in (ROOT / "docs/guides").iterdir()]
    assert [guide for guide in guides if guide not in tests] == []


def test_a_plain_script_needs_no_main_guard(folder):
    write_study(folder, trials=20, users=60, items=40)
    script = 'import tuner\nprint(tuner.Study("shop.toml").run(workers=2).finished)'
    Path("example.py").write_text(script)
    result = subprocess.run([sys.executable, "example.py"], capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr) == ("True\n", "")


def test_the_notebook_goes_from_a_frame_to_a_recommendation(folder):
    cells, names = json.loads((ROOT / "examples/from-a-frame.ipynb").read_text())["cells"], {}
    for cell in cells:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert (names["report"].outcome, names["report"].data["kind"]) == ("gain", "forward")
    assert [item[0] for item, _ in names["for_visitor"]] == ["C"] * 5


def flags_of(command):
    options = [parameter for parameter in COMMANDS[command].params if parameter.param_type_name == "option"]
    return {flag for option in options for flag in (*option.opts, *option.secondary_opts)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_flags_links_and_toml_are_real(page):
    text = page.read_text(encoding="utf-8")
    for command, rest in re.findall(r"(?:^|`)tuner (\w+)([^`\n#]*)", text.replace("\\\n", ""), re.M):
        assert set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", rest)) <= flags_of(command)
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


def test_the_source_names_only_pages_that_exist():
    files = [ROOT / "docker-compose.yml", *ROOT.glob("tuner/**/*.py"), *ROOT.glob("factors/**/*.py")]
    pages = {page for file in files for page in re.findall(r"docs/[\w/-]+\.md", file.read_text("utf-8"))}
    assert pages and [page for page in pages if not (ROOT / page).exists()] == []


def reference_rows(heading, page="*"):
    """The cells of each row of the reference's tables whose first column has this heading."""
    for path in (ROOT / "docs/reference").glob(f"{page}.md"):
        text = path.read_text(encoding="utf-8")
        for rows in re.findall(rf"^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", text, re.M):
            yield from (row.split("|")[1:] for row in rows.splitlines())


def names_in(cell):
    """The first word of each piece of code."""
    return re.findall(r"`([^` ]+)[^`]*`", cell)


def documented_options(page, owner):
    """Counts the options of a command or a kind. A row's second cell lists its owners, or "All but" some."""
    return Counter(
        option
        for options, owners, *_ in reference_rows("Option", page)
        if (owner in names_in(owners)) != owners.startswith(" All")
        for option in names_in(options)
    )


def keys_of(model):
    return {field.alias or name for name, field in model.model_fields.items()}


def test_the_reference_defines_each_study_key_once():
    table_keys = keys_of(OptionalTable)
    keys = table_keys | keys_of(Range)
    for name, field in StudyFile.model_fields.items():
        types = (field.annotation, *get_args(field.annotation))
        tables = [table for table in types if isinstance(table, type) and issubclass(table, BaseModel)]
        if not tables:
            keys.add(name)
        elif name != "factors":
            keys |= {f"{name}.{key}" for key in keys_of(tables[0]) - table_keys}
    keys -= {"factors", "candidates.keep_outliers"}  # Lists of candidates have no outliers.
    assert Counter(key for row in reference_rows("Key") for key in names_in(row[0])) == Counter(keys)


def test_the_reference_defines_each_kind_and_its_options_once():
    kinds = KINDS | {"column": ScoreColumn}
    assert sorted(names_in(row[0])[0] for row in reference_rows("Kind")) == sorted(kinds)
    for name, kind in kinds.items():
        options = keys_of(kind) - keys_of(FileForm) - {"kind"}
        if issubclass(kind, GivenScores):
            options.remove("where")  # They refuse it.
        assert documented_options("factors", name) == Counter(options), name


def test_the_reference_defines_each_command_and_its_options_once():
    assert sorted(row[0].split()[1] for row in reference_rows("Command")) == sorted(COMMANDS)
    for command in COMMANDS:
        assert documented_options("commands", command) == Counter(flags_of(command)), command
