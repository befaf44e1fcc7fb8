"""Writing files so that a reader sees the old one or the whole new one, never a part."""

import errno
import os
import secrets
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from factors.errors import InputError, TunerError

DRAFT_SUFFIX = ".draft"
ACCESS_LIST = "system.posix_acl_access"  # the extended attribute in which Linux keeps a file's ACL


def same_file(a: Path, b: Path) -> bool:
    """Whether both name one file, which need not exist yet."""
    try:
        a, b = Path(os.path.realpath(a)), Path(os.path.realpath(b))
        return a.samefile(b)  # sees through hard links, and disks that ignore case
    except (OSError, ValueError):
        return a == b


def seen_from(folder: Path, path: Path) -> Path:
    """The path relative to the folder, or unchanged if they are on different drives."""
    try:
        return Path(os.path.relpath(path, folder.resolve()))
    except ValueError:
        return path


def refuse_links(*paths: Path) -> None:
    """Refuses links among the program's own files, since in a copied folder they may lead anywhere."""
    for path in paths:
        if os.path.islink(path):  # noqa: PTH114 - Path.is_symlink fails in an unreadable folder
            raise InputError(
                f"{path} is a symbolic link, and what it points to could be overwritten or deleted. "
                "Remove the link, or put a copy in its place. To work on another disk, use --dir."
            )


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Makes the path's folder, and turns a bad place or a full disk into a message."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except (PermissionError, IsADirectoryError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"Can't write {path}: {error.strerror}. Choose another place.") from None
    except OSError as error:
        raise TunerError(f"Can't write {path}: {error.strerror}. Fix that and run again.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a draft to write, which takes the place and permissions of the path's file if all goes well.

    Write into the draft itself. A file that is renamed onto it is not kept private while it is written.
    """
    with writing_to(path):
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give the name of a file.")
        if path.exists() and not path.is_file():  # a pipe or a device can only be written to
            yield path
            return
        target = path.resolve()
        draft = target.with_name(f".{secrets.token_hex(6)}{DRAFT_SUFFIX}")
        try:
            if target.exists():
                draft.touch(0o600)  # the file may be private
            yield draft
            if target.exists():
                copy_permissions(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def copy_permissions(source: Path, target: Path) -> None:
    """Gives the target the source's owner, group, ACL and mode, so that nobody new can read it."""
    wanted = source.stat()
    mode = stat.S_IMODE(wanted.st_mode)
    if sys.platform != "win32":
        for owner, group in ((-1, wanted.st_gid), (wanted.st_uid, -1)):
            with suppress(OSError):  # only root may give a file away, and only a member may choose its group
                os.chown(target, owner, group)
    keeps_group = target.stat().st_gid == wanted.st_gid
    if not (keeps_group and _copy_access_list(source, target)):
        # The rights of the group would now go to other people, so it gets only what everyone had.
        shared = mode & (mode >> 3) & stat.S_IRWXO
        mode = (mode & stat.S_IRWXU) | (shared << 3) | shared
    target.chmod(mode)


def _copy_access_list(source: Path, target: Path) -> bool:
    """Copies the ACL, or removes the one that the target got from its folder. Says whether that worked."""
    if sys.platform != "linux":
        return True
    try:
        if ACCESS_LIST in os.listxattr(source):
            os.setxattr(target, ACCESS_LIST, os.getxattr(source, ACCESS_LIST))
        elif ACCESS_LIST in os.listxattr(target):
            os.removexattr(target, ACCESS_LIST)
    except OSError as error:
        return error.errno == errno.ENOTSUP  # the file system has no ACLs
    return True


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")
