"""The generated thread pool, and callers on several Python threads."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import nncompiler as nnc
from support.runtime_models import (
    WEIGHTS,
    X,
    countdown,
    doubler,
    on_linux,
    product,
    tally,
    thread_ids,
)
from support.single_op import every_backend


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("threads", [1, 2, 3, 32])
def test_the_same_bits_whoever_calls_and_however_many_work(threads):
    alone, model = nnc.compile(product()), nnc.compile(product(), threads=threads)
    np.testing.assert_allclose(alone(X), X @ WEIGHTS, atol=1e-3)
    inputs = [X + shift for shift in range(24)]
    with ThreadPoolExecutor(4) as pool:
        for x, got in zip(inputs, pool.map(model, inputs), strict=True):
            np.testing.assert_array_equal(got, alone(x))


@every_backend
def test_no_update_of_the_state_is_lost(backend):
    model = nnc.compile(tally(), backend=backend)
    with ThreadPoolExecutor(4) as pool:
        results = sorted(map(tuple, pool.map(model, [np.int32(1)] * 200)))
    assert results == [(calls, 10 * calls) for calls in range(1, 201)]


def test_compiling_on_several_threads():
    shared = nnc.compile(doubler(None))

    def work(size):
        x = np.ones(size, np.float32)
        return shared(x).sum() + nnc.compile(doubler(size))(x).sum()

    sizes = [*range(1, 11)] * 2
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, sizes)) == [4 * size for size in sizes]


def test_a_call_releases_the_gil():
    (model := nnc.compile(countdown()))(np.float32(1))
    turns, stop, interval = [], threading.Event(), sys.getswitchinterval()

    def count():
        while not stop.wait(0.001):
            turns.append(1)

    sys.setswitchinterval(1000)  # From here on, a thread runs only when another lets it.
    (thread := threading.Thread(target=count)).start()
    try:
        before = len(turns)
        assert any(model(np.float32(1e5)) == 0 and len(turns) > before for _ in range(10_000))
    finally:
        sys.setswitchinterval(interval)
        stop.set()
        thread.join()


@on_linux
def test_workers_sleep_when_idle_and_go_with_the_model():
    def state(worker):
        return Path(f"/proc/self/task/{worker}/stat").read_text().rpartition(")")[2].split()[0]

    model, before = nnc.compile(product(), threads=4), thread_ids()
    first = model(X)
    workers = thread_ids() - before
    assert len(workers) == 3
    eventually(lambda: all(state(worker) == "S" for worker in workers))
    np.testing.assert_array_equal(model(X), first)
    del model
    eventually(lambda: not workers & thread_ids())
