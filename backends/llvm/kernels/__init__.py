"""The kernel generators, and which one a node gets."""

from nncompiler import ops
from nncompiler.errors import Error
from nncompiler.ir.types import F16

from ..region import Region
from ..target import Target
from .base import Kernel
from .contraction import ConvKernel, MatMulKernel
from .pointwise import PointwiseKernel
from .reduction import ReduceKernel
from .window import DepthwiseKernel, PoolKernel
from .winograd import WinogradKernel

_CANDIDATES: dict[type, tuple[type[Kernel], ...]] = {
    ops.Conv: (DepthwiseKernel, WinogradKernel, ConvKernel),
    ops.MatMul: (MatMulKernel,),
    ops.Pool: (PoolKernel,),
    ops.Reduce: (ReduceKernel,),
}


def choose_kernel(region: Region, target: Target) -> Kernel:
    if region.anchor is None:
        return PointwiseKernel(region, target)
    if region.anchor.output.dtype == F16:
        raise Error("float16 is for storage only; cast to float32 first")
    candidates = _CANDIDATES[type(region.anchor.op)]
    return next(kind for kind in candidates if kind.suits(region.anchor, target))(region, target)
