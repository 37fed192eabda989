"""What every generator of a fused kernel provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from nncompiler.ir import Node, Value

from ..expression import Expression, Point
from ..index import Index
from ..region import Region
from ..target import Target
from ..vector import Vec
from ..views import Demand, View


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

    def finish(self, expression: Expression, out: View, index: Sequence[Index], total: Vec) -> None:
        """Apply the epilogue to the anchor's result for some channels, and store them."""
        known: dict[Value, tuple[Vec, int]] = {self.anchor.output: (total, 0)}
        expression.store(self.region.result, Point(index, total.lanes, known=known), out)
