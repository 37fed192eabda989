from nncompiler import Graph, Pass


class Dce(Pass):
    """Erase the ops that no output depends on."""

    def run(self, graph: Graph) -> int:
        return sum(nested.erase_unused() for nested in graph.walk())
