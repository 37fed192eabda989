"""Pooling, and reductions along axes."""

import math

import numpy as np

from nncompiler import ops
from nncompiler.ir import Value
from nncompiler.ir.types import I32, normalize_axis
from nncompiler.ops.integer import split_scale
from nncompiler.ops.shorthand import apply, cast, select

from .fixed_point import scale_by
from .rules import Site, Stored, legalizes


def divide_to_nearest(x: Value, divisor: np.ndarray) -> Value:
    """Ties go away from zero."""
    half = divisor // 2
    return (x + select(x > 0, half, -half)) / divisor


@legalizes(ops.Pool)
def max_pool(site: Site[ops.Pool], x: Stored) -> Value | None:
    # The kernels take the result's quantization to be the operand's, whatever the file says.
    return site.clamp(apply(site.op, x.value)) if site.op.kind == "max" else None


@legalizes(ops.AveragePool)
def average_pool(site: Site[ops.AveragePool], x: Stored) -> Value:
    op = site.op
    total = ops.Pool(
        "sum", op.window, strides=op.strides, dilations=op.dilations, padding=op.padding
    )
    counts = total.evaluate(np.ones((1, *x.value.dims[1:3], 1), I32))
    if len(distinct := np.unique(counts)) == 1:
        counts = distinct.reshape(())
    return site.clamp(divide_to_nearest(apply(total, x.value), counts))


@legalizes(ops.Mean)
def mean(site: Site[ops.Mean], x: Stored) -> Value:
    axes = {normalize_axis(axis, x.value.rank) for axis in site.op.axes}
    count = max(math.prod(x.value.dims[axis] for axis in axes), 1)
    total = apply(ops.Reduce("sum", site.op.axes, site.op.keep_dims), cast(x.value, I32))
    # The division goes into the multiplier, which gets back as many bits as it can.
    multiplier, exponent = map(int, split_scale(np.asarray(x.scale / site.scale)))
    extra = min(count.bit_length() - 1, 32, 31 + exponent)
    steps = scale_by(total - x.zero_point * count, (multiplier << extra) // count, exponent - extra)
    return site.clamp(steps + site.zero_point)
