"""RISC-V, without the vector extension."""

from collections.abc import Set

from nncompiler.ir.types import F32, F64

from .base import InstructionSet


def describe(features: Set[str]) -> InstructionSet:
    return InstructionSet(lanes=1, registers=16, hard_floats=(F32, F64) if "d" in features else ())
