"""Reading and writing files, with errors that a user can act on."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from nncompiler.errors import Error

PathLike = str | os.PathLike[str]


def read_bytes(path: PathLike) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise Error(f"{path}: cannot read: {error.strerror}") from None


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """A file that appears at `path` whole, or not at all."""
    destination = Path(path)
    try:
        if destination.exists() and not destination.is_file():
            # Renaming over a pipe or a device would replace it.
            with destination.open("wb") as file:
                yield file
            return
        destination = destination.resolve()
        partial = destination.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with partial.open("xb") as file:
                yield file
            partial.replace(destination)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"{path}: cannot write: {error.strerror}") from None
