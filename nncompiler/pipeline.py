"""Passes, and pipelines of them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, ClassVar, dataclass_transform

from nncompiler.errors import unknown_name
from nncompiler.ir import Graph
from nncompiler.plugins import load_entry_points

PASSES: dict[str, type[Pass]] = {}

DEFAULT_PIPELINE = (
    "infer-shapes,canonicalize,fold-constants,cse,dce,decompose,legalize-quant,canonicalize,fuse"
)
MINIMAL_PIPELINE = "infer-shapes,decompose,legalize-quant"
"""Only what a backend needs to execute a graph."""


@dataclass_transform(frozen_default=True)
class Pass:
    """A subclass is a frozen dataclass whose fields are its options.

    It is registered under its class name in kebab case, or under `name=` from the class line.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    name: ClassVar[str]

    def __init_subclass__(cls, name: str | None = None) -> None:
        dataclass(frozen=True)(cls)
        cls.name = name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", cls.__name__).lower()
        PASSES[cls.name] = cls

    def run(self, graph: Graph) -> int | None:
        """Edit the graph in place, and return the number of rewrites."""
        raise NotImplementedError


@dataclass(frozen=True)
class Pipeline:
    passes: tuple[Pass, ...]

    @classmethod
    def parse(cls, text: str) -> Pipeline:
        load_entry_points("nncompiler.passes")
        names = [name for name in text.split(",") if name]
        for name in names:
            if name not in PASSES:
                raise unknown_name("pass", name, PASSES)
        return cls(tuple(PASSES[name]() for name in names))

    def run(self, graph: Graph) -> None:
        for step in self.passes:
            step.run(graph)

    def __str__(self) -> str:
        return ",".join(step.name for step in self.passes)
