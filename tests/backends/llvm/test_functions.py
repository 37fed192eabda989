"""The inline math functions, against NumPy in a wider type."""

import itertools
import math

import numpy as np
import pytest

from nncompiler import ops
from nncompiler.ir.types import F16, F32, F64, dtype_range
from support.machines import SOME_MACHINES, run_on

every_machine = pytest.mark.parametrize("machine", SOME_MACHINES)
both_floats = pytest.mark.parametrize("dtype", [F32, F64], ids=str)

FUNCTIONS = {
    # The definition, and the largest error in ulps for float32 and float64.
    ops.Exp: (np.exp, 1.5, 2),
    ops.Log: (np.log, 3, 4),
    ops.Sin: (np.sin, 3.5, 4.5),
    ops.Cos: (np.cos, 3.5, 4.5),
    ops.Tanh: (np.tanh, 2, 3),
    ops.Sigmoid: (lambda x: 1 / (1 + np.exp(-x)), 4.5, 3),
    ops.Erf: (lambda x: np.vectorize(math.erf)(x.astype(F64)), 3, 4),
    ops.Sqrt: (np.sqrt, 1, 1),
    ops.Floor: (np.floor, 0, 0),
    ops.Ceil: (np.ceil, 0, 0),
    ops.Round: (np.rint, 0, 0),
    ops.Atan2: (np.arctan2, 3, 6),
    ops.Rem: (np.fmod, 0, 0),
    ops.Pow: (np.power, 1, 5),
}
LARGEST_ANGLE = 1e8


def special_values(dtype):
    info = np.finfo(dtype)
    whole = 2.0**info.nmant
    some = [0, 0.5, 1, 1.5, 2, 2.5, 3, whole / 2 + 0.5, whole + 1, math.pi, math.inf, math.nan]
    values = np.array([*some, info.max, info.tiny, info.smallest_subnormal], dtype)
    return np.concatenate([values, -values])


def whole_range(dtype, seed, count=2000):
    """Every exponent, then more thickly where functions change their formula or overflow."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    powers = 2 ** rng.uniform(info.minexp - info.nmant, info.maxexp, count)
    spans = [rng.uniform(-limit, limit, count) for limit in (2, 12, 0.85 * info.maxexp, 1e5)]
    return rng.permutation(np.concatenate([powers, -powers, *spans])).astype(dtype)


def errors_in_ulps(got, exact):
    rounded = exact.astype(got.dtype)
    same = (got == rounded) | (np.isnan(got) & np.isnan(rounded))
    ulp = np.spacing(np.minimum(np.abs(rounded), np.finfo(got.dtype).max / 2))
    return np.where(same, 0, np.nan_to_num(np.abs(got - exact) / ulp, nan=np.inf))


@every_machine
@both_floats
@pytest.mark.parametrize("kind", FUNCTIONS, ids=lambda kind: kind.op_name)
@np.errstate(all="ignore")
def test_a_function_is_within_its_stated_error(kind, dtype, machine):
    definition, *limits = FUNCTIONS[kind]
    specials = np.array(list(itertools.product(special_values(dtype), repeat=kind.arity))).T
    operands = [np.append(each, whole_range(dtype, at)) for at, each in enumerate(specials)]
    (got,) = run_on(machine, lambda b, *x: b.add(kind(), *x), *operands)
    exact = definition(*(x.astype(F64 if dtype == F32 else np.longdouble) for x in operands))
    errors = errors_in_ulps(got, exact)
    if kind in (ops.Sin, ops.Cos):
        huge = np.isfinite(operands[0]) & (np.abs(operands[0]) > LARGEST_ANGLE)
        errors[huge & (np.abs(got) < 1.000001)] = 0
    if kind is ops.Sigmoid:
        errors[(got == 0) & (exact < np.finfo(dtype).tiny)] = 0
    if kind is ops.Pow and dtype == F64:
        errors /= np.clip(np.nan_to_num(np.abs(np.log(np.abs(exact)))), 1, 750)
    worst = errors.argmax()
    assert errors[worst] <= limits[dtype == F64], [x[worst] for x in operands]


@every_machine
@both_floats
@np.errstate(all="ignore")
def test_floats_saturate_as_integers(dtype, machine):
    targets = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
    edges = np.array([limit for each in targets for limit in dtype_range(each)], dtype)
    near = [np.nextafter(edges, dtype.type(side)) for side in (-np.inf, np.inf)]
    x = np.concatenate([special_values(dtype), edges, edges - 1, edges + 1, *near])
    results = run_on(machine, lambda b, x: [b.add(ops.Cast(each), x) for each in targets], x)
    for got in results:
        low, high = dtype_range(got.dtype)
        assert got.tolist() == [0 if n != n else int(min(max(n, low), high)) for n in x.tolist()]


@every_machine
def test_every_float16_widens(machine):
    x = np.arange(1 << 16, dtype=np.uint16).view(F16)
    (got,) = run_on(machine, lambda b, x: b.add(ops.Cast(F32), x), x)
    np.testing.assert_array_equal(got, x.astype(F32))


@every_machine
@both_floats
@np.errstate(all="ignore")
def test_narrowing_to_float16_rounds_once(dtype, machine):
    halves = np.append(np.arange(0x7C00, dtype=np.uint16).view(F16).astype(dtype), 2**16)
    ties = ((halves[:-1] + halves[1:]) / 2).astype(dtype)
    near = [np.nextafter(ties, dtype.type(side)) for side in (0, np.inf)]
    x = np.concatenate([special_values(dtype), ties, -ties, *near])
    (got,) = run_on(machine, lambda b, x: b.add(ops.Cast(F16), x), x)
    np.testing.assert_array_equal(got, x.astype(F16))
