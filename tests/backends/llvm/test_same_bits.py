"""The number of threads may change how work is divided, but not how a result is rounded."""

import numpy as np

from nncompiler import ops
from nncompiler.ir import TensorType, trace
from support.machines import compile_on


def test_a_large_batch_whose_last_layers_are_small():
    """For one sample these are too small for Winograd; for the whole batch they are not."""
    rng = np.random.default_rng(0)

    def build(b, x):
        x = b.add(ops.Pool("max", (2, 2), strides=(12, 12)), -x * x)
        for _ in range(3):
            weights = rng.standard_normal((3, 3, 32, 32), np.float32)
            x = b.add(ops.Conv(padding="same"), x, weights)
        return x

    x = rng.standard_normal((16, 48, 48, 32), np.float32)
    graph = trace(build, [TensorType(x.dtype, x.shape)])
    one, two = (compile_on("host", graph, threads=threads).run([x])[0] for threads in (1, 2))
    np.testing.assert_array_equal(one, two)
