"""Finds passes, ops, importer rules and backends. Importing a module registers what it defines."""

from functools import cache
from importlib.metadata import entry_points


@cache
def load_entry_points(group: str, name: str | None = None) -> None:
    for entry_point in entry_points(group=group):
        if name in (None, entry_point.name):
            entry_point.load()
