"""The scores factor: every form gives the same scores, and bad files get a clear message."""

import duckdb
import numpy as np
import pytest

from factors.errors import InputError
from factors.kinds.outside import table
from tests.factors.kinds.logs import all_scores, factor, training

# In another order than the log, with a stranger on each side, and without its u1 and i2.
USERS, ITEMS = ["u2", "stranger", "u0"], ["i1", "i0", "novelty"]
OF_USER, OF_ITEM = np.array([[1, 0], [3, 3], [0.5, -1]]), np.array([[2, 1], [-1, 1], [7, 7]])
MATRIX = OF_USER @ OF_ITEM.T
EXPECTED = [[-1.5, 0, np.nan], [np.nan] * 3, [-1, 2, np.nan]]
IDS = {"user_ids": USERS, "item_ids": ITEMS}
HEADER = "user,item,score\n"


@pytest.fixture
def train(tmp_path):
    return training(np.eye(3, dtype=int), folder=tmp_path)


def text(folder, content, **options):
    (folder / "s.csv").write_text(content)
    return {"path": "s.csv", **options}


def csv(folder, matrix=MATRIX, items=ITEMS):
    rows = [f"{USERS[row]},{items[column]},{score}\n" for (row, column), score in np.ndenumerate(matrix)]
    return text(folder, HEADER + "".join(rows))


def headless(folder, **changes):
    rows = (folder / csv(folder, **changes)["path"]).read_text().removeprefix(HEADER)
    names = {"user": "who", "item": "what", "score": "p"}
    return text(folder, rows.replace(",", "::"), delimiter="::", columns=list(names.values()), **names)


def parquet(folder, **changes):
    duckdb.read_csv(str(folder / csv(folder, **changes)["path"])).write_parquet(str(folder / "s.parquet"))
    return {"path": "s.parquet"}


def npy(folder, matrix=MATRIX, items=ITEMS):
    np.save(folder / "s.npy", matrix)
    (folder / "users.txt").write_text("\n".join(USERS))
    (folder / "items.txt").write_text("\n".join(items))
    return {"path": "s.npy", "user_ids": "users.txt", "item_ids": "items.txt"}


def archive(folder, **arrays):
    np.savez(folder / "s.npz", **arrays)
    return {"path": "s.npz"}


def npz(folder, matrix=MATRIX, items=ITEMS):
    return archive(folder, scores=matrix, user_ids=USERS, item_ids=np.array(items, dtype=bytes))


def embeddings(folder, items=ITEMS, **arrays):
    arrays = {"user_embeddings": OF_USER, "item_embeddings": OF_ITEM} | arrays
    return archive(folder, user_ids=USERS, item_ids=items, **arrays)


def cut_short(folder, options):
    path = folder / options["path"]
    path.write_bytes(path.read_bytes()[:-20])
    return options


FORMS = [csv, headless, parquet, npy, npz, embeddings]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_lined_up_by_id(form, train):
    subject = factor("scores", **form(train.folder))
    np.testing.assert_array_equal(all_scores(subject, train, missing=np.nan), [EXPECTED])
    assert subject.notes(train) == [
        f"{subject.path[0]}: matched 2 of 3 users (1 more not in the events) "
        "and 2 of 3 items (1 more not in the events)."
    ]


@pytest.mark.parametrize("form", FORMS)
def test_item_ids_fold_case_only_if_the_log_does(form, train):
    subject = factor("scores", **form(train.folder, items=[item.upper() for item in ITEMS]))
    folding = training(np.eye(3, dtype=int), folder=train.folder, fold_item_case=True)
    np.testing.assert_array_equal(all_scores(subject, folding, missing=np.nan), [EXPECTED])
    with pytest.raises(InputError, match="only 0 of its 3 item IDs are in the events"):
        subject.check(train)


def test_a_repeated_pair_keeps_its_highest_score(train):
    subject = factor("scores", **text(train.folder, HEADER + "u0,i1,-3\nu0,i1,-2\nu0,i2,1\nu0,i1,-4\n"))
    assert all_scores(subject, train)[0, 0].tolist() == [0, -2, 1]
    assert "rows left out: 2" in subject.notes(train)[0]


@pytest.mark.parametrize("form", [csv, npy, npz])
def test_the_fingerprint_follows_the_content(form, train):
    def inputs(**changes):
        return factor("scores", **form(train.folder, **changes)).inputs(train)

    first = inputs()
    assert inputs(matrix=MATRIX + 0.25) != first
    assert inputs(items=ITEMS[::-1]) != first
    assert inputs() == first


def test_a_file_is_read_once(train, monkeypatch):
    reads, read = [], table.read_table
    monkeypatch.setattr(table, "read_table", lambda *args, **keys: reads.append(1) or read(*args, **keys))
    subject = factor("scores", **csv(train.folder))
    for use in (subject.check, subject.inputs, subject.notes, subject.with_options({"floor": 0}).fit):
        use(train)
    assert len(reads) == 1


def test_path_alone_swaps_in_another_model(train):
    for first in (npy(train.folder, MATRIX * 2), {"function": print}):
        swapped = factor("scores", **first).with_options(embeddings(train.folder))
        np.testing.assert_array_equal(all_scores(swapped, train, missing=np.nan), [EXPECTED])


def test_a_function_scores_by_id_and_is_known_by_its_answers(train):
    def model(step):
        return factor(
            "scores", function=lambda us, its: [[int(u[1]) + step * int(i[1]) for i in its] for u in us]
        )

    assert all_scores(model(10), train).tolist() == [[[0, 10, 20], [1, 11, 21], [2, 12, 22]]]
    assert model(10).variants() == [{}]
    assert "function" not in model(10).model_dump()
    assert model(10).inputs(train) == model(10).inputs(train) != model(11).inputs(train)


def spoiled(array, value):
    array = array.astype(float)
    array[2, 1] = value
    return array


BAD = {
    "s.csv: no such file": lambda f: {"path": "s.csv"},
    "s.npy: no such file": lambda f: {"path": "s.npy"},
    'no column "score". Found user, item, p': lambda f: text(f, "user,item,p\nu0,i0,1\n"),
    "no rows": lambda f: text(f, HEADER),
    'line 3: "nan" in column score is not a finite': lambda f: text(f, HEADER + "u0,i0,1\nu0,i1,nan\n"),
    'line 2: "-inf" in column score is not a finite': lambda f: text(f, HEADER + "u0,i0,-inf\n"),
    'line 2: "" in column score is not a finite': lambda f: text(f, HEADER + "u0,i0,\n"),
    'line 2: "1e39" in column score is too large for float32': lambda f: text(f, HEADER + "u0,i0,1e39\n"),
    'line 2: "high" in column score is not a number': lambda f: text(f, HEADER + "u0,i0,high\n"),
    "line 3: no item": lambda f: text(f, HEADER + "u0,i0,1\nu0,,1\n"),
    'It has "0.0"; the events have "u0"': lambda f: text(f, HEADER + "0.0,i0,1\n"),
    's.parquet, row 8: "inf"': lambda f: parquet(f, matrix=spoiled(MATRIX, np.inf)),
    's.npy, row 2 ("u0"), column 1: nan is not a finite': lambda f: npy(f, spoiled(MATRIX, np.nan)),
    "column 1: 1e+39 is too large": lambda f: npz(f, spoiled(MATRIX, 1e39)),
    "shape (3, 2), not (3, 3)": lambda f: npy(f, MATRIX[:, :2]),
    "shape (3,), not (3, 3)": lambda f: npy(f, MATRIX[0]),
    "Save real numbers": lambda f: npy(f, MATRIX.astype(complex)),
    "s.npy: damaged, or not plain": lambda f: npy(f, MATRIX.astype(object)),
    "s.npy: damaged": lambda f: cut_short(f, npy(f)),
    "s.npz: damaged": lambda f: cut_short(f, npz(f)),
    "Python objects are never loaded": lambda f: embeddings(f, items=np.array(ITEMS, dtype=object)),
    "no user IDs. Set user_ids": lambda f: {"path": npy(f)["path"]},
    "has no item IDs": lambda f: embeddings(f, items=[]),
    'items.txt: the item "i0" is listed twice': lambda f: npy(f, items=["i0", "i1", "i0"]),
    "found the arrays user_ids, item_ids, p": lambda f: archive(f, **IDS, p=MATRIX),
    "item_embeddings: has the shape (3, 3), not (3, 2)": lambda f: embeddings(f, item_embeddings=MATRIX),
    'item_embeddings, row 2 ("novelty")': lambda f: embeddings(f, item_embeddings=spoiled(OF_ITEM, np.inf)),
    'user "u0" and item "i0" is too large': lambda f: embeddings(
        f, user_embeddings=OF_USER * 1e30, item_embeddings=OF_ITEM * 1e30
    ),
    "Return numbers of shape (3, 3)": lambda f: {"function": lambda users, items: [1, 2, 3]},
    'nan for user "u2" and item "i1"': lambda f: {"function": lambda users, items: spoiled(MATRIX, np.nan)},
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input(message, train):
    with pytest.raises(InputError) as error:
        all_scores(factor("scores", **BAD[message](train.folder)), train)
    assert message in str(error.value)
