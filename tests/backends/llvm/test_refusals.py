"""What the JIT cannot compute is an error that says so, at compile time or at run time."""

import numpy as np
import pytest

from nncompiler import Error, ops
from nncompiler.ir.types import F16, F32, I8
from support.machines import compile_function, run_on

IMAGE = np.ones((1, 4, 4, 3), F32)


@pytest.mark.parametrize(
    ("op", "constants"),
    [
        (ops.Reduce("max", (1,)), ()),
        (ops.Pool("max", (2, 2)), ()),
        (ops.Scan("sum", 1), ()),
        (ops.ArgSort(), ()),
        (ops.Scatter("add"), (np.array([0]), IMAGE.astype(F16))),
    ],
)
def test_combining_float16(op, constants):
    with pytest.raises(Error, match=r"float16.* is for storage"):
        run_on("host", lambda b, x: b.add(op, x, *constants), IMAGE.astype(F16))


def test_padding_integers_with_a_fraction():
    with pytest.raises(Error, match="cannot pad"):
        run_on("host", lambda b, x: b.add(ops.Pad(((1, 1),), -1.5), x), np.ones(3, I8))


@pytest.mark.parametrize("kind", [ops.Conv, ops.MatMul])
def test_a_zero_point_for_floats(kind):
    with pytest.raises(Error, match="zero point"):
        run_on("host", lambda b, x: b.add(kind(3), x, np.ones((1, 1, 3, 2), F32)), IMAGE)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "u4", "i8", "u8"])
@pytest.mark.parametrize("op", [ops.Gather(), ops.Scatter()], ids=lambda op: op.op_name)
def test_an_index_out_of_range_touches_no_memory(op, dtype):
    x, good = np.arange(4, dtype=F32), np.array([3, 0], dtype)
    updates = [np.array([0, 3], F32)] if isinstance(op, ops.Scatter) else []
    model = compile_function("host", lambda b, *given: b.add(op, *given, *updates), x, good)
    for bad in (4, -1, np.iinfo(dtype).max // 2 + 1, np.iinfo(dtype).min or 5):
        with pytest.raises(Error, match="out of range for a dimension of size 4"):
            model.run([x, np.full(2, bad).astype(dtype)])
    assert model.run([x, good])[0].tolist() == ([3, 1, 2, 0] if updates else [3, 0])


def test_a_constant_index_out_of_range():
    with pytest.raises(Error, match="out of range"):
        run_on("host", lambda b, x: b.add(ops.Gather(1), x, np.array([0, 4, 1])), IMAGE)


def test_a_clamp_to_nan():
    with pytest.raises(Error, match="a bound is NaN"):
        run_on("host", lambda b, x: b.add(ops.Clamp(np.nan), x), IMAGE.astype(np.float32))
