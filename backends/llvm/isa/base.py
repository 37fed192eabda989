"""What an instruction set offers beyond LLVM's portable vectors."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from nncompiler.ir.types import F32, F64, I32, DType

from ..vector import Vec


@dataclass(frozen=True)
class Dot:
    """An instruction that adds to each accumulator lane the products of `group` neighbours."""

    input: DType
    weight: DType
    group: int
    accumulate: Callable[[Vec, Vec, Vec], Vec]
    """Takes the accumulators, the inputs and the weights."""
    instructions: int = 1
    saturates: bool = False
    """Whether it is exact only for some weights."""

    def emulated(self) -> "Dot":
        """The same schedule and packing, on any machine."""
        return replace(self, accumulate=portable_dot)


def portable_dot(accumulators: Vec, inputs: Vec, weights: Vec) -> Vec:
    """The definition of every integer dot product."""
    group, products = inputs.lanes // accumulators.lanes, inputs.to(I32) * weights.to(I32)
    for first in range(group):
        accumulators += products.shuffle(range(first, products.lanes, group))
    return accumulators


def multiply_add(accumulators: Vec, inputs: Vec, weights: Vec) -> Vec:
    dtype = accumulators.dtype
    return inputs.to(dtype).multiply_add(weights.to(dtype), accumulators)


@dataclass(frozen=True)
class InstructionSet:
    lanes: int
    """32-bit lanes in a register; 1 for a machine without vectors."""
    registers: int
    dots: tuple[Dot, ...] = ()
    """The integer dot products, fastest first."""
    pair_dot: Dot | None = None
    """A dot product of int16 pairs, if there is an interleave as cheap as x86's to feed it."""
    multiply_byte_pairs: Callable[[Vec, Vec], Vec] | None = None
    """Unsigned by signed bytes, summed in pairs to int16, where no dot product does better."""
    hard_floats: tuple[DType, ...] = (F32, F64)
    """The types whose arithmetic and square root are instructions rather than library calls."""
    rounds: bool = False
    """Whether floor, ceiling and rounding are instructions rather than library calls."""
    multiplies_even_lanes: bool = False
    """Whether a 32 x 32 -> 64 bit product reads every second lane in place."""
    unrolls: bool = False
    """Whether LLVM fits several steps of a register tile in the registers that one takes."""
    converts_float16: bool = False
    lookup: Callable[[Vec, Callable[..., Vec]], Vec | None] | None = None
    """Looks bytes up in a table with shuffles, or declines."""
    pause: str | None = None
    """The intrinsic for the body of a spin loop."""
