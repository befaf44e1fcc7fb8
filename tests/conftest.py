import os
from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
# The quick tests are those of the layers below the search, and two files that go through the whole product.
QUICK = ("factors", "tuner/spec", "tuner/ranking", "test_api.py", "test_stored_formats.py")
SLOW_FIXTURES = {"shared_data", "postgres"}


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: run by `make quick`; tests/conftest.py sets it")


def pytest_itemcollected(item):
    is_listed = any(item.path.is_relative_to(Path(__file__).parent / place) for place in QUICK)
    if is_listed and SLOW_FIXTURES.isdisjoint(item.fixturenames):
        item.add_marker("quick")


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def postgres():
    from tests.servers import NotInstalledError, Postgres

    try:
        server = Postgres(fsync="off")  # tests crash the server, never the machine
    except NotInstalledError as reason:
        pytest.skip(str(reason))
    with server:
        yield server


@pytest.fixture
def short_searches(monkeypatch):
    """For studies that set no budget."""
    monkeypatch.setattr("tuner.search.plan.TRIALS", 32)


@pytest.fixture(autouse=True, scope="session")
def _ignore_the_developers_settings():
    for name in ("TUNER_DIR", "TUNER_STORAGE", "TUNER_DASHBOARD_PASSWORD", "PGPASSWORD"):
        os.environ.pop(name, None)


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nA skipped test fails CI.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
