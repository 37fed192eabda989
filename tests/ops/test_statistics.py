import numpy as np
import pytest

from nncompiler import ops
from support.single_op import Fixed, assert_close, every_backend, floats, run

pytestmark = every_backend

X = floats(2, 3, 5)
TIES = np.int8([[3, 7, 7, -128, -128], [0, 0, 0, 0, 0]])


@pytest.mark.parametrize(("axes", "keep"), [((0, -1), False), ((1,), True), ((), False)])
def test_mean(backend, axes, keep):
    assert_close(run(backend, ops.Mean(axes, keep), X), X.mean(axes, keepdims=keep))


def test_integer_mean_truncates_and_does_not_overflow(backend):
    x = np.int8([[127, 126], [-128, -127]])
    assert_close(run(backend, ops.Mean((1,)), x), [126, -127], np.int8)


def test_the_first_extreme_wins(backend):
    assert_close(run(backend, ops.ArgMax(-1), TIES), [1, 0], np.int32)
    assert_close(run(backend, ops.ArgMin(0, np.dtype("i8")), TIES), TIES.argmin(0), np.int64)
    assert_close(run(backend, ops.ArgMax(0), np.float32([1, np.nan, 2])), 1, np.int32)


def test_top_k_keeps_ties_in_order(backend):
    values, positions = run(backend, ops.TopK(3), TIES)
    assert_close(values, [[7, 7, 3], [0, 0, 0]], np.int8)
    assert_close(positions, [[1, 2, 0], [0, 1, 2]], np.int32)


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
def test_cumsum(backend, exclusive, reverse):
    sums = X[:, ::-1].cumsum(1)[:, ::-1] if reverse else X.cumsum(1)
    assert_close(run(backend, ops.CumSum(-2, exclusive, reverse), X), sums - X * exclusive)


def test_l2_normalize(backend):
    x = np.float32([[3, 4], [0, 0]])
    assert_close(run(backend, ops.L2Normalize(), x), [[0.6, 0.8], [0, 0]])


@pytest.mark.parametrize("radius", [0, 1, 9])
def test_local_response_norm(backend, radius):
    near = abs(np.arange(5) - np.arange(5)[:, None]) <= radius
    got = run(backend, ops.LocalResponseNorm(radius, 2, 0.5, 0.75), X)
    assert_close(got, X / (2 + 0.5 * X**2 @ near) ** 0.75)


def test_batch_norm_along_an_inner_axis(backend):
    scale, offset, mean, variance = statistics = abs(floats(4, 3, 1))
    got = run(backend, ops.BatchNorm(0.01, axis=1), X, *(Fixed(s[:, 0]) for s in statistics))
    assert_close(got, (X - mean) / np.sqrt(variance + 0.01) * scale + offset)
