import math

import numpy as np
import pytest

from nncompiler import ops
from support.single_op import Fixed, assert_close, every_backend, floats, run

pytestmark = every_backend

X = np.float32([[-30, -3, -2.5, -0.5, -0.49999997, 0], [0.49999997, 0.5, 1.5, 2.5, 4, 90]])
erf = np.vectorize(math.erf)


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


UNARY = [
    (ops.HardSwish(), lambda x: x * np.clip(x + 3, 0, 6) / 6),
    (ops.LeakyRelu(1.5), lambda x: np.where(x > 0, x, 1.5 * x)),
    (ops.Elu(0.5), lambda x: np.where(x > 0, x, 0.5 * np.expm1(x))),
    (ops.Selu(), lambda x: 1.05070098 * np.where(x > 0, x, 1.67326324 * np.expm1(x))),
    (ops.Gelu(), lambda x: x * (1 + erf(x / 2**0.5)) / 2),
    (ops.Gelu(True), lambda x: x * (1 + np.tanh(0.79788456 * (x + 0.044715 * x**3))) / 2),
    (ops.Softsign(), lambda x: x / (1 + abs(x))),
    (ops.Swish(), lambda x: x / (1 + np.exp(-x))),
    (ops.Softmax(), lambda x: softmax(x, -1)),
    (ops.Softmax(0, beta=0.5), lambda x: softmax(x / 2, 0)),
    (ops.LogSoftmax(), lambda x: np.log(softmax(x, -1))),
    (ops.Square(), np.square),
    (ops.Sign(), np.sign),
    (ops.RoundAway(), lambda x: np.sign(x) * np.floor(abs(x) + 0.5)),
]


@pytest.mark.parametrize(("op", "definition"), UNARY, ids=[op.op_name for op, _ in UNARY])
def test_unary(backend, op, definition):
    assert_close(run(backend, op, X), definition(X.astype(np.float64)))


def test_softplus_is_accurate_in_both_tails(backend):
    np.testing.assert_allclose(run(backend, ops.Softplus(), X), np.logaddexp(0, X), rtol=1e-5)


def test_binary(backend):
    y = floats(6)
    assert_close(run(backend, ops.Prelu(), X, y), np.where(X > 0, X, X * y))
    assert_close(run(backend, ops.SquaredDifference(), X, y), (X - y) ** 2)
    assert_close(run(backend, ops.Rsqrt(), abs(y)), abs(y) ** -0.5)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.int64])
def test_floor_division_follows_the_divisor(backend, dtype):
    x, y = np.arange(-7, 8, dtype=dtype)[:, None], np.array([-3, -1, 2, 7], dtype)
    assert_close(run(backend, ops.FloorDiv(), x, y), x // y, dtype)
    assert_close(run(backend, ops.FloorMod(), x, y), x % y, dtype)


def test_integer_power_is_exact_and_wraps(backend):
    x, y = np.int32([[-3], [-1], [0], [1], [7]]), np.int32([0, 1, 2, 11, 40])
    assert_close(run(backend, ops.Power(), x, y), x**y, np.int32)
    assert_close(run(backend, ops.Power(), x, np.int32(-3)), [[0], [-1], [0], [1], [0]], np.int32)


@pytest.mark.parametrize(
    ("op", "low", "high", "want"),
    [
        (ops.FakeQuant(2), -0.1, 2.9, [0, 0, 0, 1, 2, 3]),
        (ops.FakeQuant(2), -0.6, 2.4, [-1, -1, 0, 1, 2, 2]),
        (ops.FakeQuant(2, narrow_range=True), -2, 2, [-2, 0, 0, 0, 2, 2]),
        (ops.FakeQuant(), 0, 0, [0] * 6),
    ],
)
def test_fake_quant_moves_its_grid_onto_zero(backend, op, low, high, want):
    x = np.float32([-5, -0.7, 0.2, 0.6, 1.6, 9])
    assert_close(run(backend, op, x, Fixed(low, np.float32), Fixed(high, np.float32)), want)
