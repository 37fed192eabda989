"""Exact requantization, each rounding rule as one multiply, one add and one shift."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from nncompiler import ops
from nncompiler.ir import Array, DType, Node
from nncompiler.ir.types import F64, I16, I32, I64, U64, dtype_range
from nncompiler.ops.integer import single_rounding_terms, split_scale

from . import functions
from .soft_scale import SoftScale
from .vector import Vec

if TYPE_CHECKING:
    from .expression import Expression, Point


@dataclass(frozen=True)
class Terms:
    """The result is `((x << left) * multiplier + addend) >> shift`, in 64 bits.

    Double rounding is that too: its two rounding constants add up, and its ties away from zero
    only take a smaller addend for negative products.
    """

    left: Array
    multiplier: Array
    addend: Array
    negative_addend: Array | None
    shift: Array
    high_shift: Array | None
    """What is left to shift after taking the product's high half, if every shift is that long."""

    @classmethod
    def of(cls, op: ops.Requantize, scale: Array) -> Terms:
        if op.rounding == "double":
            multiplier, exponent = split_scale(scale)
            exponent = np.where(multiplier == 0, -1, exponent)
            left, right = np.clip(exponent, 0, 31), np.maximum(-exponent, 0)
            addend, shift = (1 << 30) + (((1 << right) >> 1) << 31), 31 + right
            # Negative results that are clamped away need not be right.
            signed = op.bounds[0] < op.zero_point and right.any()
            negative = np.asarray(addend - (right > 0) * (1 << 31)) if signed else None
        else:
            multiplier, shift = single_rounding_terms(scale, op.rounding)
            left, addend, negative = np.zeros((), I32), 1 << (shift - 1), None
        high = np.asarray(shift - 32, I32) if shift.min() >= 32 else None
        left, multiplier = np.asarray(left, I32), np.asarray(multiplier, I32)
        return cls(left, multiplier, np.asarray(addend), negative, np.asarray(shift), high)


def scale(expression: Expression, node: Node[ops.Requantize], point: Point) -> Vec:
    """The rounded product, as int32 or int64."""
    op, x, factor = node.op, expression.at(node.inputs[0], point), node.inputs[1].require_constant()
    x = x if x.dtype == I64 else x.to(I32)
    if op.rounding == "float":
        without_doubles = F64 not in expression.k.target.isa.hard_floats and x.dtype == I32
        if without_doubles and (soft := expression.derived(node, lambda: SoftScale.of(factor))):
            return soft.apply(x, lambda array: expression.constant(array, point))
        low, high = (bound - op.zero_point for bound in op.bounds)
        product = (x.to(F64) * expression.constant(factor, point)).clamp(low, high)
        # The largest number below a half: a half itself would round 0.4999... up.
        nudged = product + functions.copy_sign(product.like(np.nextafter(0.5, 0)), product)
        return nudged.to(I32 if max(-low, high) < 1 << 31 else I64)
    if op.rounding == "single" and x.dtype == I32 and (factor == 1).all():
        return x
    scaled = _scale(expression, expression.derived(node, lambda: Terms.of(op, factor)), x, point)
    return scaled.to(I32) if op.rounding == "double" else scaled


def clamp_and_narrow(op: ops.Requantize, scaled: Vec, plus: int, dtype: DType) -> Vec:
    """The op's result plus `plus`, as `dtype`, in the order that makes saturating packs."""
    low, high, by = (number + plus for number in (*op.bounds, op.zero_point))
    limits = (low, high, by, low - by, high - by)
    if scaled.dtype == I32 and scaled.lanes > 1 and dtype.itemsize <= 2 and _hold(I16, limits):
        scaled = scaled.clamp(*dtype_range(I16)).to(I16)
        return _clamp(scaled.intrinsic("sadd.sat", by) if by else scaled, low, high).to(dtype)
    scaled = _clamp(scaled if _hold(scaled.dtype, limits) else scaled.to(I64), low - by, high - by)
    return (scaled + by if by else scaled).to(dtype)


def _hold(dtype: DType, numbers: Sequence[int]) -> bool:
    lowest, highest = dtype_range(dtype)
    return bool(lowest <= min(numbers) and max(numbers) <= highest)


def _clamp(x: Vec, low: int, high: int) -> Vec:
    lowest, highest = dtype_range(x.dtype)
    x = x.at_least(low) if low > lowest else x
    return x.at_most(high) if high < highest else x


def _scale(expression: Expression, terms: Terms, x: Vec, point: Point) -> Vec:
    if terms.left.any():
        x <<= expression.constant(terms.left, point)
    only_doubles = terms.shift.size == 1 and terms.shift.item() == 31
    in_place = expression.k.target.isa.multiplies_even_lanes and point.lanes % 4 == 0
    if x.dtype == I32 and in_place and (terms.high_shift is not None or only_doubles):
        even, odd = (_alternate_products(expression, terms, x, point, parity) for parity in (0, 1))
        even = (even.bitcast(U64) >> (31 if only_doubles else 32)).bitcast(I32)
        odd = (odd << 1 if only_doubles else odd).bitcast(I32)
        high = even.shuffle((lane + lane % 2 * x.lanes for lane in range(x.lanes)), odd)
    else:
        product = x.to(I64) * expression.constant(terms.multiplier, point).to(I64)
        wide = _rounded(expression, terms, product, point)
        if x.dtype == I64 or terms.high_shift is None:
            return wide >> expression.constant(terms.shift, point)
        high = (wide.bitcast(U64) >> 32).to(I32)
    if terms.high_shift is None:
        return high
    return high >> expression.constant(terms.high_shift, point)


def _alternate_products(
    expression: Expression, terms: Terms, x: Vec, point: Point, parity: int
) -> Vec:
    """The rounded products of every second lane, each factor in the low half of a wide lane."""
    order = range(parity, point.lanes, 2)
    multipliers = expression.constant(
        terms.multiplier, point, [at for at in order for _ in range(2)]
    )
    chosen = x.shuffle(lane | 1 for lane in range(x.lanes)) if parity else x
    a, b = ((factor.bitcast(I64) << 32) >> 32 for factor in (chosen, multipliers))
    return _rounded(expression, terms, a * b, point, order)


def _rounded(
    expression: Expression, terms: Terms, product: Vec, point: Point, order: range | None = None
) -> Vec:
    addend = expression.constant(terms.addend, point, order)
    if terms.negative_addend is None:
        return product + addend
    negative_addend = expression.constant(terms.negative_addend, point, order)
    return product + (product < 0).select(negative_addend, addend)
