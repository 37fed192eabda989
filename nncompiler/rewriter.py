"""Local rewrites, and the worklist driver that applies them until none matches."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from nncompiler.errors import Error, located
from nncompiler.ir import Builder, Graph, Node, Op
from nncompiler.ir.builder import Results
from nncompiler.ir.op import as_tuple


class Rewriter(Builder):
    """The builder that a pattern makes its replacement with."""


Rule = Callable[[Node[Any], Rewriter], Results | None]


@dataclass(frozen=True)
class Pattern:
    roots: tuple[type[Op], ...]
    rule: Rule

    @property
    def name(self) -> str:
        return self.rule.__name__


def pattern(*roots: type[Op]) -> Callable[[Rule], Pattern]:
    """Declare a rule for these kinds of op. It returns the node's replacement, or None."""
    return lambda rule: Pattern(roots, rule)


def apply_patterns(graph: Graph, patterns: Sequence[Pattern]) -> int:
    """Rewrite one graph (not those nested in it) to a fixed point; return the rewrite count."""
    rewriter = Rewriter(graph)
    worklist = deque(graph.nodes())
    queued = set(worklist)
    budget = 1000 + 100 * len(worklist)
    rewrites = 0
    while worklist:
        node = worklist.popleft()
        queued.discard(node)
        for candidate in patterns:
            if node not in graph or not isinstance(node.op, candidate.roots):
                continue
            with graph.journal() as touched, graph.inserting_for(node), located(node):
                results = candidate.rule(node, rewriter)
                if results is not None:
                    graph.replace(node, as_tuple(results))
                graph.erase_unused(touched)
            if results is None:
                continue
            rewrites += 1
            if rewrites > budget:
                raise Error(f"pattern {candidate.name!r} keeps rewriting {node}")
            for changed in reversed(touched):
                if changed not in queued and changed is not graph.terminator:
                    queued.add(changed)
                    worklist.appendleft(changed)
            break
    return rewrites
