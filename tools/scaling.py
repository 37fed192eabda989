"""Checks that import, the default pipeline and code generation take time in proportion.

    python tools/scaling.py

For several shapes of graph, it writes GraphDef models of 2,000 and 20,000 ops and measures
process CPU time. It exits with 1 if the larger takes over 15 times as long as the smaller.
"""

import argparse
import gc
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import nncompiler as nnc

LIMIT = 15
WIDTH = 16


class GraphText:
    """A GraphDef in protobuf's text format."""

    def __init__(self):
        self.nodes = []
        shape = f'attr {{ key: "shape" value {{ shape {{ {dims(WIDTH, WIDTH)} }} }} }}'
        self.input = self.op("Placeholder", attributes=f"{element_type('dtype')} {shape}")

    def op(self, kind, *inputs, attributes=""):
        name = f"n{len(self.nodes)}"
        operands = " ".join(f'input: "{operand}"' for operand in inputs)
        self.nodes.append(f'node {{ name: "{name}" op: "{kind}" {operands} {attributes} }}')
        return name

    def constant(self, dtype, shape, values):
        tensor = f"tensor {{ dtype: {dtype} tensor_shape {{ {dims(*shape)} }} {values} }}"
        value = f'attr {{ key: "value" value {{ {tensor} }} }}'
        return self.op("Const", attributes=f"{element_type('dtype', dtype)} {value}")

    def weights(self, *shape):
        """Different each time, so that no two layers are merged."""
        return self.constant("DT_FLOAT", shape, f"float_val: {1 / (len(self.nodes) + 16)}")


def dims(*sizes):
    return " ".join(f"dim {{ size: {size} }}" for size in sizes)


def element_type(key, dtype="DT_FLOAT"):
    return f'attr {{ key: "{key}" value {{ type: {dtype} }} }}'


def residual_layers(g, x, shared):
    """A deep network: products, biases to fold, composites and skip connections."""
    y = g.op("BiasAdd", g.op("MatMul", x, g.weights(WIDTH, WIDTH)), g.weights(WIDTH))
    return g.op("AddV2", x, g.op("Softsign", g.op("Mul", y, shared["scale"])))


def elementwise_chain(g, x, shared):
    """One run that could all be fused, and one constant that every step reads."""
    return g.op("Tanh", g.op("AddV2", x, shared["scale"]))


def transposes(g, x, shared):
    """Pairs that cancel only once they have been moved together."""
    return g.op("Tanh", g.op("Transpose", x, shared["perm"]))


def fan_out(g, x, shared):
    """One value with thousands of users."""
    return g.op("AddV2", x, g.op("Sigmoid", g.op("Mul", g.input, g.weights(WIDTH))))


def fan_in(g, x, shared):
    """One op with thousands of operands, each of which is rewritten."""
    shared["branches"].append(g.op("Softsign", g.op("Mul", g.input, g.weights(WIDTH))))
    return x


SHAPES = {f.__name__: f for f in (residual_layers, elementwise_chain, transposes, fan_out, fan_in)}


def write_model(path, extend, size):
    """Returns the name of the output."""
    g = GraphText()
    shared = {"scale": g.weights(WIDTH), "perm": g.constant("DT_INT32", [2], "int_val: [1, 0]")}
    x, shared["branches"] = g.input, []
    while len(g.nodes) < size:
        x = extend(g, x, shared)
    if shared["branches"]:
        x = g.op("ConcatV2", *shared["branches"], g.constant("DT_INT32", [], "int_val: 0"))
    path.write_text("\n".join(g.nodes))
    return x


def measure(path, output):
    """CPU seconds for import, for each pass, and for the backend."""
    seconds = Counter()
    gc.collect()
    last = time.process_time()

    def book(stage):
        nonlocal last
        seconds[stage] += (now := time.process_time()) - last
        last = now

    graph = nnc.import_model(path, outputs=[output])
    book("import")
    nnc.Pipeline.parse("default").run(graph, hooks=[lambda run: book(run.step.name)])
    nnc.compile(graph, passes="")
    book("llvm backend")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=", ".join(SHAPES))
    parser.add_argument("--ops", type=int, default=2000, help="the size of the smaller graph")
    arguments = parser.parse_args()
    if unknown := set(arguments.shapes) - set(SHAPES):
        parser.error(f"unknown shapes: {', '.join(unknown)}")
    worst = 0
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.pbtxt")
        for name in arguments.shapes or SHAPES:
            # The first run pays for Python's imports. Short runs are noisy: take the median.
            _, first, second, large, third = (
                measure(path, write_model(path, SHAPES[name], size))
                for size in (20, *(scale * arguments.ops for scale in (1, 1, 10, 1)))
            )
            small = sorted([first, second, third], key=Counter.total)[1]
            ratio = large.total() / small.total()
            worst = max(worst, ratio)
            print(f"{name}: {small.total():.2f} s, {large.total():.2f} s: {ratio:.1f} times")
            for stage, seconds in small.items():
                print(f"  {stage:16}{seconds:8.3f}{large[stage]:8.3f}")
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
