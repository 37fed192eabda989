from nncompiler import Graph, Pass, ops
from nncompiler.ir import Builder
from nncompiler.ir.graph import Port
from nncompiler.ir.types import F32


class FloatInputs(Pass):
    """Take float32 for each quantized input, and quantize it inside the model."""

    changes_results = True

    def run(self, graph: Graph) -> int:
        rewrites = 0
        for at, value in enumerate(graph.inputs[: len(graph.inputs) - len(graph.state)]):
            if quantization := value.type.quantization:
                name, quantize = graph.input_ports[at].name, ops.Quantize(value.dtype, quantization)
                value.type, graph.input_ports[at] = value.type.with_dtype(F32), Port(name)
                with graph.inserting_for(name):
                    stored = Builder(graph).add(quantize, value)
                graph.replace_uses(value, stored, keep=[stored.node])
                rewrites += 1
        return rewrites
