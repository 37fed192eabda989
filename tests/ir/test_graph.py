import numpy as np
import pytest

import nncompiler as nnc
from nncompiler import ops
from nncompiler.errors import NotStaticError
from nncompiler.ir import Builder, Graph, Quantization, TensorType, trace
from nncompiler.ir.interpreter import Interpreter
from nncompiler.ir.types import F32, I8, I32, broadcast_shapes
from nncompiler.ir.verifier import verify_graph

VECTOR = TensorType(F32, (3,))
X = np.array([1, 2, 3], F32)


def kinds(graph):
    return [node.op.op_name for node in graph]


def test_users_follow_a_replacement():
    graph = trace(lambda b, x: (y := -x) * y + y, [VECTOR])
    neg, mul, add = graph.nodes()
    assert neg.output.users == [mul, add]
    assert mul.output.has_one_user and not neg.output.has_one_user
    graph.replace(neg, graph.inputs)
    assert neg not in graph
    assert graph.inputs[0].users == [mul, add]
    verify_graph(graph)
    np.testing.assert_array_equal(Interpreter(graph)(X)[0], [2, 6, 12])


def test_each_result_has_its_own_users():
    graph = trace(lambda b, x: -b.add_many(ops.Unstack(3, 0), x)[1], [VECTOR])
    unstack, neg = graph.nodes()
    assert [value.users for value in unstack.outputs] == [[], [neg], []]


def test_replacing_erases_what_only_that_node_used():
    graph = trace(lambda b, x: b.add(ops.Exp(), x * 2), [VECTOR])
    graph.replace(graph.outputs[0].node, graph.inputs)
    assert len(graph) == 0
    assert graph.outputs == tuple(graph.inputs)


def test_a_node_added_later_is_ordered_before_its_users():
    graph = trace(lambda b, x: b.add(ops.Exp(), x), [VECTOR])
    graph.set_inputs(graph.nodes()[0], [-graph.inputs[0]])
    assert kinds(graph) == ["neg", "exp"]


def test_a_value_of_another_graph_is_refused():
    first, second = Graph(), Graph()
    with pytest.raises(nnc.Error, match="another graph"):
        first.add_input(VECTOR) + second.add_input(VECTOR)


def test_a_copy_has_its_own_nested_graphs():
    body = trace(lambda b, x: -x, [VECTOR])
    graph = trace(lambda b, x: b.add(ops.Fused(body), x), [VECTOR])
    _, copied_body = graph.copy().walk()
    copied_body.replace(copied_body.nodes()[0], copied_body.inputs)
    assert kinds(body) == ["neg"]


def test_state_stays_last_and_carries_over():
    graph = Graph()
    total = graph.add_state(np.zeros(3, F32), "total")
    x = graph.add_input(VECTOR, "x")
    graph.update_state(total, updated := total + x)
    graph.add_output(-updated, "y")
    assert [port.name for port in graph.input_ports] == ["x", "total"]
    verify_graph(graph)
    model = nnc.compile(graph, backend="reference")
    np.testing.assert_array_equal([model(X), model(X)], [-X, -2 * X])


def test_a_deep_graph_needs_no_recursion():
    graph = Graph()
    value = graph.add_input(VECTOR)
    for _ in range(3001):
        value = -value
    graph.add_output(value)
    np.testing.assert_array_equal(Interpreter(graph.copy())(X)[0], -X)
    graph.replace(value.node, graph.inputs)
    assert len(graph) == 0


def test_numbers_take_the_dtype_of_their_siblings():
    assert (Graph().add_input(TensorType(I8, (2,))) + 1).dtype == I8


def test_the_builder_folds_small_values_only():
    b = Builder(Graph())
    np.testing.assert_array_equal((b.constant([1, 2], I32) * 3).constant, [3, 6])
    assert (b.constant(np.ones(1000, F32)) * 3).constant is None


def test_an_open_shape_says_what_is_unknown():
    type_ = TensorType(F32, (None, 3))
    assert (type_.rank, type_.is_static) == (2, False)
    with pytest.raises(NotStaticError, match=r"\[\?, 3\]"):
        _ = type_.size
    assert broadcast_shapes((None, 1), (4, 3)) == (4, 3)
    assert broadcast_shapes((None, 1), (3,)) == (None, 3)


def test_arithmetic_refuses_quantized_operands():
    x = Graph().add_input(TensorType(I8, (2,), Quantization.per_tensor(0.5)))
    with pytest.raises(nnc.Error, match="add: does not take quantized operands"):
        x + x
