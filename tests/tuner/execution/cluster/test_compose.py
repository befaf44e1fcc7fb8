"""The compose file, as `docker-compose config` resolves it. No container is started."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from tests.processes import DEADLINE, LOOPBACK, free_port, is_listening, started, wait_until
from tests.studies import ROOT, Study, write_study

EXTRAS = {"gender-guesser": "gender(", "implicit": '"als"'}
PASSWORDS = {"POSTGRES_PASSWORD": "for-the-database", "TUNER_DASHBOARD_PASSWORD": "for-the-dashboard"}


def config(**variables):
    if not shutil.which("docker-compose"):
        pytest.skip("docker-compose is not on PATH (conda-forge has it)")
    command = ["docker-compose", "--env-file", os.devnull, "config", "--format", "json"]
    env = {"PATH": os.environ["PATH"], **variables}
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)


def services(**variables):
    done = config(**PASSWORDS | variables)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]


@pytest.mark.parametrize("missing", PASSWORDS)
def test_no_password_has_a_default(missing):
    done = config(**{name: value for name, value in PASSWORDS.items() if name != missing})
    assert done.returncode != 0 and missing in done.stderr


def test_only_the_dashboard_is_published_and_nothing_runs_as_root():
    found = services()
    published = {name: service["ports"] for name, service in found.items() if "ports" in service}
    assert list(published) == ["dashboard"] and [p["host_ip"] for p in published["dashboard"]] == [LOOPBACK]

    postgres = found.pop("postgres")
    assert postgres["user"] == "postgres" and "pg_isready" in postgres["healthcheck"]["test"]
    assert [volume["type"] for volume in postgres["volumes"]] == ["volume"]
    assert all("build" in service and "user" not in service for service in found.values())
    assert re.findall(r"^USER (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE) == ["1000"]
    assert "container_name" not in found["worker"]  # which would forbid --scale
    mounts = {
        name: {(v["source"], v["target"]) for v in found[name]["volumes"]} for name in ("worker", "study")
    }
    assert mounts["worker"] <= mounts["study"]
    assert not any(word in str(s["command"]) for s in found.values() for word in PASSWORDS.values())


def test_one_container_fills_each_volume_from_the_image():
    filling = [
        (mount["source"], name)
        for name, service in services().items()
        for mount in service.get("volumes", [])
        if mount["type"] == "volume" and not mount.get("volume", {}).get("nocopy")
    ]
    assert sorted(filling) == [("compiled", "study"), ("store", "study"), ("trials", "postgres")]


def test_the_default_study_is_the_demo_that_the_image_holds(tmp_path):
    (code,) = re.findall(r'python -c "(.*)"', (ROOT / "Dockerfile").read_text())
    exec(code.replace("'/demo'", repr(str(tmp_path / "demo"))))
    for name in ("study", "dashboard"):
        path = services()[name]["command"][2]
        assert Study(tmp_path / path.lstrip("/")).file.name == "simulated-nameling"


def test_the_image_has_the_extras_of_the_shipped_studies():
    studies = "".join(path.read_text() for path in (ROOT / "studies").glob("*.toml"))
    needed = {extra for extra, use in EXTRAS.items() if use in studies}
    (installed,) = re.findall(r"/source\[(.*)\]", (ROOT / "Dockerfile").read_text())
    assert needed and needed <= set(installed.split(","))


def test_compiled_code_outlasts_a_container():
    (cache,) = re.findall(r"NUMBA_CACHE_DIR=(\S+)", (ROOT / "Dockerfile").read_text())
    assert ("volume", cache) in [(kept["type"], kept["target"]) for kept in services()["worker"]["volumes"]]


def test_the_service_commands_run_a_study_as_local_processes(tmp_path, postgres):
    study = write_study(tmp_path / "data", trials=40, users=80, items=60)
    storage = postgres.url(postgres.new_database(), password=False)
    found = services(POSTGRES_PASSWORD=postgres.password, STUDY="/data/shop.toml")
    scheduler_port, dashboard_port = free_port(), free_port()
    local = {
        "postgresql://tuner@postgres:5432/tuner": storage,
        "tcp://scheduler:8786": f"tcp://{LOOPBACK}:{scheduler_port}",
        "8786": scheduler_port,
        "8080": dashboard_port,
        "0.0.0.0": LOOPBACK,
        "/data/shop.toml": study,
    }
    image = {"TUNER_DIR": str(tmp_path / "store"), "DASK_TEMPORARY_DIRECTORY": str(tmp_path)}

    with ExitStack() as running:

        def start(name, *more):
            program, *arguments = (local.get(word, word) for word in found[name]["command"])
            if "--host" in arguments:
                arguments[arguments.index("--host") + 1] = LOOPBACK
            env = image | {key: local.get(value, value) for key, value in found[name]["environment"].items()}
            command = [Path(sys.executable).with_name(program), *arguments, *more]
            return running.enter_context(started(command, tmp_path / f"{name}.log", env))

        start("scheduler")
        start("worker", "--host", LOOPBACK)
        start("dashboard")
        wait_until(lambda: is_listening(scheduler_port), "the scheduler listens")
        assert start("study").wait(DEADLINE) == 0, (tmp_path / "study.log").read_text()

        wait_until(lambda: is_listening(dashboard_port), "the dashboard listens")
        login = {"Authorization": f"Bearer {PASSWORDS['TUNER_DASHBOARD_PASSWORD']}"}
        request = Request(f"http://{LOOPBACK}:{dashboard_port}/api/studies", headers=login)
        with build_opener(ProxyHandler({})).open(request) as answer:
            assert len(json.load(answer)["study_summaries"]) == 7
    assert not any(postgres.password in log.read_text() for log in tmp_path.glob("*.log"))
