"""Smooth functions of one operand, which are tables or fixed-point approximations."""

import math
from typing import Any

import numpy as np

from nncompiler import ops
from nncompiler.ir import Array, Value
from nncompiler.ir.types import F64, I16, I32, dtype_range
from nncompiler.ops.shorthand import apply, cast, select

from . import fixed_point
from .conversion import dequantize, through_float
from .rules import Site, Stored, legalizes
from .tables import look_up, nearest

_erfc = np.vectorize(math.erfc, otypes=[F64])


@legalizes(ops.Exp)
def exp(site: Site[ops.Exp], x: Stored) -> Value:
    return look_up(site, x, lambda real: nearest(np.exp, real))


@legalizes(ops.Log)
def log(site: Site[ops.Log], x: Stored) -> Value:
    lowest = (dtype_range(site.dtype)[0] - site.zero_point) * site.scale32
    return look_up(site, x, lambda real: np.where(real > 0, nearest(np.log, real), lowest))


@legalizes(ops.Elu)
def elu(site: Site[ops.Elu], x: Stored) -> Value:
    alpha = site.op.alpha
    return look_up(site, x, lambda real: np.where(real < 0, alpha * nearest(np.expm1, real), real))


@legalizes(ops.Gelu)
def gelu(site: Site[ops.Gelu], x: Stored) -> Value:
    def exact(real: Array) -> Any:
        return 0.5 * real * nearest(_erfc, real * -math.sqrt(0.5))

    def approximate(real: Array) -> Any:
        inner = math.sqrt(2 / math.pi) * (real + 0.044715 * real * real * real)
        return 0.5 * real * (1 + nearest(np.tanh, inner))

    return look_up(site, x, approximate if site.op.approximate else exact)


@legalizes(ops.Rsqrt)
def rsqrt(site: Site[ops.Rsqrt], x: Stored) -> Value:
    """Zero, and the negative numbers that the runtimes refuse, give the largest result."""
    highest = dtype_range(site.dtype)[1]
    if x.dtype == I16 and not site.micro:
        limit = highest * site.scale32
        return look_up(site, x, lambda real: np.where(real > 0, 1 / np.sqrt(real), limit))

    def in_fixed_point(x: Stored) -> Value:
        multiplier, exponent = fixed_point.inverse_sqrt(x.centered())
        root = fixed_point.scale_by(multiplier * 0 + 1, multiplier, exponent + 20)
        scale = 1 / (math.sqrt(x.scale) * site.scale)
        return select(x.centered() > 0, site.requantize(root, math.ldexp(scale, -20)), highest)

    return x.tabulate(in_fixed_point)


@legalizes(ops.Sqrt)
def sqrt(site: Site[ops.Sqrt], x: Stored) -> Value:
    """Truncates. The negative numbers that LiteRT refuses give zero."""

    def truncated(x: Stored) -> Value:
        steps = apply(ops.Clamp(high=1 << 30), apply(site.op, dequantize(x)) / site.scale32)
        return site.clamp(cast(steps, I32) + site.zero_point)

    return x.tabulate(truncated)


@legalizes(ops.Neg)
def negate(site: Site[ops.Neg], x: Stored) -> Value:
    """LiteRT negates the stored number, whatever it stands for."""
    return site.clamp(-x.value)


@legalizes(ops.Sin, ops.Cos, ops.Square, ops.Swish, ops.Softplus, ops.Selu)
def in_float(site: Site[Any], x: Stored) -> Value:
    return x.tabulate(lambda x: through_float(site, x)[0])
