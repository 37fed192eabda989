import numpy as np
import pytest

import nncompiler as nnc
from nncompiler import ops
from nncompiler.ir import Quantization, TensorType
from nncompiler.ir.graph import Port
from nncompiler.ir.op import Constant
from nncompiler.ir.parser import parse_graph
from nncompiler.ir.printer import print_graph
from nncompiler.ir.types import F32, I8
from nncompiler.ir.verifier import verify_graph

TEXT = """
graph @f(%x: tensor<2x3xf32>, %h: tensor<3xf32> = 0) {
  %a = neg(%x) from "first"
  %b = transpose(%a) {perm = [1, 0]} from "second"
  %c = fused(%b) {body = graph @body(%p: tensor<3x2xf32>) { %q = exp(%p) return %q }}
  return %c, %h
}
"""


def wrong_type(graph, neg, transpose, fused):
    transpose.output.type = TensorType(F32, (2, 3))


def wrong_attribute(graph, neg, transpose, fused):
    transpose.op = ops.Transpose([1, 0])


def operands_assigned(graph, neg, transpose, fused):
    transpose.inputs = (graph.inputs[0],)


def too_many_operands(graph, neg, transpose, fused):
    graph.set_inputs(transpose, [neg.output, neg.output])


def erased_operand(graph, neg, transpose, fused):
    graph.dataflow.remove_node(neg)


def cycle(graph, neg, transpose, fused):
    graph.set_inputs(neg, [transpose.output])


def nested_type(graph, neg, transpose, fused):
    fused.op.body.outputs[0].type = TensorType(I8, (3, 2))


def nested_input(graph, neg, transpose, fused):
    for value in (*fused.op.body.inputs, *fused.op.body.outputs):
        value.type = TensorType(F32, (6,))


def extra_port(graph, neg, transpose, fused):
    graph.output_ports.append(Port("more"))


def state_changes_shape(graph, neg, transpose, fused):
    graph.update_state(graph.inputs[1], neg.output)


def scales_do_not_fit(graph, neg, transpose, fused):
    op = Constant(np.zeros(3, I8), Quantization((1.0, 2.0), (0, 0), 0))
    graph.insert(op, (), [op.infer()])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (wrong_type, "transpose 'second': its result is tensor<2x3xf32>, but should be tensor<3x2"),
        (wrong_attribute, "attribute 'perm' must be"),
        (operands_assigned, "use Graph.set_inputs"),
        (too_many_operands, r"takes \(x\), not 2 operands"),
        (erased_operand, "operand 0 was erased"),
        (cycle, "depends on itself"),
        (nested_type, "fused: exp: its result is tensor<3x2xi8>"),
        (nested_input, "an input of its body is tensor<6xf32>"),
        (extra_port, "has 2 outputs, but names 3"),
        (state_changes_shape, "the next value of state 'h'"),
        (scales_do_not_fit, "2 scales along axis 0"),
    ],
)
def test_damage_is_found(damage, message):
    graph = parse_graph(TEXT)
    verify_graph(graph)
    damage(graph, *graph.nodes())
    with pytest.raises(nnc.Error, match=message):
        verify_graph(graph)


def test_verifying_leaves_open_nested_graphs_as_they_are():
    graph = parse_graph(TEXT.replace("%p: tensor<3x2xf32>", "%p: tensor<*xf32>"))
    verify_graph(graph)
    assert "%p: tensor<*xf32>" in print_graph(graph)
