"""Convolutions and matrix products: an exact integer sum of products, then one rescaling."""

from dataclasses import replace
from typing import Any

import numpy as np

from nncompiler import Error, ops
from nncompiler.ir import Array, Builder, Value
from nncompiler.ir.types import F64, I8, I16, I32, I64, U8, dtype_range
from nncompiler.ops.integer import Rounding
from nncompiler.ops.shorthand import cast

from .rules import Site, Stored, along_axis, legalizes


def centered_weights(weights: Stored) -> Value:
    """Without their zero point, in the narrowest type that holds them."""
    value = weights.value
    zero_point = along_axis(weights.encoding.zero_points, weights.encoding.axis, value)
    if value.dtype.kind == "i" and not zero_point.any():
        return value
    if value.constant is None:
        dtype = I16 if value.dtype.itemsize == 1 else I32
        return cast(value, dtype) - zero_point.astype(dtype)
    centered = value.constant.astype(I32) - zero_point
    for dtype in (I8, I16, I32):
        lowest, highest = dtype_range(dtype)
        if lowest <= centered.min(initial=0) and centered.max(initial=0) <= highest:
            break
    return Builder(value.node.graph).constant(centered, dtype)


def accumulate(site: Site[Any], x: Stored, weights: Stored, bias: Stored | None) -> Value:
    """The bias is added as it is stored: its scale is taken to be that of the products."""
    operands = [x.value, centered_weights(weights)]
    if bias:
        operands.append(bias.value)
    elif x.dtype == I16:
        # A bias is what chooses the accumulator's width.
        channels = weights.value.dims[-2 if getattr(site.op, "transpose_b", False) else -1]
        operands.append(site.builder.constant(np.zeros(channels, I64)))
    return site.builder.add(replace(site.op, zero_point=x.zero_point), *operands)


def channel_scales(site: Site[Any], x: Stored, weights: Stored) -> Array:
    """The size of an accumulator's step in the result's, for all channels or for each."""
    scales, axis, rank = weights.encoding.scales, weights.encoding.axis, weights.value.rank
    if len(scales) > 1 and (axis is None or axis % rank != rank - 1):
        raise Error("weights must have one scale, or one for each output channel")
    return np.asarray(x.scale * along_axis(scales, axis, weights.value) / site.scale, F64)


def tensor_scale(site: Site[Any], x: Stored, weights: Stored) -> Array:
    """The same for kernels that know one scale only, and take the product in float32."""
    if len(weights.encoding.scales) > 1:
        return channel_scales(site, x, weights)
    return np.asarray(float(x.scale32 * weights.scale32) / site.scale)


def fixed_point_rounding(accumulator: Value) -> Rounding:
    return "single16" if accumulator.dtype == I64 else "double"


def is_integer_layer(x: Stored, weights: Stored, bias: Stored | None) -> bool:
    return bool(x.quantization and weights.quantization and (not bias or bias.dtype in (I32, I64)))


@legalizes(ops.Conv, ops.ConvTranspose, ops.Conv3D)
def convolution(
    site: Site[Any], x: Stored, weights: Stored, bias: Stored | None = None
) -> Value | None:
    if not is_integer_layer(x, weights, bias):
        return None
    sums = accumulate(site, x, weights, bias)
    scale = (tensor_scale if x.dtype == U8 else channel_scales)(site, x, weights)
    return site.requantize(sums, scale, fixed_point_rounding(sums))


@legalizes(ops.Dense, ops.MatMul)
def dense(site: Site[Any], x: Stored, weights: Stored, bias: Stored | None = None) -> Value | None:
    if not is_integer_layer(x, weights, bias):
        return None
    sums = accumulate(site, x, weights, bias)
    if site.micro:
        return site.requantize(sums, tensor_scale(site, x, weights), fixed_point_rounding(sums))
    return site.requantize(sums, channel_scales(site, x, weights), "float")


@legalizes(ops.BatchMatMul)
def batch_matmul(site: Site[ops.BatchMatMul], a: Stored, b: Stored) -> Value | None:
    if not is_integer_layer(a, b, None) or len(b.encoding.scales) > 1:
        return None
    sums = accumulate(site, a, b, None)
    return site.requantize(sums, tensor_scale(site, a, b), fixed_point_rounding(sums))
