"""Rounding a float64 product with integers alone, for machines that have no float64."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nncompiler.ir import Array
from nncompiler.ir.types import I32, I64, U32
from nncompiler.ops.integer import round_half_away

from .vector import Vec

MOST_CHECKS = 1 << 22


@dataclass(frozen=True)
class ExactScale:
    """`round_half_away(x * scale)` as `(min(x, limit) * multiplier + half) >> shift`, for x >= 0.

    Both are staircases in x. They are the same if they agree on either side of every step, and a
    result that is clamped to a few bits has few steps.
    """

    limit: Array
    multiplier: Array
    shift: int

    @classmethod
    def find(cls, scale: Array, largest: int) -> ExactScale | None:
        """Exact up to results of `largest`, and no smaller beyond; None if there is no such."""
        if largest * scale.size > MOST_CHECKS or not 0 < scale.min() <= scale.max() <= largest:
            return None
        shift, scales = 61 - largest.bit_length(), scale.reshape(-1, 1, 1)
        limit = np.minimum(np.ceil(largest / scales), 2**31)
        steps = (np.arange(largest) + 0.5).reshape(-1, 1) / scales
        x = np.clip(np.floor(steps) + np.arange(-1, 3), 0, limit).astype(I64)
        wanted = round_half_away(x * scales)
        multiplier = np.zeros(scales.shape, I64)
        for rounding in (np.floor, np.ceil):
            candidate = rounding(np.ldexp(scales, shift)).astype(I64)
            agrees = (x * candidate + (1 << (shift - 1))) >> shift == wanted
            multiplier = np.where(agrees.all((1, 2), keepdims=True), candidate, multiplier)
        if not multiplier.all():
            return None
        return cls(limit.astype(U32).reshape(scale.shape), multiplier.reshape(scale.shape), shift)

    def apply(self, x: Vec, load: Callable[[Array], Vec]) -> Vec:
        magnitude = abs(x).bitcast(U32).at_most(load(self.limit)).to(I64)
        product = magnitude * load(self.multiplier) + (1 << (self.shift - 1))
        rounded = (product >> self.shift).to(I32)
        return (x < 0).select(-rounded, rounded)
