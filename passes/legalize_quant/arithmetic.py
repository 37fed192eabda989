"""Elementwise arithmetic on two quantized operands."""

from nncompiler import ops
from nncompiler.ir import Value
from nncompiler.ir.types import I16

from .rules import Site, Stored, legalizes, rescale


def aligned(x: Stored, left_shift: int, common_scale: float) -> Value:
    """`x` in steps of `common_scale / 2**left_shift`."""
    return rescale(x.centered() * (1 << left_shift), x.scale / common_scale)


@legalizes(ops.Add, ops.Sub)
def add_or_subtract(site: Site[ops.Add | ops.Sub], a: Stored, b: Stored) -> Value:
    left_shift = 15 if a.dtype == I16 else 20
    common_scale = 2 * max(a.scale, b.scale)
    total = site.builder.add(site.op, *(aligned(x, left_shift, common_scale) for x in (a, b)))
    return site.requantize(total, common_scale / (site.scale * (1 << left_shift)))


@legalizes(ops.Mul)
def multiply(site: Site[ops.Mul], a: Stored, b: Stored) -> Value:
    scale = a.scale * b.scale / site.scale if site.micro else a.scale32 * b.scale32 / site.scale32
    return site.requantize(a.centered() * b.centered(), scale)
