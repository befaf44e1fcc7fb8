"""Our rows are the ones that Optuna would write, and every write is safe to repeat."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution
from sqlalchemy import text

from tests.processes import wait_until
from tuner import InputError, TunerError
from tuner.spec.space import Space
from tuner.trials import database as databases
from tuner.trials.address import Address
from tuner.trials.database import Database
from tuner.trials.ledger import Ledger
from tuner.trials.records import Trial
from tuner.trials.schema import create_schema, has_schema

SIZES = (20, 500, "all")
SPACE = Space.of({"pop": {}, "ucf": {"neighbors": SIZES}})
NOON = datetime(2024, 7, 1, 12, tzinfo=UTC)
TRIALS = [
    Trial(0, n, SPACE.point([n + 1, 7], [n % 3]), score, NOON, NOON + timedelta(seconds=n / 7))
    for n, score in enumerate([0.0, 0.1 + 0.2, 1 / 3, 1e-17, 1.0, 2 / 3])
]
NAME = "Zoë's 100% {shop} :id"


@pytest.fixture
def ledger(storage):
    ledger = Ledger(Database(Address.parse(storage)))
    create_schema(ledger.database)
    return ledger


@pytest.fixture
def far_from_utc():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "NPT-5:45")
        patch.setenv("PGTZ", "America/St_Johns")
        time.tzset()
        yield
    time.tzset()


def begin(ledger):
    searched = ledger.open(NAME, "map@20", "context", {"pop": "a", "ucf": "b"})
    return searched, ledger.next_run(searched.study_id, len(TRIALS), ())


def execute(database, statement):
    return database.transact(lambda connection: connection.execute(text(statement)), writes=True)


def rows_of(ledger, study_name):
    """Every column of every table about trials, but for the IDs."""

    def read(connection, table):
        joined = "" if table == "trials" else f"JOIN {table} USING (trial_id)"
        query = f"SELECT * FROM trials JOIN studies USING (study_id) {joined} WHERE study_name = :name"
        rows = connection.execute(text(query), {"name": study_name}).mappings()
        kept = [{k: v for k, v in row.items() if not k.endswith(("_id", "study_name"))} for row in rows]
        return sorted(kept, key=repr)

    tables = ("trials", "trial_params", "trial_values", "trial_system_attributes", "trial_user_attributes")
    return {table: ledger.database.transact(lambda c, table=table: read(c, table)) for table in tables}


def test_our_rows_are_those_of_add_trial(far_from_utc, storage, ledger):
    searched, run = begin(ledger)
    ledger.append(searched.study_id, run, SPACE, TRIALS)

    theirs = optuna.create_study(storage=storage, study_name="theirs", direction="maximize")
    weight = FloatDistribution(0, 1)
    kinds = {"pop.weight": weight, "ucf.weight": weight, "ucf.neighbors": CategoricalDistribution(SIZES)}
    for trial in TRIALS:
        values = [*trial.weight_set.weights.values(), trial.weight_set.options["ucf"]["neighbors"]]
        made = optuna.trial.create_trial(
            params=dict(zip(kinds, values, strict=True)),
            distributions=kinds,
            value=trial.score,
            system_attrs={"tuner:trial": {"run": 0, "index": trial.index} | trial.weight_set.as_json()},
        )
        made.datetime_start = trial.began.astimezone().replace(tzinfo=None)
        made.datetime_complete = trial.ended.astimezone().replace(tzinfo=None)
        assert made.datetime_start.hour == 17
        theirs.add_trial(made)

    assert rows_of(ledger, searched.optuna_study) == rows_of(ledger, "theirs")
    ours = optuna.load_study(storage=storage, study_name=searched.optuna_study)
    assert [vars(t) | {"_trial_id": 0} for t in ours.trials] == [
        vars(t) | {"_trial_id": 0} for t in theirs.trials
    ]
    assert ours.study_name.startswith(f"{NAME}: pop + ucf")
    assert ours.metric_names == ["map@20"] and ours.best_trial.number == 4
    assert ledger.trials(searched.study_id) == [replace(t, began=None, ended=None) for t in TRIALS]


def test_many_writers_of_the_same_batches_store_each_trial_once(storage):
    def write(size):
        ledger = Ledger(Database(Address.parse(storage)))
        create_schema(ledger.database)
        searched, run = begin(ledger)
        if run:
            for start in range(0, len(TRIALS), size):
                ledger.append(searched.study_id, run, SPACE, TRIALS[start : start + size])
        return searched.optuna_study

    with ThreadPoolExecutor(6) as pool:
        (name,) = set(pool.map(write, [1, 1, 2, 3, 4, 6]))
    stored = optuna.load_study(storage=storage, study_name=name).trials
    assert [(trial.number, trial.value) for trial in stored] == [(t.index, t.score) for t in TRIALS]


def test_a_gap_or_a_deleted_study_is_an_error(storage, ledger):
    searched, run = begin(ledger)
    with pytest.raises(TunerError, match="lost trials"):
        ledger.append(searched.study_id, run, SPACE, TRIALS[2:])
    optuna.delete_study(storage=storage, study_name=searched.optuna_study)
    with pytest.raises(TunerError, match="was deleted"):
        ledger.append(searched.study_id, run, SPACE, TRIALS)


def test_a_study_that_only_has_a_combinations_name_is_not_written_to(storage, ledger):
    name = begin(ledger)[0].optuna_study
    optuna.delete_study(storage=storage, study_name=name)
    optuna.create_study(storage=storage, study_name=name)
    with pytest.raises(TunerError, match="Rename or delete it"):
        begin(ledger)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("UPDATE tuner_format SET version = 2", "has format 2.*Upgrade"),
        ("UPDATE alembic_version SET version_num = 'v9.0.0.a'", "has Optuna's schema v9.0.0.a"),
    ],
)
def test_a_newer_database_is_refused(ledger, change, message):
    execute(ledger.database, change)
    for use in (has_schema, create_schema):
        with pytest.raises(InputError, match=message):
            use(ledger.database)


def test_a_database_for_reading_cannot_write(ledger):
    begin(ledger)
    with pytest.raises(TunerError, match=r"read-?only"):
        execute(ledger.database.for_reading(), "UPDATE studies SET study_name = 'other'")


def test_a_writer_that_thaws_after_the_server_gave_up_on_it_tries_again(postgres, monkeypatch):
    name = postgres.new_database()
    clock, attempts = [1.0], []
    monkeypatch.setattr(databases, "time", SimpleNamespace(monotonic=lambda: clock[0], sleep=time.sleep))

    def work(connection):
        attempts.append(connection.scalar(text("SELECT pg_backend_pid()")))
        if len(attempts) == 1:
            connection.execute(text("SET idle_in_transaction_session_timeout = 1"))
            with postgres.connect() as server:
                query = "SELECT 1 FROM pg_stat_activity WHERE pid = %s"
                wait_until(lambda: not server.execute(query, attempts).fetchone(), "it is thrown out")
            clock[0] += 10 * databases.RETRY_SECONDS
        return connection.scalar(text("SELECT 42"))

    assert Database(Address.parse(postgres.url(name))).transact(work) == 42
    assert len(attempts) == 2
