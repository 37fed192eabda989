"""Compiled models kept on disk, as `.nnc` files named after everything that decides them."""

import hashlib
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path

from nncompiler.errors import Error
from nncompiler.files import PARTIAL_SUFFIX
from nncompiler.runtime.artifact import Artifact

MAX_BYTES = 2 << 30
"""Past this, the entries that were used longest ago go."""
ABANDONED_SECONDS = 3600
"""A partial file this old was left by a process that was killed."""
_SUFFIX = ".nncache"


def cache_folder() -> Path:
    return Path(os.environ.get("NNC_CACHE_DIR") or user_cache_path("nncompiler"))


@cache
def _compiler_fingerprint() -> str:
    """The source itself rather than a version number, which an edited checkout keeps."""
    digest = hashlib.sha256(f"{version('llvmlite')} {version('numpy')}".encode())
    for package in ("nncompiler", "nncompiler.passes", "nncompiler.backends"):
        folder = Path(str(import_module(package).__file__)).parent
        for file in sorted(folder.rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()


def entry_for(settings: str, contents: Iterable[bytes]) -> Path:
    digest = hashlib.sha256(f"{_compiler_fingerprint()} {settings!r}".encode())
    for content in contents:
        digest.update(hashlib.sha256(content).digest())
    return cache_folder() / f"{digest.hexdigest()}{_SUFFIX}"


def fetch(entry: Path) -> Artifact | None:
    """None if the entry is missing or damaged."""
    try:
        artifact = Artifact.load(entry)
    except Error:
        return None
    with suppress(OSError):
        os.utime(entry)
    return artifact


def store(entry: Path, artifact: Artifact) -> None:
    """Does nothing if the folder is unwritable or full. Writers never see each other's parts."""
    with suppress(OSError, Error):
        entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            if artifact.weights.nbytes < MAX_BYTES:  # Or it would push all others out, then go.
                artifact.save(entry)
        finally:
            _trim(entry.parent)


def _trim(folder: Path) -> None:
    total = 0
    for status, file in sorted(_files(folder, _SUFFIX), key=lambda pair: -pair[0].st_mtime):
        total += status.st_size
        if total > MAX_BYTES:
            file.unlink(missing_ok=True)
    for status, file in _files(folder, PARTIAL_SUFFIX):
        if time.time() - status.st_mtime > ABANDONED_SECONDS:
            file.unlink(missing_ok=True)


def _files(folder: Path, suffix: str) -> Iterator[tuple[os.stat_result, Path]]:
    for file in folder.glob(f"*{suffix}"):
        with suppress(FileNotFoundError):  # Another process is trimming too.
            yield file.stat(), file
