import numpy as np
import pytest

import nncompiler as nnc
from nncompiler import ops
from nncompiler.ir import Quantization, TensorType, trace
from support.single_op import Fixed, assert_close, every_backend, floats, run

X = floats(2, 1, 4, 3)
PADS = ((1, 0), (0, 0), (2, 3), (0, 1))

CASES = [
    (ops.Squeeze(), X[:, 0]),
    (ops.Squeeze((-3,)), X[:, 0]),
    (ops.ExpandDims(-1), X[..., None]),
    (ops.Tile((2, 3, 1, 2)), np.tile(X, (2, 3, 1, 2))),
    (ops.Tile((1, 0, 1, 1)), X[:, :0]),
    (ops.Reverse((0, -1)), X[::-1, ..., ::-1]),
    (ops.MirrorPad(PADS), np.pad(X, PADS, "reflect")),
    (ops.MirrorPad(PADS, symmetric=True), np.pad(X, PADS, "symmetric")),
    (ops.FullLike(2), np.full_like(X, 2)),
]


@every_backend
@pytest.mark.parametrize(("op", "want"), CASES, ids=[op.op_name for op, _ in CASES])
def test_rearrangement(backend, op, want):
    assert_close(run(backend, op, X), want)


@every_backend
def test_joining_and_parting(backend):
    assert_close(run(backend, ops.Stack(-2), X, -X), np.stack([X, -X], -2))
    assert_close(run(backend, ops.Stack(0), np.float32(1), np.float32(2)), [1, 2])
    assert_close(np.stack(run(backend, ops.Unstack(3, -1), X), -1), X)
    parts = run(backend, ops.Split(3, 2, (1, -1, 0)), X)
    for got, want in zip(parts, np.split(X, [1, 4], 2), strict=True):
        assert_close(got, want)


@every_backend
@pytest.mark.parametrize("value", [np.float32(7), Fixed(7, np.float32)])
def test_pad_with(backend, value):
    assert_close(run(backend, ops.PadWith(PADS), X, value), np.pad(X, PADS, constant_values=7))


@every_backend
def test_space_and_depth(backend):
    image = floats(2, 4, 6, 3)
    deep = np.concatenate([image[:, i::2, j::2] for i in range(2) for j in range(2)], 3)
    assert_close(run(backend, ops.SpaceToDepth(2), image), deep)
    assert_close(run(backend, ops.DepthToSpace(2), deep), image)


@every_backend
def test_space_and_batch_with_unequal_blocks(backend):
    image, pads = floats(2, 3, 4, 2), ((1, 0), (0, 2))
    padded = np.pad(image, ((0, 0), *pads, (0, 0)))
    batch = np.concatenate([padded[:, i::2, j::3] for i in range(2) for j in range(3)])
    assert_close(run(backend, ops.SpaceToBatch((2, 3), pads), image), batch)
    assert_close(run(backend, ops.BatchToSpace((2, 3), pads), batch), image)


def test_space_to_batch_pads_with_the_zero_point():
    type_ = TensorType(np.int8, (1, 1, 1), Quantization.per_tensor(0.5, -3))
    graph = trace(lambda b, x: b.add(ops.SpaceToBatch((2,), ((0, 1),)), x), [type_])
    assert nnc.compile(graph, backend="reference")(np.int8([[[9]]])).ravel().tolist() == [9, -3]


def test_values_that_follow_from_shapes_are_constants():
    def build(b, x):
        return [
            b.add(ops.RankOf(), x),
            b.add(ops.SizeOf(), x),
            b.add(ops.Range(), *np.int32([7, 0, -3])),
            b.add(ops.Range(), *np.float32([1, 2, 0.25])),
            b.add(ops.BroadcastShapes(), b.add(ops.ShapeOf(), x), np.int32([5, 1, 1])),
        ]

    values = [x.constant.tolist() for x in trace(build, [TensorType(np.int8, (1, 3))]).outputs]
    assert values == [2, 3, [7, 4, 1], [1, 1.25, 1.5, 1.75], [5, 1, 3]]


@pytest.mark.parametrize(
    ("op", "want"),
    [
        (ops.SpaceToDepth(2), (None, 2, 3, 12)),
        (ops.Mean((1, 2)), (None, 3)),
        (ops.Resize("bilinear", (8, 8)), (None, 8, 8, 3)),
        (ops.AveragePool((2, 2), padding="same"), (None, 4, 6, 3)),
        (ops.ArgMax(-1), (None, 4, 6)),
        (ops.Tile((1, 2, 2, 1)), (None,) * 4),
    ],
)
def test_an_open_batch_leaves_the_rest_known(op, want):
    graph = trace(lambda b, x: b.add(op, x), [TensorType(np.float32, (None, 4, 6, 3))])
    assert graph.outputs[0].shape == want


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (ops.Squeeze((0,)), "size is not 1"),
        (ops.Split(2, 3), "2 equal parts"),
        (ops.Split(2, 3, (5, -1)), "cannot split"),
        (ops.Unstack(3, 0), "does not have 3"),
        (ops.Tile((2,)), "one multiple for each axis"),
        (ops.MirrorPad(((2, 0), *PADS[1:])), "too short"),
        (ops.SpaceToDepth(0), "does not divide"),
        (ops.BatchToSpace((1, 2), ((1, 1), (0, 0))), "cannot crop"),
        (ops.TopK(4), "4 largest"),
        (ops.Resize("nearest", (0, 1)), "cannot resize"),
        (ops.Einsum("ab->a"), "does not fit"),
    ],
)
def test_attributes_that_do_not_fit_are_refused(op, message):
    with pytest.raises(nnc.Error, match=message):
        run("reference", op, X)
