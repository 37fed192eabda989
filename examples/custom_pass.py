"""A pass that turns division by a constant into multiplication, which is cheaper.

nnc opt MODEL --plugin examples/custom_pass.py -p example
nnc verify MODEL --plugin examples/custom_pass.py -p example,default
"""

import numpy as np

import nncompiler as nnc
from nncompiler import ops


@nnc.pattern(ops.Div)
def multiply_by_reciprocal(node, rewriter):
    """x / c becomes x * (1 / c), for a constant float c."""
    x, divisor = node.inputs
    if divisor.constant is None or divisor.dtype.kind != "f":
        return rewriter.decline("the divisor is not a float constant")
    smallest, magnitude = np.finfo(divisor.dtype).tiny, np.abs(divisor.constant)
    if not np.all((magnitude >= smallest) & (magnitude <= 1 / smallest)):
        return rewriter.decline("the reciprocal would overflow or lose precision")
    return x * rewriter.constant(1 / divisor.constant, divisor.dtype)


nnc.pattern_pass("example", [multiply_by_reciprocal])
