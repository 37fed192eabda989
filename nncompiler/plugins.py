"""Finds passes, ops, importer rules and backends. Importing a module registers what it defines."""

import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from operator import attrgetter, itemgetter
from pathlib import Path
from pkgutil import walk_packages
from traceback import extract_tb
from types import ModuleType
from typing import Any

from nncompiler.errors import Error
from nncompiler.files import PathLike, read_bytes
from nncompiler.ir.op import OPS

_files: list[Path] = []
_foreign_entry_points: list[str] = []
_RULE_TABLES: dict[str, Callable[[Any], object]] = {
    "nncompiler.importers.tflite.registry": attrgetter("convert"),
    "nncompiler.importers.tensorflow.table": attrgetter("function"),
    "nncompiler.importers.tfjs.layers.table": itemgetter(0),
}
"""The modules that keep importers' `RULES`, and where an entry has its function."""


def is_built_in(definition: object) -> bool:
    """Whether a class or function is this package's own."""
    return str(getattr(definition, "__module__", "")).startswith("nncompiler.")


def loaded_files() -> list[Path]:
    return list(_files)


def any_loaded() -> bool:
    """Whether third-party code, which no cache key covers, may take part in a compilation.

    Passes are left to `Pipeline.is_built_in`: one that is defined but not run changes nothing.
    """
    rules = [
        function_of(entry)
        for name, function_of in _RULE_TABLES.items()
        if name in sys.modules
        for entry in sys.modules[name].RULES.values()
    ]
    definitions = [*OPS.values(), *(getattr(rule, "func", rule) for rule in rules)]
    return bool(_files or _foreign_entry_points) or not all(map(is_built_in, definitions))


def load_plugin(path: PathLike) -> None:
    """Run a Python file, once, so that what it defines is registered."""
    file = Path(path).resolve()
    if file in _files:
        return
    source = read_bytes(path)
    # Never the file's own name, which could be that of a real module.
    module = ModuleType(f"nnc_plugin_{hashlib.sha256(bytes(file)).hexdigest()[:12]}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module  # Dataclasses look their module up.
    with _reporting(f"plugin {path}"):
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    _files.append(file)


@cache
def load_entry_points(group: str, name: str | None = None) -> None:
    # Built-in names are registered first, so that a clash is blamed on the plugin.
    found = sorted(entry_points(group=group), key=lambda e: not e.module.startswith("nncompiler."))
    for entry_point in found:
        if name not in (None, entry_point.name):
            continue
        if entry_point.module.startswith("nncompiler."):
            entry_point.load()
            continue
        with _reporting(f"plugin {entry_point.name!r} ({entry_point.value}, in {group})"):
            entry_point.load()
        _foreign_entry_points.append(entry_point.value)


def load_op(name: str) -> bool:
    """Import modules that define ops until one defines this op. False if none does."""
    if name not in OPS:
        for group in ("nncompiler.plugins", "nncompiler.passes"):
            load_entry_points(group)
    for package in ("nncompiler.ops", "nncompiler.importers", "nncompiler.backends"):
        if name not in OPS:
            for module in walk_packages(import_module(package).__path__, f"{package}."):
                import_module(module.name)
    return name in OPS


def describe_exception(error: BaseException) -> str:
    """An exception on one line, with the last place in a plugin that it passed through."""
    if isinstance(error, SyntaxError):
        return f"{type(error).__name__}: {error.msg} ({error.filename}, line {error.lineno})"
    text = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    frames = list(extract_tb(error.__traceback__))
    plugins = {m.__file__ for n, m in sys.modules.items() if n.startswith("nnc_plugin_")}
    frames = [frame for frame in frames if frame.filename in plugins] or frames
    return f"{text} ({frames[-1].filename}, line {frames[-1].lineno})" if frames else text


@contextmanager
def _reporting(plugin: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise Error(f"{plugin} failed to load: {describe_exception(error)}") from error
