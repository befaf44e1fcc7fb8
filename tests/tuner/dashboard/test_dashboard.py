"""The real optuna-dashboard, on loopback: what it serves, and what it refuses."""

import json
import shutil
import signal
import socket
from base64 import b64encode

import optuna
import pytest

from tests.processes import DEADLINE, LOOPBACK, free_port, is_listening, started, wait_until
from tests.studies import ROOT, TUNER, Study, call_command, stored_trials, write_study
from tests.tuner.dashboard.rig import TINY, TWO_FACTORS, ask, listed, serving
from tuner import InputError
from tuner.dashboard.guard import Guard
from tuner.dashboard.ranking import LiveRanking
from tuner.reports.notes import store_findings
from tuner.reports.report import Report


def labels_in(report):
    return [result.label for result in report.combinations]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    study = Study(write_study(tmp_path_factory.mktemp("dashboard"), trials=40, **TINY))
    return study, study.run(workers=1)


def test_the_command_says_where_it_is_and_ends_on_ctrl_c(finished, tmp_path):
    (study, report), port = finished, free_port()
    with started([*TUNER, "dashboard", study.path, "--port", port], tmp_path / "log") as process:
        address = f"http://{LOOPBACK}:{port}/"
        wait_until(lambda: address in (tmp_path / "log").read_text(), "it says where it is")
        assert list(listed(port)) == labels_in(report)
        process.send_signal(signal.SIGINT)
        assert process.wait(DEADLINE) == 130
    assert "Traceback" not in (tmp_path / "log").read_text()


def test_each_combination_has_a_name_a_metric_parameters_and_a_note(finished):
    study, report = finished
    with serving(study.path) as port:
        both = listed(port)["pop + ucf"]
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
        assert [ask(port, path, "HEAD")[0] for path in ("/", "/dashboard/studies/1", "/csv/1")] == [200] * 3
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
    path = write_study(tmp_path, factors=TWO_FACTORS, trials=10, **TINY)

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
        assert list(listed(port)) == labels_in(report) and len(report.combinations) == 7
        wait_until(lambda: n_trials() == 20, "it shows the new trials")


def test_stale_and_other_studies_are_listed_only_on_request(tmp_path):
    def run(seed):
        study = Study(write_study(tmp_path, trials=5, search="combinations = []", seed=seed, **TINY))
        return study, {result.optuna_study for result in study.run(workers=1).combinations}

    (_, stale), (study, present) = run(0), run(1)
    optuna.create_study(storage=f"sqlite:///{study.database.address.file}", study_name="another")
    with serving(study.path) as port, serving(study.path, everything=True) as other_port:
        assert set(listed(port).values()) == {listed(other_port)[name] for name in present}
        assert listed(other_port).keys() == stale | present | {"another"} and not stale & present
        assert all(name in ask(other_port, "/")[1].decode() for name in listed(other_port))


def test_the_mark_follows_the_recommendation_and_goes_when_the_trials_change(tmp_path, monkeypatch):
    study = Study(write_study(tmp_path, trials=40, **TINY))
    report, ranking = study.run(workers=1), LiveRanking(lambda: Study(study.path))
    assert report.best is not report.baseline
    for outcome, marked in {"no-gain": report.baseline, "inconclusive": report.best}.items():
        monkeypatch.setattr(Report, "outcome", outcome)
        monkeypatch.setattr(Report, "verdict", lambda report: [report.outcome])
        store_findings(report, study)
        assert [row.label for row in ranking.current().rows if row.recommended] == [marked.label]
        assert ranking.current().verdict.sentences == [outcome]

    monkeypatch.setattr("tuner.launching.store_findings", lambda *_: None)  # as while it is still running
    Study(write_study(tmp_path, trials=41)).run(workers=1)
    assert not ranking.current().verdict and not any(
        row.recommended or row.test for row in ranking.current().rows
    )


def test_a_released_database_is_ranked_and_gets_its_verdict_from_a_run_without_trials(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "fixtures" / "format-1", tmp_path / "study")
    path, storage = folder / "shop.toml", f"sqlite:///{folder / 'trials.db'}"
    before = stored_trials(storage)
    with serving(path, storage=storage) as port:
        order = list(listed(port))
        assert b"Best on the tuning users" in ask(port, "/")[1]
        assert order == labels_in(Study(path, storage=storage).run(workers=1))
        assert b"Recommended" in ask(port, "/")[1]
    assert stored_trials(storage) == before
