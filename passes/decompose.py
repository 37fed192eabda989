from nncompiler import Graph, Pass, Rewriter, apply_patterns, pattern
from nncompiler.errors import NotStaticError
from nncompiler.ir import Composite, Node
from nncompiler.ir.builder import Results


@pattern(Composite)
def decompose(node: Node[Composite], rewriter: Rewriter) -> Results | None:
    try:
        results: Results = node.op.decompose(rewriter, *node.inputs)
    except NotStaticError:
        return None  # A backend reports what is still missing once the input shapes are given.
    return results


class Decompose(Pass):
    """Rewrite composite ops into the primitives that backends implement."""

    def run(self, graph: Graph) -> int:
        return sum(apply_patterns(nested, [decompose]) for nested in graph.walk())
