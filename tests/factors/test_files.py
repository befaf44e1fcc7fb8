import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from factors.errors import InputError
from factors.files import replacing, same_file, write_text


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        ("log", "hard", True),
        ("log", "soft", True),
        ("log", "absent/../hard", True),
        ("log", "copy", False),
        ("log", "unwritten", False),
        ("unwritten", "absent/../unwritten", True),
        ("unwritten", "dangling", True),
        ("unwritten", "absent", False),
        ("log", "loop", False),
        ("log", "nul\0", False),
    ],
)
def test_one_file_is_known_by_any_of_its_names(tmp_path, a, b, same):
    (tmp_path / "log").touch()
    (tmp_path / "copy").touch()
    (tmp_path / "hard").hardlink_to(tmp_path / "log")
    for link, target in {"soft": "log", "dangling": "unwritten", "loop": "loop"}.items():
        (tmp_path / link).symlink_to(target)
    assert same_file(tmp_path / a, tmp_path / b) is same
    assert same_file(tmp_path / b, tmp_path / a) is same


def test_a_link_and_its_targets_permissions_survive(tmp_path):
    target, link = tmp_path / "private.csv", tmp_path / "link.csv"
    target.touch(0o600)
    link.symlink_to(target)
    write_text(link, "new")
    assert (link.is_symlink(), target.read_text(), stat.S_IMODE(target.stat().st_mode)) == (
        True,
        "new",
        0o600,
    )


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(write_text, pipe, "through")
        assert pipe.read_text() == "through"
    assert pipe.is_fifo()


def test_a_failed_write_leaves_the_old_file_alone(tmp_path):
    path = tmp_path / "old.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("old.csv", "old")]


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        write_text(tmp_path, "")


def test_a_private_file_is_private_while_it_is_rewritten(tmp_path):
    (tmp_path / "private.csv").touch(0o600)
    with replacing(tmp_path / "private.csv") as draft:
        draft.write_text("secret")
        assert stat.S_IMODE(draft.stat().st_mode) == 0o600
