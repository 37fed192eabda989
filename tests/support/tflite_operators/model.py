"""A model that draws its own shapes, options and inputs, and the table of operators for it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from support.tflite_builder import ModelBuilder, run_litert

FLOAT, INTEGER, QUANTIZED = ("float32",), ("float32", "int32"), ("float32", "int8", "uint8")
ANY = ("float32", "int32", "int8", "uint8", "int16")
ACTIVATIONS = ["NONE", "RELU", "RELU6", "RELU_N1_TO_1"]


@dataclass(frozen=True)
class Operand:
    index: int
    shape: tuple
    dtype: str

    @property
    def rank(self):
        return len(self.shape)


class RandomModel(ModelBuilder):
    """Keeps an array for each input. Narrow integers all have one scale and zero point."""

    def __init__(self, seed):
        super().__init__()
        self.rng, self.arrays = np.random.default_rng(seed), []

    def pick(self, choices):
        return list(choices)[self.rng.integers(len(choices))]

    def flag(self):
        return self.pick([False, True])

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def shape(self, rank):
        return tuple(self.pick([1, 2, 3, 5, 7] if rank < 4 else [1, 2, 3, 5]) for _ in range(rank))

    def values(self, shape, dtype="float32"):
        if dtype == "float32":
            return np.asarray(self.rng.normal(0, 2, shape), dtype)
        low, high = {"bool": (0, 2), "uint8": (0, 256)}.get(dtype, (-128, 128))
        return np.asarray(self.rng.integers(low, high, shape), dtype)

    def scales(self, dtype):
        zero_point = {"int8": -5, "uint8": 120, "int16": 0}.get(dtype)
        return {} if zero_point is None else {"scale": 0.05, "zero_point": zero_point}

    def feed(self, array):
        self.arrays.append(array)
        dtype = array.dtype.name
        return Operand(self.input(array.shape, dtype, **self.scales(dtype)), array.shape, dtype)

    def fresh(self, shape, dtype="float32"):
        return self.feed(self.values(shape, dtype))

    def indices(self, high, shape):
        return self.feed(np.asarray(self.rng.integers(0, high, shape), np.int32))

    def partner(self, x):
        """A shape that broadcasts with that of `x`."""
        shape = x.shape[self.between(0, x.rank) :]
        return tuple(self.pick([1, size, size]) for size in shape)

    def result(self, dtype):
        return self.tensor(dtype, **self.scales(dtype))

    def apply(self, kind, *inputs, results=None, **options):
        """`results` are dtypes; by default one, that of the first operand."""
        results = results or [next(x.dtype for x in inputs if isinstance(x, Operand))]
        operands = [
            x.index
            if isinstance(x, Operand)
            else np.array(x, np.int32)
            if isinstance(x, int | list | tuple)
            else x
            for x in inputs
        ]
        return self.op(kind, operands, [self.result(dtype) for dtype in results], **options)

    def operand(self, index, folder):
        """A result as the operand of another operator. LiteRT says what its shape is."""
        (array,) = run_litert(self.save(folder, index), self.arrays)
        return Operand(index, array.shape, array.dtype.name)


@dataclass(frozen=True)
class Operator:
    add: Callable
    dtypes: tuple
    ranks: range


OPERATORS = {}


def operator(kinds, dtypes=ANY, ranks=(0, 5)):
    def register(function):
        for kind in kinds.split():
            add = lambda m, x, kind=kind: function(m, kind, x)  # noqa: E731
            OPERATORS[kind] = Operator(add, dtypes, range(ranks[0], ranks[1] + 1))

        return function

    return register
