"""Softmax and its logarithm."""

import math

import numpy as np

from nncompiler import ops
from nncompiler.ir import Array, Value
from nncompiler.ir.types import I32, U8, dtype_range
from nncompiler.ops.integer import split_scale
from nncompiler.ops.shorthand import apply, cast

from . import fixed_point
from .rules import Site, Stored, evaluate, every_value, legalizes, rescale

DIFFERENCE_BITS = 5
"""Integer bits of an input's difference from its row's maximum."""
SUM_BITS = 12
"""Integer bits of a row's sum of exponentials."""


def _below_maximum(x: Stored, axis: int) -> Value:
    """How far each 8-bit value is below its row's largest. The subtraction may wrap."""
    return cast(apply(ops.Reduce("max", (axis,), keep_dims=True), x.value) - x.value, U8)


def _exponentials(scale: float) -> Array:
    """exp(-scale * d) for each distance d; 0 where that product has too many integer bits."""
    multiplier = min(math.ldexp(scale, 31 - DIFFERENCE_BITS), 2.0**31 - 1)
    exponent = int(split_scale(np.asarray(multiplier))[1])
    radius = math.floor(math.ldexp(2**DIFFERENCE_BITS - 1, 31 - DIFFERENCE_BITS - exponent))
    distances = every_value(U8).astype(I32)
    table = evaluate(
        lambda d: fixed_point.exp_of_negative(rescale(-d, multiplier), DIFFERENCE_BITS), distances
    )
    return np.where(distances <= radius, table, 0)


def _shift_to_nearest(x: Value, count: Value | int) -> Value:
    """`fixed_point.shift_right` for x >= 0 and a positive count, which may pass 31."""
    return ((x >> (count - 1)) + 1) >> 1


def _row_sums(exponentials: Value, axis: int) -> Value:
    terms = _shift_to_nearest(exponentials, SUM_BITS)
    return apply(ops.Reduce("sum", (axis,), keep_dims=True), terms)


@legalizes(ops.Softmax)
def softmax(site: Site[ops.Softmax], x: Stored) -> Value | None:
    if x.dtype.itemsize != 1:
        return None
    table = _exponentials(site.op.beta * x.scale)
    exponentials = apply(ops.Lookup(table), _below_maximum(x, site.op.axis))
    inverse, count = fixed_point.reciprocal(_row_sums(exponentials, site.op.axis))
    shift = (30 + SUM_BITS - 8 * site.dtype.itemsize) - count
    steps = _shift_to_nearest(fixed_point.multiply(exponentials, inverse), shift)
    return site.clamp(steps + dtype_range(site.dtype)[0])
