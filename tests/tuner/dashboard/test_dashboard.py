"""The real optuna-dashboard, on loopback: what it shows, and what it refuses."""

import json
import signal
import socket
import threading
from base64 import b64encode
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from http.client import HTTPConnection

import optuna
import pytest

from tests.browser import page
from tests.processes import DEADLINE, LOOPBACK, free_port, is_listening, started, wait_until
from tests.studies import FACTORS, TUNER, call_command, stored_trials, write_study
from tuner import InputError, Study
from tuner.dashboard.app import App
from tuner.dashboard.guard import Guard
from tuner.dashboard.listing import Listing
from tuner.dashboard.server import Server
from tuner.reports.notes import notes_for

TINY = {"users": 80, "items": 60}
MARKUP = (
    "# *a* _b_ `c` ~~d~~ $e$ <b>f</b> <img src=x> ![g](x) [h](x) &amp; \\ | "
    "http://localhost/i www.localhost.test me@localhost.test"
)


def ask(port, path="/api/studies", method="GET", **headers):
    with closing(HTTPConnection(LOOPBACK, port, timeout=DEADLINE)) as connection:
        connection.request(method, path, headers=headers)
        answer = connection.getresponse()
        return answer.status, answer.read()


def listed(port):
    return {s["study_name"]: s["study_id"] for s in json.loads(ask(port)[1])["study_summaries"]}


def names_in(report):
    return {result.optuna_study for result in report.combinations}


@contextmanager
def serving(path, guard=None, *, everything=False, storage=None):
    """In this process. Gives the port."""
    reopen = partial(Study, path, storage=storage)
    app = App(reopen().database.for_reading(), None if everything else Listing(reopen))
    with Server(LOOPBACK, 0, (guard or Guard(LOOPBACK, "")).around(app)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    study = Study(write_study(tmp_path_factory.mktemp("dashboard"), trials=40, **TINY))
    return study, study.run(workers=1)


def test_a_browser_lists_the_studies_draws_a_history_and_cannot_delete(finished, tmp_path):
    study, report = finished
    full = next(result for result in report.combinations if len(result.factors) == 3)
    study_id = study.standings.open(full.factors).study_id
    study.standings.ledger.set_notes({study_id: notes_for(replace(report, warnings=[MARKUP]))[full.factors]})
    before, port = stored_trials(study.database.address.file), free_port()
    command = [*TUNER, "dashboard", study.path, "--port", port]

    with page() as browser, started(command, tmp_path / "log") as process:
        address = f"http://{LOOPBACK}:{port}/"
        wait_until(lambda: address in (tmp_path / "log").read_text(), "it says where it is")
        browser.goto(address)
        for name in names_in(report):
            browser.get_by_text(name).wait_for()
        browser.get_by_text(full.optuna_study).click()
        history = browser.locator(".js-plotly-plot").filter(has_text="map@20").first
        history.locator(".scatterlayer .point").first.wait_for(state="attached")
        assert history.locator(".scatterlayer .point").count() == full.trials == 40

        delete = f"fetch('/api/studies/{study_id}', {{method: 'DELETE'}}).then(answer => answer.status)"
        assert browser.evaluate(delete) == 405

        browser.get_by_role("link", name="Analytics").click()
        browser.get_by_text("Param next.weight").first.click()
        browser.get_by_role("option", name="ucf.neighbors").click()
        sizes = browser.locator(".js-plotly-plot").filter(has_text="Param ucf.neighbors").locator(".xtick")
        sizes.first.wait_for(state="attached")
        assert sizes.all_text_contents() == ["3", "10", "all"]

        browser.get_by_role("link", name="Note").click()
        note = browser.get_by_role("heading", name="Verdict").locator("..")
        assert report.verdict()[0] in note.inner_text()
        assert MARKUP in note.inner_text().replace("\N{WORD JOINER}", "")
        assert note.locator("a, img, b, em, del, code, mjx-container, h1").count() == 0

        process.send_signal(signal.SIGINT)
        assert process.wait(DEADLINE) == 130
    assert "Traceback" not in (tmp_path / "log").read_text()
    assert stored_trials(study.database.address.file) == before


def test_each_combination_has_a_name_a_metric_parameters_and_a_note(finished):
    study, report = finished
    with serving(study.path) as port:
        studies = listed(port)
        assert studies.keys() == names_in(report)
        (both,) = [number for name, number in studies.items() if name.startswith("shop: pop + ucf [")]
        detail = json.loads(ask(port, f"/api/studies/{both}")[1])
        for view in ("param_importances", "plot/slice", "plot/contour", "plot/parallel_coordinate"):
            assert ask(port, f"/api/studies/{both}/{view}")[0] == 200
    space = {parameter["name"]: parameter["distribution"] for parameter in detail["union_search_space"]}
    assert space.keys() == {"pop.weight", "ucf.weight", "ucf.neighbors"}
    assert space["pop.weight"]["type"] == "FloatDistribution"
    assert {choice["value"] for choice in space["ucf.neighbors"]["choices"]} == {"3", "10", "all"}
    assert detail["objective_names"] == ["map@20"] and report.verdict()[0] in detail["note"]["body"]


def test_no_request_changes_the_database(finished):
    study, _ = finished
    before = study.database.address.file.read_bytes()
    with serving(study.path) as port:
        for method, path in [("DELETE", "/1"), ("POST", ""), ("POST", "/1/rename"), ("PUT", "/1/note")]:
            assert ask(port, f"/api/studies{path}", method)[0] == 405
        assert [ask(port, path, "HEAD")[0] for path in ("/dashboard", "/csv/1")] == [200, 200]
    assert study.database.address.file.read_bytes() == before


def test_the_host_header_is_checked(finished):
    with serving(finished[0].path, Guard(LOOPBACK, "", ["Box.test"])) as port:
        for host in (f"{LOOPBACK}:{port}", "localhost:9999", "[::1]:80", "box.test"):
            assert ask(port, Host=host)[0] == 200
        for host in ("other.test", f"localhost.other.test:{port}", f"{LOOPBACK}.other.test", ""):
            assert ask(port, Host=host)[0] == 403


def test_a_password_is_asked_for_on_every_path(finished):
    def basic(login):
        return f"Basic {b64encode(login.encode()).decode()}"

    with serving(finished[0].path, Guard(LOOPBACK, "sés:ame")) as port:
        for path in ("/", "/api/studies", "/csv/1", "/static/bundle.js"):
            assert ask(port, path)[0] == 401
        for wrong in (basic("me:sés"), basic("sés:ame"), "Basic ?é", "Bearer ", "Bearer other"):
            assert ask(port, Authorization=wrong)[0] == 401
        for right in (basic("anyone:sés:ame"), "Bearer sés:ame".encode()):
            assert ask(port, Authorization=right)[0] == 200
            assert ask(port, "/api/studies/1", "DELETE", Authorization=right)[0] == 405


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "box.test"])
def test_another_host_needs_a_password(finished, host, capsys, monkeypatch):
    def refuse_to_bind(*_):
        raise InputError("It would have listened.")

    monkeypatch.setattr("tuner.dashboard.server.Server", refuse_to_bind)
    done = call_command(capsys, "dashboard", finished[0].path, "--host", host)
    assert done.returncode == 2 and "Set TUNER_DASHBOARD_PASSWORD" in done.stderr
    monkeypatch.setenv("TUNER_DASHBOARD_PASSWORD", "sesame")
    assert "would have listened" in call_command(capsys, "dashboard", finished[0].path, "--host", host).stderr


def test_a_silent_client_holds_nobody_up_and_a_taken_port_is_bad_input(finished, capsys):
    with serving(finished[0].path) as port, socket.create_connection((LOOPBACK, port)):
        assert ask(port)[0] == 200
        done = call_command(capsys, "dashboard", finished[0].path, "--port", port)
    assert done.returncode == 2 and f"port {port}" in done.stderr and not is_listening(port)


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_it_creates_no_database_and_follows_a_study_as_it_grows(request, tmp_path, kind):
    server = request.getfixturevalue("postgres") if kind == "postgresql" else None
    database = server and server.new_database()
    storage = server and server.url(database)
    two = FACTORS.partition("[factors.next]")[0]
    path = write_study(tmp_path, factors=two, trials=10, **TINY)

    with serving(path, storage=storage) as port:
        status, text = ask(port)
        assert status == 503 and b"No trials yet" in text and not (tmp_path / ".tuner").exists()
        if server:
            with server.connect(database) as connection:
                assert not connection.execute("SELECT 1 FROM pg_tables WHERE schemaname = 'public'").rowcount

        Study(path, storage=storage).run(workers=1)
        (blend,) = [number for name, number in listed(port).items() if "+" in name]

        def n_trials():
            return len(json.loads(ask(port, f"/api/studies/{blend}")[1])["trials"])

        assert n_trials() == 10
        report = Study(write_study(tmp_path, trials=20), storage=storage).run(workers=1)
        assert listed(port).keys() == names_in(report) and len(report.combinations) == 7
        wait_until(lambda: n_trials() == 20, "it shows the new trials")


def test_stale_and_other_studies_are_listed_only_on_request(tmp_path):
    def run(seed):
        study = Study(write_study(tmp_path, trials=5, search="combinations = []", seed=seed, **TINY))
        return study, names_in(study.run(workers=1))

    (_, stale), (study, present) = run(0), run(1)
    optuna.create_study(storage=f"sqlite:///{study.database.address.file}", study_name="another")
    with serving(study.path) as port, serving(study.path, everything=True) as other_port:
        assert listed(port).keys() == present
        assert listed(other_port).keys() == stale | present | {"another"} and not stale & present
