"""Any machine that LLVM knows: scalar code that counts on no particular instruction."""

from collections.abc import Set

from .base import InstructionSet


def describe(features: Set[str]) -> InstructionSet:
    return InstructionSet(lanes=1, registers=16, hard_floats=())
