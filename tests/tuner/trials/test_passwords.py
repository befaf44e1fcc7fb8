"""However a password is given, it reaches the server and nothing else."""

import logging
import pickle
import secrets
from urllib.parse import quote

import pytest

from tests.processes import LOOPBACK, free_port
from tests.studies import Study, call_command, write_study
from tuner import InputError, TunerError
from tuner.search.dispatch import Dispatcher
from tuner.trials.address import Address

MARK = "s3cr3t"  # at both ends, so that a password cut in two is still found
PASSWORD = f"{MARK}{{SCHEMA_VERSION}}{{}}%@/ {MARK}"
WAYS = ["in the URL", "as a parameter", "PGPASSWORD", ".pgpass"]


@pytest.fixture
def study(tmp_path):
    return write_study(tmp_path, trials=5, search='combinations = [["pop", "ucf"]]', users=80, items=60)


@pytest.fixture
def url_with(postgres, tmp_path, monkeypatch, caplog):
    """Gives a password in one of the ways, and returns the storage URL."""
    user, database = f"user_{secrets.token_hex(4)}", postgres.new_database()
    with postgres.connect() as server:
        server.execute(f"CREATE ROLE {user} LOGIN PASSWORD '{PASSWORD}'")
        server.execute(f"ALTER DATABASE {database} OWNER TO {user}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("PGPASSFILE", raising=False)
    for logger in (None, "sqlalchemy", "psycopg"):
        caplog.set_level(logging.DEBUG if logger else logging.INFO, logger)

    def url(way, password, port=postgres.port):
        written = quote(password, safe="{}")
        if way == "PGPASSWORD":
            monkeypatch.setenv("PGPASSWORD", password)
        if way == ".pgpass":
            (tmp_path / ".pgpass").touch(0o600)
            (tmp_path / ".pgpass").write_text(f"*:*:*:{user}:{password}\n")
        login = f"{user}:{written}" if way == "in the URL" else user
        query = f"?password={written}" if way == "as a parameter" else ""
        return f"postgres://{login}@{LOOPBACK}:{port}/{database}{query}"

    return url


@pytest.mark.parametrize("way", WAYS)
def test_the_right_password_is_in_no_output_task_or_file(study, url_with, way, capsys, caplog):
    storage, results = url_with(way, PASSWORD), study.parent / "results"
    commands = [
        ["status"],
        ["run", "--json", "--workers", 1],
        ["report", "--html", results / "report.html", "--csv", results / "report.csv"],
        ["export", "-o", results / "weights.json"],
    ]
    for command, *options in commands:
        done = call_command(capsys, command, study, "--storage", storage, *options)
        assert done.returncode == 0 and MARK not in done.stdout + done.stderr
    assert "INSERT INTO trials" in caplog.text and MARK not in caplog.text

    opened = Study(study, storage=storage)
    task = Dispatcher(opened.store, opened.standings).assignment(("pop", "ucf"))
    assert MARK.encode() not in pickle.dumps(task) and MARK not in repr([task, vars(opened.database)])
    files = [path for folder in (results, opened.dir) for path in folder.rglob("*") if path.is_file()]
    assert len(files) > 3 and not any(MARK.encode() in path.read_bytes() for path in files)


@pytest.mark.parametrize("way", WAYS)
def test_a_wrong_password_is_bad_input(study, url_with, way, capsys, caplog):
    done = call_command(capsys, "run", study, "--storage", url_with(way, f"not {PASSWORD}"))
    assert done.returncode == 2 and "authentication failed" in done.stderr and "PGPASSWORD" in done.stderr
    assert MARK not in done.stdout + done.stderr + caplog.text


def test_an_error_keeps_no_link_to_the_connection(study, url_with):
    with pytest.raises(TunerError, match="Connection refused") as caught:
        Study(study, storage=url_with("in the URL", PASSWORD, free_port())).run()
    assert MARK not in str(caught.value) and caught.value.__context__ is None


@pytest.mark.parametrize(
    "text",
    [
        f"postgresql://me:{MARK}@{MARK}@db/trials",
        f"postgresql://db/trials?password={MARK}@{MARK}",
        f"postgresql://db:5432/trials?password={MARK}@{MARK}",
        f"postgresql://me:{MARK}/trials",
        f"postgresql://me:{MARK},{MARK}/trials",
        f"postgresql://me:{MARK}@{MARK}@a:1,b:2/trials",
        f"postgresql://me:{MARK}@a:1,b:{MARK}/trials",
        f"postgresql:/me:{MARK}@db/trials",
        f"mysql://me:{MARK}@db/trials",
        f"host=db password={MARK}",
    ],
)
def test_a_malformed_url_is_refused_without_being_repeated(text):
    with pytest.raises(InputError) as caught:
        Address.parse(text)
    assert MARK not in str(caught.value) and caught.value.__context__ is None
