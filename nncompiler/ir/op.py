"""The base of every op: attributes, a type rule and a NumPy evaluation, in one class."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, dataclass_transform

from nncompiler.errors import Error, NotStaticError
from nncompiler.ir.types import Array, Quantization, TensorType

if TYPE_CHECKING:
    from nncompiler.ir.graph import Value

T = TypeVar("T")

OPS: dict[str, type[Op]] = {}
"""Every op class, by its name in the textual IR."""


def as_tuple(results: T | Sequence[T]) -> tuple[T, ...]:
    """Rules return one result bare, and several in a list or tuple."""
    return tuple(results) if isinstance(results, list | tuple) else (results,)  # type: ignore[return-value]


@dataclass_transform(frozen_default=True, eq_default=False)
class Op:
    """A subclass is a frozen dataclass whose fields are the op's attributes.

    It is registered under its class name in snake case, or under `name=` from the class line.
    An attribute is None, a bool, int, float, str, dtype, array, `Quantization`, `TensorType`,
    `Op` or `Graph`, or a tuple of those.

    `infer(*types)` gives the result types, and `evaluate(*arrays)` the results.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    op_name: ClassVar[str]
    accepts_quantized: ClassVar[bool] = False
    """Arithmetic on quantized operands goes through `ops.Quantized`; moving them does not."""

    if TYPE_CHECKING:
        # Each op spells out its own operands, so the base cannot declare a signature.
        infer: ClassVar[Callable[..., Any]]
        evaluate: ClassVar[Callable[..., Any]]

    def __init_subclass__(cls, name: str | None = None, abstract: bool = False) -> None:
        dataclass(frozen=True, eq=False)(cls)
        if not abstract:
            cls.op_name = name or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()
            owner = OPS.get(cls.op_name, cls).__module__
            if owner != cls.__module__ and owner.startswith("nncompiler."):
                raise Error(f"op {cls.op_name!r} is built in; give yours another name")
            OPS[cls.op_name] = cls

    @property
    def attributes(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def result_types(self, operands: Sequence[Value]) -> tuple[TensorType, ...]:
        types = [operand.type for operand in operands]
        if not self.accepts_quantized and any(type_.quantization for type_ in types):
            raise Error("does not take quantized operands")
        try:
            return self._infer_from(operands)
        except NotStaticError:
            return as_tuple(self.open_result(*types))

    def _infer_from(self, operands: Sequence[Value]) -> tuple[TensorType, ...]:
        return as_tuple(self.infer(*(operand.type for operand in operands)))

    def open_result(self, *types: TensorType) -> TensorType | Sequence[TensorType]:
        """The result types while the shapes that the type rule needs are unknown."""
        return types[0].with_shape(None)


class Constant(Op):
    value: Array
    quantization: Quantization | None = None

    def infer(self) -> TensorType:
        return TensorType(self.value.dtype, self.value.shape, self.quantization)

    def evaluate(self) -> Array:
        return self.value


class Input(Op):
    """Produces one of a graph's inputs."""


class Return(Op):
    """Consumes a graph's outputs."""
