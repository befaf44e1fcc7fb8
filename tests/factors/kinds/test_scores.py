"""The scores factor: every form gives the same scores, and bad files get a clear message."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from factors.errors import InputError
from factors.fitting import FittedFactor
from factors.kinds.outside import table
from tests.factors.kinds.logs import all_scores, dense, factor, training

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
    (note,) = subject.notes(train)
    assert note.startswith(
        f"{subject.path[0]}: matched 2 of 3 users (1 more not in the events) "
        "and 2 of 3 items (1 more not in the events)."
    )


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


def spoiled(array, value, place=(2, 0)):
    """In MATRIX, that is u0's score for i1, which is a candidate."""
    array = array.astype(float)
    array[place] = value
    return array


def function(_folder, matrix=MATRIX):
    given = {(USERS[row], ITEMS[column]): score for (row, column), score in np.ndenumerate(matrix)}
    return {"function": lambda users, items: [[given.get((u, i), 0.5) for i in items] for u in users]}


@pytest.mark.parametrize("form", [csv, parquet, npy, npz, function])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e39])
def test_only_a_candidates_score_must_be_a_number(form, value, train):
    for place in ((2, 1), (1, 0), (0, 2)):  # the user's own item, a stranger, an item that the log lacks
        subject = factor("scores", **form(train.folder, matrix=spoiled(MATRIX, value, place)))
        assert all_scores(subject, train)[0, 2, :2].tolist() == [-1, 2]
    subject = factor("scores", **form(train.folder, matrix=spoiled(MATRIX, value)))
    without_i1 = training(np.eye(3, dtype=int), folder=train.folder, allowed=np.array([True, False, True]))
    assert all_scores(subject, without_i1, missing=9)[0, 0, 1] in (9, -np.inf)
    with pytest.raises(InputError, match=r"not a finite number|too large"):
        subject.check(train)


def test_an_unused_embedding_may_hold_anything(train):
    arrays = {"user_embeddings": spoiled(OF_USER, np.nan, 1), "item_embeddings": spoiled(OF_ITEM, np.inf)}
    subject = factor("scores", **embeddings(train.folder, **arrays))
    np.testing.assert_array_equal(all_scores(subject, train, missing=np.nan), [EXPECTED])


@pytest.mark.parametrize("form", [csv, parquet, npy, npz, function])
@pytest.mark.parametrize("mask", [-np.inf, -1e300, -3.4e38, -1e9])
def test_masks_are_counted(form, mask, train):
    (note,) = factor("scores", **form(train.folder, matrix=spoiled(MATRIX, mask))).notes(train)
    assert "count as missing: 1." in note


@pytest.mark.parametrize("form", [csv, parquet, npy, npz, function])
@pytest.mark.parametrize("number", [-9999, -1e4, -(2**31), 9999, -0.1])
def test_any_other_number_is_a_score_unless_it_is_listed_as_missing(form, number, train):
    options = form(train.folder, matrix=spoiled(MATRIX, number))
    plain, listed = factor("scores", **options), factor("scores", **options, missing=[77, number])
    assert all_scores(plain, train)[0, 0, 1] == np.float32(number)
    assert ("list them in missing" in plain.notes(train)[0]) == (number < -1)
    assert all_scores(listed, train, missing=-np.inf)[0, [0, 2], 1].tolist() == [-np.inf, 2]
    assert "count as missing: 1." in listed.notes(train)[0]
    assert listed.inputs(train) != plain.inputs(train)


def test_a_missing_number_does_not_hide_the_same_pairs_score(train):
    subject = factor("scores", **text(train.folder, HEADER + "u0,i1,999\nu0,i1,3\n"), missing=999)
    assert all_scores(subject, train)[0, 0, 1] == 3


@pytest.mark.parametrize(
    ("scores", "scale", "is_mended"),
    [
        ([3, 2, 1], "max", False),
        ([-1e9, 2, 1], "max", False),  # the mask is at the user's own item
        (np.linspace(-1, 1, 1200), "max", False),
        (np.linspace(1, 2, 900), "rank", False),
        ([1, 1, 1 + 2e-7], "rank", False),
        ([3, 2, -1e9], "max", True),
        ([3, 2, 0], "max", True),
        ([-1, -2, -3], "rank", True),
        (np.linspace(-1, 1, 1200), "rank", True),
        ([1, 1, 1 + 2e-7], "global", True),
        ([1, 2, 3, 1e30], "max", True),
    ],
)
def test_the_key_changes_only_where_the_order_is_mended(scores, scale, is_mended, tmp_path):
    train = training(np.eye(1, 1200, dtype=int), folder=tmp_path)
    rows = "".join(f"u0,i{item},{score}\n" for item, score in enumerate(scores))
    subject = factor("scores", **text(tmp_path, HEADER + rows), scale=scale)
    assert subject.inputs(train)[1:] == ["mended"] * is_mended
    assert ("count as missing: 1." in subject.notes(train)[0]) == (min(scores) == -1e9)


def test_two_columns_of_one_file_are_read_once(train, monkeypatch):
    reads, read = [], table.read_table
    monkeypatch.setattr(table, "read_table", lambda *args, **keys: reads.append(1) or read(*args, **keys))
    options = text(train.folder, "user,item,why,a,b\nu0,i1,new,1,2\n")
    for log in (train, training(np.eye(4, dtype=int), folder=train.folder)) * 2:
        assert [all_scores(factor("scores", **options, score=name), log).sum() for name in "ab"] == [1, 2]
    assert len(reads) == 1


def test_a_frame_is_the_same_as_its_file(train):
    from_file = factor("scores", **csv(train.folder))
    frame = duckdb.read_csv(str(train.folder / "s.csv")).df()
    for data in (frame, pa.Table.from_pandas(frame)):
        subject = factor("scores", data=data)
        np.testing.assert_array_equal(all_scores(subject, train, missing=np.nan), [EXPECTED])
        assert subject.inputs(train) == from_file.inputs(train)
    frame["score"] += 1  # in place, before the next study
    assert factor("scores", data=frame).inputs(training(np.eye(3, dtype=int))) != from_file.inputs(train)


def by_item(folder):
    return text(folder, "item,margin\ni2,-1\nnovelty,\ni0,4\n", score="margin")


@pytest.mark.parametrize("form", [csv, npy, embeddings, by_item])
def test_a_fit_is_plain_arrays_that_can_score_a_stranger(form, train):
    subject = factor("scores", **form(train.folder))
    fit = FittedFactor.fit(subject, train)
    (block,) = FittedFactor.from_arrays(subject, fit.as_arrays()).score(train.histories.of(np.int32([-1, 2])))
    expected = [[4, -np.inf, -1]] * 2 if form is by_item else EXPECTED[1:]
    np.testing.assert_array_equal(dense(block, np.nan), expected)
    assert subject.can_be_saved(train) == (form in (embeddings, by_item))
    assert subject.needs_retraining(train) == (form is not by_item)
    assert subject.with_options({"floor": 0}).needs_history() == (form is not by_item)


def test_a_function_is_not_asked_about_a_stranger_and_may_return_a_masked_array(train):
    subject = factor("scores", function=lambda users, _: np.ma.masked_equal([[1, 2, 3]] * len(users), 2))
    (block,) = FittedFactor.fit(subject, train).score(train.histories.of(np.int32([-1, 2])))
    assert block.tolist() == [[-np.inf] * 3, [1, -np.inf, 3]]


def test_id_files_are_read_in_the_factor_s_encoding(train, tmp_path):
    options = npy(tmp_path)
    (tmp_path / "items.txt").write_bytes("i1\ni0\nŁódź".encode("cp1250"))
    with pytest.raises(InputError, match=r"items.txt, line 3: not utf-8.*factors.NAME.encoding"):
        factor("scores", **options).check(train)
    assert "2 of 3 items" in factor("scores", encoding="cp1250", **options).notes(train)[0]


def test_each_test_path_stays_with_its_path():
    subject = factor("scores", path=["a", "b"], test_path=["c", "d"], user_ids="u", test_user_ids="v")
    assert subject.files() == ["a", "b", "c", "d", "u", "v"]
    assert subject.with_options({"path": "b"}).for_testing().files() == ["d", "v", "v"]
    assert subject.redefined(subject.model_dump(exclude_unset=True), {"path": "b"}).test_path == ("d",)
    assert subject.with_options({"path": "retrained"}).for_testing().path == ("retrained",)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": ["a", "b"], "test_path": "c"}, "one for each"),
        ({"function": print, "test_path": "c"}, "test_path goes with path"),
        ({"function": print, "path": "a"}, "only one"),
        ({"path": "a", "where": "rating > 3"}, "aren't fitted"),
    ],
)
def test_keys_that_make_no_sense_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        factor("scores", **options)


BAD = {
    "s.csv: no such file": lambda f: {"path": "s.csv"},
    "s.npy: no such file": lambda f: {"path": "s.npy"},
    'no column "score". Found user, item, p': lambda f: text(f, "user,item,p\nu0,i0,1\n"),
    "no rows": lambda f: text(f, HEADER),
    'line 3: "nan" in column score is not a finite': lambda f: text(f, HEADER + "u0,i0,1\nu0,i1,nan\n"),
    'line 2: "inf" in column score is not a finite': lambda f: text(f, HEADER + "u0,i1,inf\n"),
    'the item "i0" has several rows, and there is no column "user"': lambda f: text(
        f, "who,item,score\nu0,i0,1\nu1,i0,1\n"
    ),
    'no column "who"': lambda f: text(f, "item,score\ni0,1\n", user="who"),
    'line 3: "" in column score': lambda f: text(f, "item,score\ni0,1\ni1,\n"),
    'line 2: "" in column score is not a finite': lambda f: text(f, HEADER + "u0,i1,\n"),
    'line 2: "1e39" in column score is too large for float32': lambda f: text(f, HEADER + "u0,i1,1e39\n"),
    'line 2: "high" in column score is not a number': lambda f: text(f, HEADER + "u0,i0,high\n"),
    "line 3: no item": lambda f: text(f, HEADER + "u0,i0,1\nu0,,1\n"),
    'It has "0.0"; the events have "u0"': lambda f: text(f, HEADER + "0.0,i0,1\n"),
    's.parquet, row 7: "inf"': lambda f: parquet(f, matrix=spoiled(MATRIX, np.inf)),
    's.npy, row 2 ("u0"), column 0: nan is not a finite': lambda f: npy(f, spoiled(MATRIX, np.nan)),
    "column 0: 1e+39 is too large": lambda f: npz(f, spoiled(MATRIX, 1e39)),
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
    'item_embeddings, row 1 ("i0")': lambda f: embeddings(f, item_embeddings=spoiled(OF_ITEM, -np.inf, 1)),
    'user "u2" and item "i1" is too large': lambda f: embeddings(
        f, user_embeddings=OF_USER * 1e30, item_embeddings=OF_ITEM * 1e30
    ),
    "Return numbers of shape (3, 3)": lambda f: {"function": lambda users, items: [1, 2, 3]},
    'nan for user "u2" and item "i0"': lambda f: {"function": lambda users, items: spoiled(MATRIX, np.nan)},
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input(message, train):
    with pytest.raises(InputError) as error:
        all_scores(factor("scores", **BAD[message](train.folder)), train)
    assert message in str(error.value)
