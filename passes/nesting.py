"""Which nested graphs the optimising passes may change."""

from collections.abc import Iterator

from nncompiler.ir import Graph
from nncompiler.ops import Fused


def unfused_graphs(graph: Graph) -> Iterator[Graph]:
    """Like `Graph.walk`, without the bodies of kernels: backends rely on the form of those."""
    yield graph
    for node in graph.nodes():
        if not isinstance(node.op, Fused):
            for nested in node.nested_graphs:
                yield from unfused_graphs(nested)
