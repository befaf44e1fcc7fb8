from collections import Counter

import pytest

from tests.servers import Cluster
from tests.tuner.execution.cluster.rig import BUDGET, TOTAL, PostgresRig, Rig, SqliteRig


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    """One local worker on SQLite. An equal outcome has its winner, exact budget and dense numbers too."""
    outcome = Rig(tmp_path_factory.mktemp("undisturbed")).run_here(workers=1)
    counts = Counter(name for name, *_ in outcome.trials)
    assert sorted(counts.values()) == [1, 1, 3, BUDGET, BUDGET] and outcome.report["trials"] == TOTAL
    assert [row[:3] for row in outcome.trials] == [
        (name, number, "COMPLETE") for name, count in counts.items() for number in range(count)
    ]
    assert len({(name, record) for name, *_, record in outcome.trials}) == TOTAL
    return outcome


@pytest.fixture
def on_sqlite(tmp_path):
    with SqliteRig(tmp_path) as rig:
        yield rig


@pytest.fixture
def on_postgres(tmp_path, postgres):
    with PostgresRig(tmp_path, postgres) as rig:
        yield rig
    postgres.start()


@pytest.fixture
def cluster(tmp_path, postgres):
    """A scheduler with no workers yet."""
    with Cluster(tmp_path / "dask", {"PGPASSWORD": postgres.password}) as started:
        yield started
