"""A plan: what the entry point does, in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from nncompiler.ir import Node, Op

from .kernel_builder import KernelBuilder
from .views import Buffer, View


@dataclass(eq=False)
class Launch:
    """Run one kernel."""

    kind: str
    sources: tuple[str, ...]
    emit: Callable[[KernelBuilder], None]
    macs: int = 0
    work: int = 0


@dataclass(eq=False)
class Callback:
    """Have Python evaluate an op that has no kernel."""

    node: Node[Op]
    operands: Sequence[View]
    results: Sequence[View]


@dataclass(eq=False)
class Branch:
    condition: View
    then: list[Step]
    otherwise: list[Step] = field(default_factory=list)


@dataclass(eq=False)
class Loop:
    """Run `test`, then `body` and round again for as long as `condition` holds."""

    test: list[Step]
    condition: View
    body: list[Step]


Step: TypeAlias = Launch | Callback | Branch | Loop


@dataclass
class Plan:
    steps: list[Step]
    started: Buffer | None
    """A flag that is zero until the state variables have their initial values."""
    commit: int
    """The steps from this one on update the state, unless an earlier step has failed."""


def launches(steps: Sequence[Step]) -> Iterator[Launch | Callback]:
    for step in steps:
        if isinstance(step, Branch):
            yield from launches([*step.then, *step.otherwise])
        elif isinstance(step, Loop):
            yield from launches([*step.test, *step.body])
        else:
            yield step
