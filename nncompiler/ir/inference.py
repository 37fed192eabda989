"""Recomputes every type from a graph's inputs."""

from nncompiler.errors import located
from nncompiler.ir.builder import Builder
from nncompiler.ir.graph import Graph


def infer_types(graph: Graph) -> int:
    """Also folds the small values that type rules need. Returns how many nodes changed."""
    builder = Builder(graph)
    changed = 0
    for node in graph.nodes():
        if node not in graph:
            continue
        with graph.inserting_for(node), located(node):
            results = builder.resolve(node.op, node.inputs)
            if results is None:
                types = node.op.result_types(node.inputs)
                results = builder.fold_small(node.op, node.inputs, types)
        if results is not None:
            graph.replace(node, results)
            changed += 1
        elif types != tuple(value.type for value in node.outputs):
            for value, type_ in zip(node.outputs, types, strict=True):
                value.type = type_
            changed += 1
    return changed
