"""Lets a test define passes, ops, rules and backends without leaving them to later tests."""

import tempfile
from importlib import import_module
from textwrap import dedent

import pytest

from nncompiler import plugins
from nncompiler.backend import BACKENDS
from nncompiler.ir.op import OPS
from nncompiler.pipeline import PASSES


@pytest.fixture(name="plugin")
def plugin_fixture(tmp_path, monkeypatch):
    """`plugin(code)` writes a file and returns its path. Reproducers go to `tmp_path` too."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(plugins, "_files", [])
    monkeypatch.setattr(plugins, "_foreign_entry_points", [])
    packages = [name.rpartition(".")[0] for name in plugins._RULE_TABLES]
    for package in packages:
        import_module(package)
    rule_tables = [import_module(name).RULES for name in plugins._RULE_TABLES]
    saved = [dict(table) for table in rule_tables]

    def write(code, name="plugin.py"):
        (tmp_path / name).write_text(dedent(code), encoding="utf-8")
        return str(tmp_path / name)

    yield write
    for table, contents in zip(rule_tables, saved, strict=True):
        table.clear()
        table.update(contents)
    for registry in (OPS, PASSES, BACKENDS):
        for name in [name for name, cls in registry.items() if not plugins.is_built_in(cls)]:
            del registry[name]
