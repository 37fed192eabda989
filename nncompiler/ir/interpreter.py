"""Runs a graph op by op with NumPy: the reference backend, and constant folding."""

from collections.abc import Sequence

import numpy as np

from nncompiler.errors import Error, located
from nncompiler.ir.graph import Graph, Node, Value
from nncompiler.ir.op import Op, as_tuple
from nncompiler.ir.types import Array, TensorType


def evaluate_op(op: Op, arrays: Sequence[Array], types: Sequence[TensorType]) -> list[Array]:
    """Evaluate one op, and hold it to its type rule."""
    with np.errstate(all="ignore"):
        results = [np.asarray(result) for result in as_tuple(op.evaluate(*arrays))]
    if len(results) != len(types) or any(
        result.dtype != type_.dtype or (type_.is_static and result.shape != type_.shape)
        for result, type_ in zip(results, types, strict=False)
    ):
        got = ", ".join(f"{result.dtype}{list(result.shape)}" for result in results)
        raise Error(f"evaluates to {got}, but its type rule says {', '.join(map(str, types))}")
    return results


class Interpreter:
    """Calls take the graph's inputs and return its outputs, state variables included."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._nodes = graph.nodes()
        last_user = {
            value: node for node in [*self._nodes, graph.terminator] for value in node.inputs
        }
        self._dead_after: dict[Node[Op], list[Value]] = {}
        for value, node in last_user.items():
            self._dead_after.setdefault(node, []).append(value)

    def __call__(self, *inputs: Array) -> list[Array]:
        arrays = dict(zip(self._graph.inputs, inputs, strict=True))
        for node in self._nodes:
            if (constant := node.outputs[0].constant) is not None:
                arrays[node.output] = constant
                continue
            with located(node):
                operands = [arrays[value] for value in node.inputs]
                results = evaluate_op(node.op, operands, [value.type for value in node.outputs])
            arrays.update(zip(node.outputs, results, strict=True))
            for value in self._dead_after.get(node, ()):
                del arrays[value]
        return [arrays[value] for value in self._graph.outputs]
