import itertools

import numpy as np
import pytest

from nncompiler import ops
from support.machines import machines, run_on


@pytest.mark.parametrize("machine", machines())
@pytest.mark.parametrize("dtype", ["float32", "int8", "int64", "bool"])
def test_every_transposition_of_ragged_tiles(dtype, machine):
    x = np.random.default_rng(0).integers(-100, 100, (3, 19, 16, 9)).astype(dtype)
    x = x ^ (np.arange(x.size).reshape(x.shape) % 3 == 0) if dtype == "bool" else x
    perms = [perm for perm in itertools.permutations(range(4)) if perm[0] == 0]
    results = run_on(machine, lambda b, x: [b.add(ops.Transpose(perm), x) for perm in perms], x)
    for got, perm in zip(results, perms, strict=True):
        np.testing.assert_array_equal(got, x.transpose(perm))
