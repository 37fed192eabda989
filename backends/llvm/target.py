"""The machine that kernels are generated for."""

from dataclasses import dataclass

from nncompiler.ir.types import I64, DType

from .isa.base import InstructionSet


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    """The name that users know it by. Only `features` decide which instructions are used."""
    llvm_cpu: str
    features: frozenset[str]
    isa: InstructionSet
    tune: str | None = None
    index_dtype: DType = I64
    alignment: int = 64
    level2_bytes: int = 512 * 1024
    """Assumed rather than detected, so that code and results do not depend on it."""

    @property
    def lanes(self) -> int:
        return self.isa.lanes

    @property
    def width(self) -> int:
        """Lanes per step of elementwise code: two registers, so that int16 results fill one."""
        return 2 * self.lanes if self.lanes > 1 else 1

    @property
    def function_attributes(self) -> list[str]:
        tuning = [f'"tune-cpu"="{self.tune}"'] if self.tune else []
        vector_width = f'"min-legal-vector-width"="{32 * self.lanes}"'
        return ["nounwind", "noinline", vector_width, *tuning]
