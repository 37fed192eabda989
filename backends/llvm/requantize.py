"""Exact requantization, each rounding rule as one multiply, one add and one shift."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from nncompiler import ops
from nncompiler.ir import Array, Node
from nncompiler.ir.types import F64, I16, I32, I64, U64, dtype_range
from nncompiler.ops.integer import single_rounding_terms, split_scale

from . import functions
from .exact_scale import ExactScale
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
        narrow = [np.asarray(array, I32) for array in (left, multiplier)]
        return cls(*narrow, np.asarray(addend), negative, np.asarray(shift), high)


def requantize(expression: Expression, node: Node[ops.Requantize], point: Point) -> tuple[Vec, int]:
    """The clamped result without its zero point, and the zero point."""
    op, x, scale = node.op, expression.at(node.inputs[0], point), node.inputs[1].require_constant()
    low, high = (bound - op.zero_point for bound in op.bounds)
    if op.rounding == "float":
        if F64 not in expression.k.target.isa.hard_floats and x.dtype != I64:
            exact = expression.derived(node, lambda: ExactScale.find(scale, max(-low, high, 1)))
            if exact:
                rounded = exact.apply(x.to(I32), lambda array: expression.constant(array, point))
                return rounded.clamp(low, high), op.zero_point
        product = (x.to(F64) * expression.constant(scale, point)).clamp(low, high)
        # The largest number below a half: a half itself would round 0.4999... up.
        nudged = product + functions.copy_sign(product.like(np.nextafter(0.5, 0)), product)
        return nudged.to(I32 if max(-low, high) < 1 << 31 else I64), op.zero_point
    terms = expression.derived(node, lambda: Terms.of(op, scale))
    scaled = _scale(expression, terms, x if x.dtype == I64 else x.to(I32), point)
    if scaled.dtype == I64 and op.rounding == "double":
        scaled = scaled.to(I32)
    if scaled.dtype == I32 and point.lanes > 1 and max(-low, high) < 1 << 15:
        scaled = scaled.clamp(*dtype_range(I16)).to(I16)  # One saturating pack.
    lowest, highest = dtype_range(scaled.dtype)
    scaled = scaled.at_least(min(low, highest)) if low > lowest else scaled
    return scaled.at_most(max(high, lowest)) if high < highest else scaled, op.zero_point


def _scale(expression: Expression, terms: Terms, x: Vec, point: Point) -> Vec:
    def product(factor: Vec, multiplier: Vec, order: range | None = None) -> Vec:
        wide = factor * multiplier
        addend = expression.constant(terms.addend, point, order)
        if terms.negative_addend is not None:
            addend = (wide < 0).select(
                expression.constant(terms.negative_addend, point, order), addend
            )
        return wide + addend

    if terms.left.any():
        x <<= expression.constant(terms.left, point)
    whole_doubling = terms.shift.size == 1 and terms.shift.item() == 31
    in_place = expression.k.target.isa.multiplies_even_lanes and point.lanes % 4 == 0
    if x.dtype == I32 and in_place and (terms.high_shift is not None or whole_doubling):
        halves, first_shift = [], 31 if whole_doubling else 32
        for parity in (0, 1):
            order = range(parity, point.lanes, 2)
            doubled = [lane for lane in order for _ in range(2)]
            factors = (
                x.shuffle(doubled) if parity else x,
                expression.constant(terms.multiplier, point, doubled),
            )
            halves.append(product(*((f.bitcast(I64) << 32) >> 32 for f in factors), order))
        even = (halves[0].bitcast(U64) >> first_shift).bitcast(I32)
        odd = (halves[1] << 1 if whole_doubling else halves[1]).bitcast(I32)
        high = even.shuffle((lane + lane % 2 * point.lanes for lane in range(point.lanes)), odd)
    else:
        wide = product(x.to(I64), expression.constant(terms.multiplier, point).to(I64))
        if x.dtype == I64 or terms.high_shift is None:
            return wide >> expression.constant(terms.shift, point)
        high = (wide.bitcast(U64) >> 32).to(I32)
    return (
        high if terms.high_shift is None else high >> expression.constant(terms.high_shift, point)
    )
