"""Random uses of TFLite operators: `OPERATORS[name].add(model, x)` applies one to tensor `x`."""

from support.tflite_operators import arithmetic, movement  # noqa: F401
from support.tflite_operators.model import OPERATORS, RandomModel

__all__ = ["OPERATORS", "RandomModel"]
