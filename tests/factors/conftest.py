import pytest

from factors.events.log import read_log
from factors.events.options import DataOptions


@pytest.fixture
def read(tmp_path):
    """Writes files (text, bytes, or rows with the header first) and reads them as a log."""

    def read(events, files=None, *, options=None, **tables):
        options = {"path": "events.csv"} | (options or {})
        for name, content in ({options["path"]: events} | (files or {})).items():
            if isinstance(content, list):
                content = "".join(",".join(map(str, row)) + "\n" for row in content)
            if content is not None:
                (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_log(DataOptions(events=options, **tables), tmp_path)

    return read


@pytest.fixture
def ages():
    """{(user, item): age} of the training pairs."""

    def ages(train):
        pairs = train.matrix.tocoo()
        age = [None] * pairs.nnz if train.histories.age is None else train.histories.age.tolist()
        return {
            (train.user_ids[user], train.item_ids[item]): age[n]
            for n, (user, item) in enumerate(zip(pairs.row, pairs.col, strict=True))
        }

    return ages


@pytest.fixture
def held_out():
    """{user: held-out items} of some phases. An item that the factors don't know is None."""

    def held_out(folds, phases=("tune", "test")):
        return {
            fold.train.user_ids[user]: {[*fold.train.item_ids, None][item] for item in fold.answers.of(n)}
            for phase in phases
            for fold in folds.of(phase)
            for n, user in enumerate(fold.requests.rows)
        }

    return held_out


@pytest.fixture
def named():
    """{ID: value} of an attribute, where it is known."""
    return lambda ids, attribute: {
        name: attribute.values[code] for name, code in zip(ids, attribute.codes, strict=True) if code >= 0
    }
