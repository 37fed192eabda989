from nncompiler import Graph, Pass, ops
from nncompiler.ir import Builder
from nncompiler.ir.graph import Port


class FloatOutputs(Pass):
    """Give float32 for each quantized output, by dequantizing it inside the model."""

    changes_results = True

    def run(self, graph: Graph) -> int:
        outputs, rewrites = list(graph.outputs), 0
        for at, value in enumerate(outputs[: len(outputs) - len(graph.state)]):
            if value.type.quantization:
                graph.output_ports[at] = Port(graph.output_ports[at].name)
                with graph.inserting_for(value.node):
                    outputs[at] = Builder(graph).add(ops.Dequantize(), value)
                rewrites += 1
        graph.set_inputs(graph.terminator, outputs)
        return rewrites
