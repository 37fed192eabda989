import math

from nncompiler import Graph, Pass, Rewriter, apply_patterns, ops, pattern
from nncompiler.ir import Node, Value
from nncompiler.ir.graph import Port


class FloatSoftmax(Pass):
    """Compute each quantized softmax in float32; one that is a model's output stays float32."""

    changes_results = True

    def run(self, graph: Graph) -> int:
        real_of: dict[Value, Value] = {}

        @pattern(ops.Quantized)
        def softmax_in_float(node: Node[ops.Quantized], rewriter: Rewriter) -> Value | None:
            wrapper = node.op
            if not isinstance(wrapper.op, ops.Softmax) or not wrapper.quantization:
                return None
            real = rewriter.add(wrapper.op, rewriter.add(ops.Dequantize(), node.inputs[0]))
            if (wrapper.low, wrapper.high) != (-math.inf, math.inf):
                real = rewriter.add(ops.Clamp(wrapper.low, wrapper.high), real)
            result = rewriter.add(ops.Quantize(wrapper.dtype, wrapper.quantization), real)
            real_of[result] = real
            return result

        rewrites = sum(apply_patterns(nested, [softmax_in_float]) for nested in graph.walk())
        outputs = list(graph.outputs)
        for at, value in enumerate(outputs[: len(outputs) - len(graph.state)]):
            if value in real_of:
                outputs[at] = real_of[value]
                graph.output_ports[at] = Port(graph.output_ports[at].name)
        graph.set_inputs(graph.terminator, outputs)
        graph.erase_unused(value.node for value in real_of)
        return rewrites
