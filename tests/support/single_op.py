"""Runs one op on arrays, on every backend."""

import numpy as np
import pytest

import nncompiler as nnc
from nncompiler.ir import TensorType, trace

every_backend = pytest.mark.parametrize("backend", ["reference", "llvm"])


class Fixed:
    """Marks an operand that is a constant of the graph, and not an input."""

    def __init__(self, value, dtype=None):
        self.array = np.asarray(value, dtype)


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def integers(*shape, dtype=np.int8, seed=0):
    low = -100 if np.dtype(dtype).kind == "i" else 0
    return np.random.default_rng([seed, *shape]).integers(low, 100, shape).astype(dtype)


def run(backend, op, *operands):
    """`op` is an op, or a function of a builder and the operands."""
    arrays = [np.asarray(x) for x in operands if not isinstance(x, Fixed)]

    def build(b, *inputs):
        given = iter(inputs)
        values = [b.constant(x.array) if isinstance(x, Fixed) else next(given) for x in operands]
        return op(b, *values) if callable(op) else b.add_many(op, *values)

    graph = trace(build, [TensorType(array.dtype, array.shape) for array in arrays])
    return nnc.compile(graph, backend=backend, cache=False)(*arrays)


def assert_close(got, want, dtype=np.float32):
    want = np.asarray(want).astype(dtype)
    if want.dtype.kind == "f":
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)
    else:
        np.testing.assert_array_equal(got, want, strict=True)
