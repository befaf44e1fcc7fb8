import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from factors.errors import InputError
from factors.files import replacing, write_text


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
