"""Cheaper spellings of arithmetic with a constant."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nncompiler import Rewriter, ops, pattern
from nncompiler.ir import Node, Op, Value
from nncompiler.ops.shorthand import apply

from .matching import with_constant, with_number


@pattern(ops.Maximum, ops.Minimum)
def bound_to_clamp(node: Node[Op], rewriter: Rewriter) -> Value | None:
    for x, bound in with_number(node):
        is_floor = isinstance(node.op, ops.Maximum)
        return rewriter.add(ops.Clamp(low=bound) if is_floor else ops.Clamp(high=bound), x)
    return None


@pattern(ops.Clamp)
def merge_clamps(node: Node[ops.Clamp], rewriter: Rewriter) -> Value | None:
    """A clamp narrows the bounds of the clamp or requantization before it."""
    (x,) = node.inputs
    if isinstance(inner := x.node.op, ops.Clamp):
        bounds = inner.bounds(x.dtype)
    elif isinstance(inner, ops.Requantize) and x.has_one_user:
        bounds = inner.bounds
    else:
        return None
    floor, ceiling = node.op.bounds(x.dtype)
    low, high = (min(max(bound, floor), ceiling) for bound in bounds)
    return rewriter.add(replace(inner, low=low, high=high), *x.node.inputs)


@pattern(ops.Div)
def divide_by_power_of_two(node: Node[Op], rewriter: Rewriter) -> Value | None:
    """Only these have an exact reciprocal; with others, quantizing would round differently."""
    for x, divisor in with_constant(node):
        if x.dtype.kind == "f":
            fraction, exponent = np.frexp(divisor)
            if ((abs(fraction) == 0.5) & (abs(exponent) < -np.finfo(x.dtype).minexp)).all():
                return x * (1 / divisor)
    return None


def _root(x: Value) -> Value:
    return apply(ops.Sqrt(), x)


_POWERS: dict[float, Callable[[Value], Value]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    -1: lambda x: 1 / x,
    0.5: _root,
    -0.5: lambda x: 1 / _root(x),
    -0.75: lambda x: 1 / ((root := _root(x)) * _root(root)),
}
"""Each is within three roundings of the power. Roots of -0.0 and -inf follow `sqrt`."""


@pattern(ops.Pow)
def expand_small_power(node: Node[Op], rewriter: Rewriter) -> Value | None:
    return next((_POWERS[power](x) for x, power in with_number(node) if power in _POWERS), None)


PATTERNS = (bound_to_clamp, merge_clamps, divide_by_power_of_two, expand_small_power)
