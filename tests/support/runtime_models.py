"""Small graphs for testing the runtime, and ways to watch the process that runs them."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import nncompiler as nnc
from nncompiler import ops
from nncompiler.ir import TensorType, trace
from nncompiler.ir.types import F32, I32
from support.single_op import floats

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, or forks")

X, WEIGHTS = floats(256, 256), floats(256, 256, seed=1)


def doubler(*shape):
    return trace(lambda b, x: x + x, [TensorType(F32, shape)])


def product():
    """Enough work to be shared between threads."""
    return trace(lambda b, x: b.add(ops.MatMul(), x, WEIGHTS), [TensorType(F32, X.shape)])


def tally():
    """Counts its calls, and adds up the entries of [1, 10, 100] that it is asked for."""
    graph = nnc.Graph()
    index = graph.add_input(TensorType(I32, ()))
    calls, total = (graph.add_state(np.zeros((), I32), name) for name in ("calls", "total"))
    entry = nnc.ir.Builder(graph).add(ops.Gather(0), np.int32([1, 10, 100]), index)
    for variable, value in ((calls, calls + 1), (total, total + entry)):
        graph.add_output(value)
        graph.update_state(variable, value)
    return graph


def countdown():
    """Ends at 0, so never for a negative input."""
    types = [TensorType(F32, ())]
    test = trace(lambda b, x: b.add(ops.NotEqual(), x, 0), types)
    loop = ops.While(test, trace(lambda b, x: x - 1, types))
    return trace(lambda b, x: b.add(loop, x), types)


def thread_ids():
    return {path.name for path in Path("/proc/self/task").iterdir()}


def run_python(script):
    """Run a script in a new process, where it can import `support`. Returns what it printed."""
    head = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r})\n"
    command = [sys.executable, "-c", head + textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
