"""SSE2 to AVX-512."""

from collections.abc import Callable, Set

import numpy as np

from nncompiler.ir.types import I8, I16, I32, U8, Array

from ..vector import Vec
from .base import Dot, InstructionSet

_PMADDWD = {
    4: "llvm.x86.sse2.pmadd.wd",
    8: "llvm.x86.avx2.pmadd.wd",
    16: "llvm.x86.avx512.pmaddw.d.512",
}


def _pmaddwd(accumulators: Vec, inputs: Vec, weights: Vec) -> Vec:
    return accumulators + inputs.call(
        _PMADDWD[accumulators.lanes], I32, accumulators.lanes, weights
    )


def _vnni(instruction: str) -> Callable[[Vec, Vec, Vec], Vec]:
    def accumulate(accumulators: Vec, inputs: Vec, weights: Vec) -> Vec:
        name = f"llvm.x86.avx512.{instruction}.{32 * accumulators.lanes}"
        return accumulators.call(name, I32, accumulators.lanes, inputs, weights)

    return accumulate


def _differenced(table: Array) -> Array:
    """Eight rows for `_lookup`: 16 entries from each half, each XORed with the row before."""
    rows = table.view(I8).reshape(2, 8, 16).transpose(1, 0, 2).reshape(8, 32)
    return np.concatenate([rows[:1], rows[1:] ^ rows[:-1]])


def _lookup(positions: Vec, load_table: Callable[..., Vec]) -> Vec | None:
    """A shuffle gives 0 for a negative index, so counting down telescopes to the right row."""
    if positions.lanes not in (8, 16):
        return None
    low = positions.bitcast(I8).shuffle(lane % positions.lanes for lane in range(16))
    remaining = Vec.join([low, low ^ -128])
    found = remaining.like(0)
    for row in range(8):
        entries = load_table(_differenced, 32 * row, 32)
        found ^= entries.call("llvm.x86.avx2.pshuf.b", I8, 32, remaining)
        remaining = remaining.intrinsic("ssub.sat", 16)
    return (found.part(0, 16) ^ found.part(16, 16)).part(0, positions.lanes)


def describe(features: Set[str]) -> InstructionSet:
    wide = {"avx512f", "avx512bw", "avx512dq", "avx512vl"} <= features
    # vpmaddubsw would be quicker than widening to int16, but it saturates.
    pairs = Dot(I16, I16, 2, _pmaddwd, instructions=2)
    dots: tuple[Dot, ...] = (pairs,)
    if "avx512vnni" in features if wide else "avxvnni" in features:
        pairs = Dot(I16, I16, 2, _vnni("vpdpwssd"))
        dots = (Dot(U8, I8, 4, _vnni("vpdpbusd")), pairs)
    return InstructionSet(
        lanes=16 if wide else 8 if "avx2" in features else 4,
        registers=32 if wide else 16,
        dots=dots,
        pair_dot=pairs,
        rounds="sse4.1" in features,
        multiplies_even_lanes=True,
        converts_float16="f16c" in features,
        lookup=_lookup if "avx2" in features else None,
        pause="llvm.x86.sse2.pause",
    )
