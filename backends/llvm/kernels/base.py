"""What every generator of a fused kernel provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from nncompiler.errors import Error
from nncompiler.ir import Node
from nncompiler.ir.types import F16, DType

from ..expression import Expression, Point
from ..index import Index
from ..region import Region
from ..requantize import ShuffledRequantize
from ..target import Target
from ..vector import Vec
from ..views import Demand, View


def refuse_float16(dtype: DType) -> None:
    if dtype == F16:
        raise Error("float16 is for storage only; cast to float32 first")


class Kernel(ABC):
    kind: str
    macs = 0

    def __init__(self, region: Region, target: Target) -> None:
        self.region, self.target = region, target
        self.demands: dict[int, Demand] = {}
        """The layouts that the anchor needs, by operand position."""

    @classmethod
    def suits(cls, anchor: Node[Any], target: Target) -> bool:
        return True

    @property
    def anchor(self) -> Node[Any]:
        assert self.region.anchor
        return self.region.anchor

    @property
    def work(self) -> int:
        """A rough count of float multiply-adds that take as long, to decide on threads."""
        values = [self.region.result, *(self.anchor.inputs[:1] if self.region.anchor else ())]
        return self.macs + 4 * len(self.region.nodes) * max(value.type.size for value in values)

    @abstractmethod
    def emit(self, expression: Expression, operands: Mapping[int, View], out: View) -> None:
        """`operands` meet the demands, with their borders included."""

    @cached_property
    def shuffled_epilogue(self) -> ShuffledRequantize | None:
        epilogue = [node for node in self.region.nodes if node is not self.anchor]
        return ShuffledRequantize.of(epilogue, self.target)

    def finish_shuffled(
        self,
        expression: Expression,
        out: View,
        indices: Sequence[Sequence[Index]],
        totals: Sequence[Vec],
        order: Sequence[int],
    ) -> None:
        """Like `finish`, for two whole registers whose lanes hold these channels."""
        assert self.shuffled_epilogue
        for index, total in zip(indices, totals, strict=True):
            point = Point(index, total.lanes)
            expression.k.store(
                out, index, self.shuffled_epilogue.apply(expression, total, order, point, out)
            )

    def finish(
        self,
        expression: Expression,
        out: View,
        indices: Sequence[Sequence[Index]],
        totals: Sequence[Vec],
        complete: Callable[[Vec, Point], Vec] = lambda total, point: total,
    ) -> None:
        """Apply the epilogue to the anchor's result at some pixels, and store them.

        `complete` adds whatever of the anchor's own work is left.
        """
        lanes, done = totals[0].lanes, 0
        # Requantizing needs more registers than float epilogues do.
        width = self.target.width * (2 if totals[0].is_float else 1)
        most = width // lanes if lanes > 1 and lanes.bit_count() == 1 else 1
        while done < len(totals):
            count = 1 << (min(most, len(totals) - done).bit_length() - 1)
            first, *others = indices[done : done + count]
            point = Point(first, lanes, others=others)
            point.known[self.anchor.output] = (
                complete(Vec.join(totals[done : done + count]), point),
                0,
            )
            expression.store(self.region.result, point, out)
            done += count
