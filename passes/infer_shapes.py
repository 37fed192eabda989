from nncompiler import Graph, Pass
from nncompiler.ir.inference import infer_types


class InferShapes(Pass):
    """Compute every type from the inputs, folding the small values that shapes depend on."""

    def run(self, graph: Graph) -> int:
        return sum(infer_types(nested) for nested in graph.walk())
