"""Checks that a long-lived process leaks no memory, threads, mappings or files. Needs glibc.

    python tools/soak.py [--cycles 1000] [--calls 1000000]

Each exercise is warmed up with a fifth of its count, so that bounded caches fill, and then
measured. It exits with 1 if anything grew by more than its allowance.
"""

import argparse
import ctypes
import gc
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

import nncompiler as nnc
from nncompiler import ops
from nncompiler.ir import TensorType, trace

SINE = Path(__file__).parents[1] / "examples" / "sine.tflite"
ALLOWANCE = {"KiB": 2048, "threads": 0, "mappings": 8, "files": 0}


def usage() -> dict[str, int]:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Or what is free, but not yet given back, would count.
    process = Path("/proc/self")
    return {
        "KiB": int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") // 1024,
        "threads": len(list((process / "task").iterdir())),
        "mappings": len((process / "maps").read_text().splitlines()),
        "files": len(list((process / "fd").iterdir())),
    }


def layer(number: int, threads: int) -> Callable[[], object]:
    """No two are alike, so that a cache without a bound would show."""
    x, weights = np.ones((200 + number % 97, 256), np.float32), np.ones((256, 256), np.float32)
    graph = trace(
        lambda b, x: b.add(ops.MatMul(), x, weights) + number, [TensorType(x.dtype, x.shape)]
    )
    return partial(nnc.compile(graph, threads=threads), x)


def soak(name: str, count: int, step: Callable[[int], object]) -> bool:
    for number in range(count // 5):
        step(count + number)
    before = usage()
    for number in range(count):
        step(number)
    growth = {unit: amount - before[unit] for unit, amount in usage().items()}
    print(f"{count:9,} {name:28}", *(f"{n:+6} {unit}" for unit, n in growth.items()), flush=True)
    return all(growth[unit] <= allowed for unit, allowed in ALLOWANCE.items())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cycles", type=int, default=1000)
    parser.add_argument("--calls", type=int, default=1_000_000)
    arguments = parser.parse_args()
    cycles, calls = arguments.cycles, arguments.calls

    sine, x, threaded = nnc.compile(SINE, cache=False), np.ones((1, 1), np.float32), layer(0, 2)
    types = [TensorType(np.dtype(np.int32), ())]
    lookup = nnc.compile(trace(lambda b, at: b.add(ops.Gather(0), x, at), types))

    def fail(_: int) -> None:
        with suppress(nnc.Error):
            lookup(np.int32(5))

    with tempfile.TemporaryDirectory() as folder:
        sine.save(saved := Path(folder, "sine.nnc"))
        results = [
            soak("calls", calls, lambda _: sine(x)),
            soak("calls on two threads", calls // 100, lambda _: threaded()),
            soak("calls that fail", calls // 100, fail),
            soak("loads", cycles, lambda _: nnc.load(saved)(x)),
            soak("compiles of a file", cycles, lambda _: nnc.compile(SINE, cache=False)(x)),
            soak("compiles for two threads", cycles, lambda number: layer(number, 2)()),
        ]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
