"""NEON, with or without the dot product extension."""

from collections.abc import Set

from nncompiler.ir.types import I8, I32

from ..vector import Vec
from .base import Dot, InstructionSet


def _sdot(accumulators: Vec, inputs: Vec, weights: Vec) -> Vec:
    return accumulators.call("llvm.aarch64.neon.sdot.v4i32.v16i8", I32, 4, inputs, weights)


def describe(features: Set[str]) -> InstructionSet:
    dots = (Dot(I8, I8, 4, _sdot),) if "dotprod" in features else ()
    return InstructionSet(lanes=4, registers=32, dots=dots, rounds=True, converts_float16=True)
