"""Writes small GraphDefs in protobuf's text format."""

import json

import numpy as np

import nncompiler as nnc
from support.corpus import assert_matches

TYPES = {"float32": "FLOAT", "float64": "DOUBLE", "float16": "HALF"}


class Raw(str):
    """An attribute value that is already text."""


def type_name(dtype):
    name = np.dtype(dtype).name
    return f"DT_{TYPES.get(name, name.upper())}"


def dims(sizes):
    return " ".join(f"dim {{ size: {-1 if size is None else size} }}" for size in sizes)


def shape(*sizes):
    return Raw(f"shape {{ {dims(sizes)} }}")


def func(name):
    return Raw(f'func {{ name: "{name}" }}')


def attribute(value):
    if isinstance(value, Raw):
        return value
    if isinstance(value, np.ndarray):
        content = "".join(f"\\{byte:03o}" for byte in value.tobytes())
        header = f"dtype: {type_name(value.dtype)} tensor_shape {{ {dims(value.shape)} }}"
        return f'tensor {{ {header} tensor_content: "{content}" }}'
    if isinstance(value, list):
        return f"list {{ {' '.join(map(attribute, value))} }}"
    if isinstance(value, type | np.dtype):
        return f"type: {type_name(value)}"
    field = {bool: "b", int: "i", float: "f", str: "s"}[type(value)]
    return f"{field}: {json.dumps(value)}"


def node(name, op, *inputs, **attributes):
    fields = [f'name: "{name}"', f'op: "{op}"', *(f'input: "{text}"' for text in inputs)]
    fields += [f'attr {{ key: "{k}" value {{ {attribute(v)} }} }}' for k, v in attributes.items()]
    return f"node {{ {' '.join(fields)} }}\n"


def array(value):
    """Python numbers become 32-bit ones, as in TensorFlow."""
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    wide = np.asarray(value)
    return wide.astype({"f": np.float32, "i": np.int32}.get(wide.dtype.kind, wide.dtype))


def const(name, value):
    return node(name, "Const", value=array(value), dtype=array(value).dtype)


def placeholder(name, *sizes, dtype=np.float32):
    return node(name, "Placeholder", dtype=dtype, shape=shape(*sizes))


def function(name, arguments, results, *nodes):
    inputs = " ".join(f'input_arg {{ name: "{argument}" }}' for argument in arguments)
    outputs = " ".join(f'output_arg {{ name: "r{at}" }}' for at in range(len(results)))
    returns = " ".join(f'ret {{ key: "r{at}" value: "{r}" }}' for at, r in enumerate(results))
    body = "".join(text.replace("node {", "node_def {") for text in nodes)
    signature = f'signature {{ name: "{name}" {inputs} {outputs} }}'
    return f"library {{ function {{ {signature}\n{body}{returns} }} }}\n"


def graph_text(*parts):
    return "".join(parts) + "versions { producer: 2000 }\n"


def write(folder, *parts):
    path = folder / "model.pbtxt"
    path.write_text(graph_text(*parts))
    return path


def compile_graph(folder, *parts, backend="reference", **options):
    return nnc.compile(write(folder, *parts), backend=backend, **options)


def check(got, want):
    assert_matches(got, array(want), 1e-5)


def ramp(*sizes):
    """Distinct floats of both signs."""
    count = int(np.prod(sizes))
    return (
        np.random.default_rng(0).permutation(count).astype(np.float32).reshape(sizes) / count - 0.4
    )
