"""The graph IR: what passes, ops and importers are written against."""

from nncompiler.ir.builder import Builder, trace
from nncompiler.ir.composite import Composite
from nncompiler.ir.graph import Graph, Node, Value
from nncompiler.ir.op import Op
from nncompiler.ir.types import Array, DType, Quantization, TensorType

__all__ = [
    "Array",
    "Builder",
    "Composite",
    "DType",
    "Graph",
    "Node",
    "Op",
    "Quantization",
    "TensorType",
    "Value",
    "trace",
]
