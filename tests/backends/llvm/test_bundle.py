import ast
import ctypes
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from nncompiler import Error, Graph, ops
from nncompiler.backend import CodegenOptions, find_backend
from nncompiler.ir import Builder, TensorType, trace
from nncompiler.ir.types import F32, I32
from support.c_programs import lower, require, run
from support.cli import DIGITS, EXAMPLES, SINE, nnc_fixture  # noqa: F401
from support.plugins import plugin_fixture  # noqa: F401
from support.single_op import floats
from support.tflite_builder import LiteRT

STRICT = ["-pedantic-errors", "-Wall", "-Wextra", "-Werror"]


def bundle(graph, name="net", **options):
    return find_backend("llvm").bundle(lower(graph), CodegenOptions(**options), name)


def load(bundle, folder):
    require("cc")
    (folder / "net.so").write_bytes(bundle.link_shared())
    return ctypes.CDLL(str(folder / "net.so"))


def call(function, *arrays):
    return function(*(ctypes.c_void_p(array.ctypes.data) for array in arrays))


def new_arena(size):
    block = np.zeros(size + 64, np.uint8)
    return block[-block.ctypes.data % 64 :][:size]


def test_the_c_example_reads_a_seven(nnc):
    require("cc")
    nnc("compile", DIGITS, "--emit=c-bundle", "--name", "digits", "-o", "build")
    run(
        "cc", "-std=c99", *STRICT, "-Ibuild", EXAMPLES / "c/classify.c", "build/digits.o", "-o", "a"
    )
    pixels = Image.open(EXAMPLES / "seven.png").convert("L").resize((28, 28)).tobytes()
    assert subprocess.run("./a", input=pixels, capture_output=True).stdout.startswith(b"7 ")


@pytest.mark.parametrize(
    ("flags", "library", "name"),
    [(["-o", "out"], "out/libsine.so", "sine"), (["-o", "my.so", "--name=net"], "my.so", "net")],
)
def test_a_shared_library(nnc, flags, library, name):
    require("cc")
    nnc("compile", SINE, "--emit=shared", *flags)
    header = Path(library).with_name(f"{name}.h").read_text()
    arena = new_arena(int(re.search(r"ARENA_BYTES (\d+)", header)[1]))
    x, y = np.full((2, 1, 1), 2, np.float32)
    assert call(ctypes.CDLL(str(Path(library).resolve()))[f"{name}_run"], arena, x, y) == 0
    np.testing.assert_allclose(y, *LiteRT(SINE)(x), rtol=1e-5)


def test_refusals_write_nothing(nnc, monkeypatch):
    def refusal(*flags, status=1):
        return nnc("compile", SINE, "-o", "out", *flags, status=status).err

    assert "must be a letter" in refusal("--emit=c-bundle", "--name=a/b")
    assert "--emit=c-bundle" in refusal("--name=net", status=2)
    assert "no code" in refusal("--emit=c-bundle", "--backend=reference")
    assert "no shared libraries" in refusal("--emit=shared", "--target=cortex-m")
    monkeypatch.setenv("CC", "false")
    assert "could not link" in refusal("--emit=shared")
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", "")
    assert "needs a C compiler" in refusal("--emit=shared")
    assert not list(Path().iterdir())


def test_a_file_name_becomes_an_identifier(nnc):
    Path("2 sine-é.tflite").write_bytes(SINE.read_bytes())
    nnc("compile", "2 sine-é.tflite", "--emit=c-bundle")
    assert "int model_2_sine_run(" in Path("model_2_sine.h").read_text()


@pytest.mark.parametrize("compiler", ["cc -std=c99 -xc", "c++ -std=c++11 -xc++"])
def test_names_stay_text_and_every_type_is_declared(compiler, tmp_path):
    require(compiler.split()[0])
    names = ['*/ #error "\n#error ??/', "int", "\\", "é1%s{0}"]
    graph = Graph()
    for name, dtype in zip(names, ("bool", "float16", "int64", "float64"), strict=True):
        graph.add_output(graph.add_input(TensorType(np.dtype(dtype), ()), name), name)
    made = bundle(graph)
    (tmp_path / "net.h").write_text(made.header)
    (tmp_path / "net.o").write_bytes(made.code)
    (tmp_path / "main.c").write_text(r"""
        #include <stdio.h>
        #include "net.h"
        #include "net.h"
        static char arena[NET_ARENA_BYTES];
        int main(void) {
            const int shape[] = NET_INPUT0_SHAPE;
            bool a[2] = {true, false}; uint16_t b[2] = {2, 0};
            int64_t c[2] = {3, 0}; double d[2] = {4, 0};
            printf("%s|%s|", NET_INPUT0_NAME, NET_INPUT1_NAME);
            printf("%s|%s", NET_OUTPUT2_NAME, NET_OUTPUT3_NAME);
            return net_run(arena, a, b, c, d, a + 1, b + 1, c + 1, d + 1)
                || a[1] + b[1] + c[1] + d[1] + shape[0] != 11;
        }""")
    run(*compiler.split(), *STRICT, "main.c", "-xnone", "net.o", "-o", "main", cwd=tmp_path)
    assert run(tmp_path / "main", encoding="utf-8") == "|".join(names)


def test_the_header_states_shapes_and_quantization():
    import tflite

    subgraph = tflite.Model.GetRootAs(DIGITS.read_bytes()).Subgraphs(0)
    macros = dict(re.findall(r"#define NET_(\w+) (.+)", bundle(DIGITS).header))
    for label, index in (("INPUT0", subgraph.Inputs(0)), ("OUTPUT0", subgraph.Outputs(0))):
        tensor = subgraph.Tensors(index)
        assert ast.literal_eval(macros[f"{label}_SHAPE"][1:-1]) == tuple(tensor.ShapeAsNumpy())
        assert np.float32(macros[f"{label}_SCALE"][:-1]) == tensor.Quantization().Scale(0)
        assert ast.literal_eval(macros[f"{label}_ZERO_POINT"]) == tensor.Quantization().ZeroPoint(0)


def test_an_object_exports_one_function_and_has_no_writable_data(tmp_path):
    require("readelf", "nm")
    (tmp_path / "net.o").write_bytes(bundle(DIGITS, target="x86_64-linux-gnu").code)
    assert run("nm", "--extern-only", "-j", tmp_path / "net.o").split() == ["net_run"]
    flags = re.findall(r"BITS +(?:\w+ +){4}([A-Z]*)", run("readelf", "-SW", tmp_path / "net.o"))
    assert "A" in flags and not any("W" in each for each in flags)


def test_each_arena_has_its_own_state(tmp_path):
    graph = Graph()
    x, total = graph.add_input(TensorType(F32, (1,))), graph.add_state(np.full(1, 10, F32), "total")
    graph.add_output(total + x)
    graph.update_state(total, total + x)
    made = bundle(graph)
    library, first, second = load(made, tmp_path), *map(new_arena, [made.arena_bytes] * 2)

    def step(arena):
        call(library.net_run, arena, np.ones(1, F32), y := np.zeros(1, F32))
        return y.item()

    assert [step(first), step(first), step(second), step(first)] == [11, 12, 11, 13]
    first[:] = 0
    assert step(first) == 11


def test_an_index_out_of_range_is_a_status(tmp_path):
    table = floats(100)
    made = bundle(trace(lambda b, i: b.add(ops.Gather(0), table, i), [TensorType(I32, (1,))]))
    library, arena, y = load(made, tmp_path), new_arena(made.arena_bytes), np.zeros(1, F32)
    assert call(library.net_run, arena, np.array([100], I32), y) == 1
    assert call(library.net_run, arena, np.array([99], I32), y) == 0
    assert y == table[99]


def test_threads_start_and_end_with_their_arena(tmp_path):
    x, weights, y = floats(256, 128), floats(128, 64), np.zeros((256, 64), F32)
    graph = trace(lambda b, x: b.add(ops.MatMul(), x, weights), [TensorType(F32, x.shape)])
    made = bundle(graph, threads=2)
    assert "void net_release(void *arena);" in made.header
    library, arena = load(made, tmp_path), new_arena(made.arena_bytes)
    for _ in range(2):
        y[:] = 0
        assert call(library.net_run, arena, x, y) == 0
        call(library.net_release, arena)
        np.testing.assert_allclose(y, x @ weights, atol=1e-4)
    call(library.net_release, arena)


def test_an_op_that_needs_python_is_refused_by_name(plugin, recwarn):
    class Wiggle(ops.Elementwise):
        def evaluate(self, x):
            return x[::-1]

    graph = Graph()
    with graph.inserting_for("layer7"):
        graph.add_output(Builder(graph).add(Wiggle(), graph.add_input(TensorType(F32, (3,)))))
    with pytest.raises(Error, match="wiggle 'layer7' needs Python"):
        bundle(graph)
    assert not recwarn
