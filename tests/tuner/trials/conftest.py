import pytest


@pytest.fixture(params=["sqlite", "postgresql"])
def storage(request, tmp_path):
    """The URL of an empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'trials.db'}"
    server = request.getfixturevalue("postgres")
    return server.url(server.new_database())
