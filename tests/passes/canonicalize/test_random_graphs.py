"""Patterns meet in more orders than examples can list."""

import numpy as np
import pytest

from nncompiler import Pipeline, ops
from nncompiler.ir import TensorType, trace
from nncompiler.ir.interpreter import Interpreter
from nncompiler.ops.shorthand import take_ranges
from support.corpus import assert_matches


def random_step(b, x, earlier, rng):
    def weights(*shape):
        return rng.integers(-2, 3, shape).astype(x.dtype)

    def pick(items):
        return items[rng.integers(len(items))]

    def reshape():
        sizes = [*rng.permutation(x.dims).tolist(), 1, 1]
        return b.add(ops.Reshape((-1, *sizes[1 : rng.integers(1, 5)])), x)

    def operand():
        return weights(*(pick([1, size]) for size in x.dims[rng.integers(x.rank + 1) :]))

    def conv():
        if x.rank != 4:
            return b.add(ops.Reshape((*[1] * (4 - x.rank), *x.dims)), x)
        return b.add(ops.Conv(padding="same"), x, weights(2, 1, pick([1, x.dims[3]]), x.dims[3]))

    axis, like = int(rng.integers(x.rank)), pick([v for v in earlier if v.dims == x.dims])
    steps = [
        reshape,
        conv,
        *[lambda: b.add(ops.Transpose(tuple(rng.permutation(x.rank).tolist())), x)] * 2,
        *[lambda: b.add(pick([ops.Add, ops.Sub, ops.Mul, ops.Maximum])(), x, operand())] * 2,
        lambda: operand() - x,
        lambda: like - x,
        lambda: b.add(ops.Clamp(int(rng.integers(-90, 1)), int(rng.integers(-2, 90))), x),
        lambda: b.add(ops.Concat(axis), x, like),
        lambda: b.add(ops.Pad(tuple((0, pick([0, 0, 1])) for _ in x.dims), pick([0, 1])), x),
        lambda: b.add(ops.Reduce("sum", (axis,), x.rank == 1 or pick([False, True])), x),
        lambda: b.add(ops.MatMul(), x, weights(x.dims[-1], 2)) if x.rank > 1 else x,
        lambda: take_ranges(x, [range(size)[:: pick([1, 1, -1, 2])] for size in x.dims]),
    ]
    return pick(steps)()


@pytest.mark.parametrize("seed", range(40))
def test_results_do_not_change(seed):
    rng = np.random.default_rng(seed)

    def build(b, *values):
        for _ in range(20):
            values += (random_step(b, values[-1], values, rng),)
        return values[-1], values[rng.integers(len(values))]

    x = rng.integers(-9, 9, (1, 2, 3, 4)).astype(np.int32 if seed % 2 else np.float64)
    graph = trace(build, [TensorType(x.dtype, x.shape)])
    expected = Interpreter(graph)(x)
    Pipeline.parse("canonicalize,cse").run(graph)
    for got, want in zip(Interpreter(graph)(x), expected, strict=True):
        assert_matches(got, want, tolerance=0)
