import numpy as np
import pytest

import nncompiler as nnc
from nncompiler import ops
from support.single_op import Fixed, assert_close, every_backend, floats, run

pytestmark = every_backend

X = floats(3, 4, 5)


def strided_slice(key):
    """The op and operands that TensorFlow makes of `x[key]`."""

    def mask(test):
        return sum(1 << at for at, item in enumerate(key) if test(item))

    slices = [k if isinstance(k, slice) else slice(k if type(k) is int else 0, 0) for k in key]
    op = ops.StridedSlice(
        begin_mask=mask(lambda k: isinstance(k, slice) and k.start is None),
        end_mask=mask(lambda k: isinstance(k, slice) and k.stop is None),
        ellipsis_mask=mask(lambda k: k is ...),
        new_axis_mask=mask(lambda k: k is None),
        shrink_axis_mask=mask(lambda k: type(k) is int),
    )
    bounds = np.int32([(s.start or 0, s.stop or 0, s.step or 1) for s in slices])
    return op, *map(Fixed, bounds.T)


@pytest.mark.parametrize(
    "key",
    [
        np.s_[-1,],
        np.s_[::-1,],
        np.s_[..., None],
        np.s_[None, 1, ..., -2:0:-2],
        np.s_[-9:9, 9:-9:-3, ...],
        np.s_[2:1, :, 0],
        np.s_[0, 1, -5],
    ],
    ids=str,
)
def test_strided_slice(backend, key):
    op, *bounds = strided_slice(key)
    assert_close(run(backend, op, X, *bounds), X[key])


def test_strided_slice_at_a_run_time_index(backend):
    def build(b, x, i):
        begin, end = (b.add(ops.Stack(0), np.int32(n), at) for n, at in ((1, i), (3, i + 1)))
        return b.add(ops.StridedSlice(shrink_axis_mask=2), x, begin, end, np.int32([1, 1]))

    assert_close(run(backend, build, X, np.int32(-1)), X[1:3, -1])


@pytest.mark.parametrize(("kind", "last"), [(Fixed, -1), (np.asarray, 3)])
def test_sized_slice(backend, kind, last):
    got = run(backend, ops.SizedSlice(), X, kind([1, 0, 2]), Fixed([2, 3, last]))
    assert_close(got, X[1:3, :3, 2:])


def test_dynamic_update_slice_clamps_its_starts(backend):
    update, want = floats(2, 4, 2), X.copy()
    want[:2, :, 3:] = update
    assert_close(run(backend, ops.DynamicUpdateSlice(), X, update, np.int32([-4, 1, 9])), want)


@pytest.mark.parametrize(("axis", "batch_dims"), [(1, 1), (-1, 1), (2, -1)])
def test_batch_gather(backend, axis, batch_dims):
    indices = np.int64([[0, 3], [2, 2], [1, 0]])
    want = [np.take(x, i, axis % 3 - 1) for x, i in zip(X, indices, strict=True)]
    assert_close(run(backend, ops.BatchGather(axis, batch_dims), X, indices), want)


def test_gather_nd_and_scatter_nd(backend):
    indices, updates = np.int32([[[2, 3]], [[0, 1]], [[2, 3]]]), floats(3, 1, 5)
    key = indices[..., 0], indices[..., 1]
    added, replaced = X.copy(), X.copy()
    np.add.at(added, key, updates)
    replaced[key] = updates
    assert_close(run(backend, ops.GatherNd(), X, indices), X[key])
    assert_close(run(backend, ops.ScatterNd("add"), X, indices, updates), added)
    assert_close(run(backend, ops.ScatterNd("set"), X, indices, updates), replaced)


def test_reverse_sequence(backend):
    lengths, want = np.int64([0, 1, 2, 3, 3]), X.copy()
    for at, length in enumerate(lengths):
        want[:length, :, at] = X[:length, :, at][::-1]
    assert_close(run(backend, ops.ReverseSequence(0, -1), X, lengths), want)


def test_one_hot(backend):
    got = run(backend, ops.OneHot(2, 0), np.int32([1, -1, 0, 2]), np.float32(5), np.float32(-1))
    assert_close(got, [[-1, -1, 5, -1], [5, -1, -1, -1]])


@pytest.mark.parametrize(
    ("op", "operands"),
    [
        (ops.GatherNd(), [np.int32([0, 4])]),
        (ops.GatherNd(), [np.int64([0, 2**32])]),
        (ops.ScatterNd(), [np.int32([1, -1]), floats(5)]),
        (ops.BatchGather(1, 1), [np.int32([4, 0, 0])]),
        (ops.SizedSlice(), [np.int32([0, 3, 0]), Fixed([1, 2, 1])]),
        (ops.ReverseSequence(1, 0), [np.int32([5, 0, 0])]),
    ],
)
def test_an_index_never_spills_into_the_next_row(backend, op, operands):
    with pytest.raises(nnc.Error, match="out of range"):
        run(backend, op, X, *operands)


@pytest.mark.parametrize(("length", "step"), [(2, 1), (3, 2), (-2, -1)])
def test_slice_of_constant_length_at_a_run_time_position(backend, length, step):
    def window(b, x, i):
        begin, end = (b.add(ops.Stack(0), 1, at) for at in (2 * i, (i + 1) * 2 + (length - 2)))
        return b.add(ops.StridedSlice(shrink_axis_mask=1), x, begin, end, np.int32([1, step]))

    x = floats(2, 9)
    for i in (1, 3, -2):
        assert_close(run(backend, window, x, np.int32(i)), x[1, 2 * i : 2 * i + length : step])
    for i in (5, -1 if length > 0 else 0):
        with pytest.raises(nnc.Error, match="slice of 2 elements does not fit"):
            run(backend, window, x, np.int32(i))
