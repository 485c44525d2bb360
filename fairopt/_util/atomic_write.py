"""Atomic file replacement: write a temporary file, then rename it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from shutil import copymode
from tempfile import TemporaryDirectory
from typing import TextIO


@contextmanager
def create_atomic_path(path: str | PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success. On error, `path` is unchanged."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise OSError(f"{str(path)!r} is a directory or a device. Give the name of a file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"there is no directory {str(target.parent)!r} to write in.")
    with TemporaryDirectory(dir=target.parent, prefix=".fairopt-") as directory:
        temporary_path = Path(directory, target.name)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():  # preserve restrictive permissions
            copymode(target, temporary_path)
        temporary_path.replace(target)


@contextmanager
def open_atomic_writer(path: str | PathLike[str]) -> Iterator[TextIO]:
    """Yield a UTF-8 text file that replaces `path` on success."""
    with (
        create_atomic_path(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        yield file
