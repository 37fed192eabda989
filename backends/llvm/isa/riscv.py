"""RISC-V, with or without the vector extension, of which 128 bits are used."""

from collections.abc import Set

from nncompiler.ir.types import F32, F64

from .base import InstructionSet


def describe(features: Set[str]) -> InstructionSet:
    if "v" in features:
        return InstructionSet(lanes=4, registers=24)
    return InstructionSet(lanes=1, registers=16, hard_floats=(F32, F64) if "d" in features else ())
