"""A server that others use too: behind a pooler, with another application's tables, or one of several."""

from contextlib import ExitStack

import psycopg
import pytest
from sqlalchemy import inspect, text

from tests.processes import LOOPBACK, free_port
from tests.servers import NotInstalledError, pgbouncer
from tests.studies import stored_trials, write_study
from tests.tuner.dashboard.rig import TINY, TWO_FACTORS, ask, listed, serving
from tuner import InputError, Study, TunerError
from tuner.trials.address import Address
from tuner.trials.database import Database
from tuner.trials.schema import create_schema, has_schema

# PgBouncer itself passes an application_name on to clients that have none.
SESSION_STATE = """
    SELECT pg_backend_pid(),
        (SELECT json_object_agg(name, setting ORDER BY name) FROM pg_settings
         WHERE name <> 'application_name'),
        (SELECT count(*) FROM pg_prepared_statements),
        (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())"""


@pytest.fixture
def pooled(postgres):
    with ExitStack() as running:
        try:
            url = running.enter_context(pgbouncer(postgres, postgres.new_database()))
        except NotInstalledError as reason:
            pytest.skip(str(reason))
        yield url


def scalar(database, query):
    return database.transact(lambda connection: connection.scalar(text(query)))


def schema_of(database):
    def read(connection):
        tables = inspect(connection).get_table_names()
        return {table: connection.execute(text(f"SELECT * FROM {table}")).all() for table in tables}

    return database.transact(read)


def test_a_run_and_its_dashboard_leave_a_pooled_connection_as_they_found_it(pooled, tmp_path):
    path = write_study(tmp_path, factors=TWO_FACTORS, trials=20, **TINY)
    with psycopg.connect(pooled, autocommit=True, prepare_threshold=None) as other_client:
        before = other_client.execute(SESSION_STATE).fetchone()
        report = Study(path, storage=pooled).run(workers=2)
        with serving(path, storage=pooled) as port:
            for _ in range(7):  # psycopg prepares a statement that it has run five times
                assert ask(port, f"/api/studies/{listed(port)['pop + ucf']}")[0] == 200
        assert other_client.execute(SESSION_STATE).fetchone() == before
        assert other_client.execute("SELECT count(*) FROM trials").fetchone() == (report.trials,)


def test_our_own_settings_hold_behind_a_pooler(pooled):
    database = Database(Address.parse(pooled))
    with psycopg.connect(pooled, autocommit=True) as other_client:
        other_client.execute("SET default_transaction_isolation = serializable; SET extra_float_digits = 0")
    assert scalar(database, "SHOW transaction_isolation") == "read committed"
    assert scalar(database, "SHOW lock_timeout") == "15s"
    assert scalar(database, "SHOW idle_in_transaction_session_timeout") == "10s"
    assert scalar(database.for_reading(), "SELECT 0.1::float8 + 0.2") == 0.1 + 0.2
    assert scalar(database.for_reading(), "SHOW transaction_read_only") == "on"


def test_a_database_that_the_pooler_lacks_is_bad_input(pooled):
    with pytest.raises(InputError, match="no such database"):
        has_schema(Database(Address.parse(f"{pooled}_mistyped")))


@pytest.mark.parametrize(
    ("table", "definition"),
    [
        ("alembic_version", "AS SELECT 'ae1027a6acf' AS version_num"),
        ("alembic_version", "AS SELECT 'ae1027a6acf' AS version_num UNION SELECT 'v3.2.0.a'"),
        ("alembic_version", "(version_num text)"),
        ("studies", "(study_id int, sponsor text)"),
    ],
    ids=["one revision", "two revisions", "no revision", "a table's name"],
)
def test_another_applications_database_is_refused_and_left_alone(storage, table, definition):
    database = Database(Address.parse(storage))
    database.transact(lambda c: c.execute(text(f"CREATE TABLE {table} {definition}")), writes=True)
    before = schema_of(database)
    for use in (has_schema, create_schema):
        with pytest.raises(InputError, match=f'"{table}" belongs to another application') as caught:
            use(database)
        assert "optuna storage upgrade" not in str(caught.value)
    assert schema_of(database) == before
    if database.address.file:
        assert scalar(database, "PRAGMA journal_mode") == "delete"


@pytest.mark.parametrize("is_current", [True, False])
def test_a_database_that_optuna_made_is_used_only_if_it_is_current(storage, is_current):
    assert stored_trials(storage) == {}  # Optuna creates its tables
    database = Database(Address.parse(storage))
    if is_current:
        create_schema(database)
    else:
        older = text("UPDATE alembic_version SET version_num = 'v2.6.0.a'")
        database.transact(lambda connection: connection.execute(older), writes=True)
        with pytest.raises(InputError, match="optuna storage upgrade"):
            create_schema(database)
    assert ("tuner_format" in schema_of(database)) == is_current


@pytest.mark.parametrize(
    "form",
    [
        "{login}@{host}:{down},{host}:{up}/{name}",
        "{login}@{host}:{up},{host}:{down}/{name}?target_session_attrs=primary",
        "{login}@/{name}?host={host}:{down}&host={host}:{up}",
        "{login}@/{name}?host={host},{host}&port={down},{up}",
    ],
)
def test_a_url_may_list_several_hosts(postgres, form):
    name, login = postgres.new_database(), f"postgresql://{postgres.user}:{postgres.password}"
    address = Address.parse(
        form.format(login=login, host=LOOPBACK, down=free_port(), up=postgres.port, name=name)
    )
    assert scalar(Database(address), "SELECT current_database()") == name
    assert postgres.password not in f"{address} {address!r}"
    assert Address.parse(str(address)) == address


@pytest.mark.parametrize(
    ("hosts", "shown"),
    [("a,b", "host=a,b"), ("a,b:6432", "host=a,b&port=,6432"), ("[::1]:1,b:2", "host=%3A%3A1,b&port=1,2")],
)
def test_a_listed_host_needs_no_port(hosts, shown):
    assert str(Address.parse(f"postgresql://me:a,b@{hosts}/db")) == f"postgresql://me@/db?{shown}"


def test_of_several_hosts_a_writer_takes_none_that_is_read_only(postgres):
    name = postgres.new_database()
    with postgres.connect() as server:
        server.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    database = Database(Address.parse(postgres.url(name).replace("@", f"@{LOOPBACK}:{postgres.port},")))
    assert scalar(database.for_reading(), "SELECT 1") == 1
    with pytest.MonkeyPatch.context() as patch, pytest.raises(TunerError, match="session is read-only"):
        patch.setattr("tuner.trials.database.FIRST_CONTACT_SECONDS", 0)
        scalar(database, "SELECT 1")


def test_a_wrong_password_is_named_though_a_later_host_is_down(postgres):
    url = f"postgresql://{postgres.user}:s3cr3t@{LOOPBACK}:{postgres.port},{LOOPBACK}:{free_port()}/postgres"
    with pytest.raises(InputError, match="authentication failed") as caught:
        has_schema(Database(Address.parse(url)))
    assert "s3cr3t" not in str(caught.value)
