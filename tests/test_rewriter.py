import logging

import pytest

import nncompiler as nnc
from nncompiler import ops
from nncompiler.ir import TensorType, trace
from nncompiler.ir.types import F32, I32
from nncompiler.ir.verifier import verify_graph

VECTOR = TensorType(F32, (3,))


def rewrite(function, *patterns):
    graph = trace(function, [VECTOR])
    count = nnc.apply_patterns(graph, patterns)
    verify_graph(graph)
    return count, [node.op.op_name for node in graph]


@nnc.pattern(ops.Neg)
def cancel_negations(node, rewriter):
    if inner := node.inputs[0].produced_by(ops.Neg):
        return inner.inputs[0]
    return rewriter.decline("its operand is not negated")


@nnc.pattern(ops.Sub)
def subtract_by_adding(node, rewriter):
    return node.inputs[0] + -node.inputs[1]


def test_new_nodes_are_rewritten_too():
    assert rewrite(lambda b, x: x - -x, subtract_by_adding, cancel_negations) == (2, ["add"])


def test_a_node_is_tried_again_once_its_operand_has_one_user():
    @nnc.pattern(ops.Abs)
    def skip_lone_negation(node, rewriter):
        inner = node.inputs[0].produced_by(ops.Neg)
        if inner and inner.output.has_one_user:
            return rewriter.add(ops.Abs(), inner.inputs[0])
        return None

    def build(b, x):
        negated = -x
        return b.add(ops.Abs(), negated), -negated

    assert rewrite(build, skip_lone_negation, cancel_negations) == (2, ["abs"])


def test_a_base_class_matches_its_subclasses_but_not_the_signature():
    seen = []
    spy = nnc.pattern(nnc.ir.Op)(lambda node, rewriter: seen.append(node.op.op_name))
    rewrite(lambda b, x: -x + x, spy)
    assert seen == ["neg", "add"]


def test_a_declined_attempt_leaves_nothing_behind():
    @nnc.pattern(ops.Neg)
    def hesitant(node, rewriter):
        rewriter.add(ops.Exp(), node.inputs[0] * 2)

    assert rewrite(lambda b, x: -x, hesitant) == (0, ["neg"])


def test_a_replacement_may_build_on_the_node_itself():
    @nnc.pattern(ops.Exp)
    def saturate(node, rewriter):
        if any(isinstance(user.op, ops.Clamp) for user in node.output.users):
            return None
        return rewriter.add(ops.Clamp(0, 9), node.output)

    assert rewrite(lambda b, x: -b.add(ops.Exp(), x), saturate) == (1, ["exp", "clamp", "neg"])


def test_replacements_keep_the_source_name():
    graph = trace(lambda b, x: x - x, [VECTOR])
    graph.nodes()[0].source = "layer"
    nnc.apply_patterns(graph, [subtract_by_adding])
    assert [node.source for node in graph] == ["layer", "layer"]


def test_a_decline_says_why(caplog):
    with caplog.at_level(logging.DEBUG, "nncompiler.rewriter"):
        rewrite(lambda b, x: -x, cancel_negations)
    assert caplog.messages == ["neg: cancel_negations declined: its operand is not negated"]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda n, r: r.add(ops.Cast(I32), *n.inputs), "replaced tensor<3xf32> with tensor<3xi32>"),
        (lambda n, r: r.add(ops.Reshape((1, 3)), *n.inputs), "with tensor<1x3xf32>"),
        (lambda n, r: n.inputs * 2, "returned 2 values, not 1"),
        (lambda n, r: True, "returned a bool, not a Value"),
    ],
)
def test_a_wrong_replacement_names_the_pattern(rule, message):
    with pytest.raises(nnc.Error, match=f"neg: pattern '<lambda>' .*{message}"):
        rewrite(lambda b, x: -x, nnc.pattern(ops.Neg)(rule))


def test_a_loop_names_its_patterns_and_no_others():
    @nnc.pattern(ops.Add)
    def add_by_subtracting(node, rewriter):
        negated = node.inputs[1].produced_by(ops.Neg)
        return negated and node.inputs[0] - negated.inputs[0]

    with pytest.raises(nnc.Error, match="patterns 'add_by_subtracting' and 'subtract_by_adding' k"):
        rewrite(lambda b, x: -(-x) - x, cancel_negations, subtract_by_adding, add_by_subtracting)  # noqa: B002


def test_a_pattern_that_grows_the_graph_is_stopped():
    @nnc.pattern(ops.Neg)
    def triple(node, rewriter):
        value = node.inputs[0]
        for _ in range(3):
            value = -value
        return value

    with pytest.raises(nnc.Error, match="pattern 'triple' keeps rewriting"):
        rewrite(lambda b, x: -x, triple)


def test_work_grows_linearly_around_a_value_with_many_users():
    attempts = []

    @nnc.pattern(ops.Sub, ops.Add)
    def count(node, rewriter):
        attempts.append(node)

    def chain(b, x):
        value = x
        for _ in range(500):
            value = value - x
        return value

    assert rewrite(chain, count, subtract_by_adding)[0] == 500
    assert len(attempts) < 4 * 500
