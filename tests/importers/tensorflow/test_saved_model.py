import numpy as np
import pytest

import nncompiler as nnc
from nncompiler.importers import open_model
from nncompiler.importers.source import ImportOptions
from nncompiler.importers.tensorflow.schema import parse_text
from support.graphdef_builder import (
    Raw,
    check,
    const,
    dims,
    func,
    function,
    graph_text,
    node,
    placeholder,
    ramp,
)

X, KERNEL, BIAS = ramp(2, 3), ramp(3, 4), ramp(4)
KEYS = Raw('tensor { dtype: DT_STRING string_val: ["layer/0/VALUE", "layer/1/VALUE"] }')
GRAPH = graph_text(
    placeholder("serving_x", None, 3),
    node("kernel", "VarHandleOp"),
    node("bias", "VariableV2"),
    node("read", "ReadVariableOp", "kernel"),
    node("product", "MatMul", "serving_x", "read"),
    node("sum", "BiasAdd", "product", "bias"),
    const("file", 0),
    node("restore", "StatefulPartitionedCall", "file", "bias", "kernel", f=func("load")),
    function(
        "load",
        ["prefix", "b", "k"],
        ["done:output:0"],
        node("keys", "Const", value=KEYS),
        node("values", "RestoreV2", "prefix", "keys:output:0"),
        node("copy", "Identity", "values:tensors:0"),
        node("set_k", "AssignVariableOp", "k", "copy:output:0"),
        node("set_b", "Assign", "b", "values:tensors:1"),
        node("done", "Identity", "prefix", "^set_k", "^set_b"),
    ),
)


def signature(name, **outputs):
    ports = " ".join(
        f'outputs {{ key: "{k}" value {{ name: "{v}" }} }}' for k, v in outputs.items()
    )
    inputs = 'inputs { key: "features" value { name: "serving_x:0" } }'
    return f'signature_def {{ key: "{name}" value {{ {inputs} {ports} }} }}'


def serialized(message, text):
    return parse_text(message, text.encode()).SerializeToString()


def block(entries):
    """Every length here fits a varint of one byte."""
    data, previous = b"", b""
    for key, value in entries.items():
        shared = max(size for size in range(len(key) + 1) if previous.startswith(key[:size]))
        data += bytes([shared, len(key) - shared, len(value)]) + key[shared:] + value
        previous = key
    return data + np.uint32([0, 1]).tobytes()


def entry(array, shard):
    fields = f"dtype: DT_FLOAT shape {{ {dims(array.shape)} }} offset: 3 size: {array.nbytes}"
    return serialized("BundleEntry", f"{fields} shard_id: {shard}")


@pytest.fixture
def folder(tmp_path):
    signatures = signature("serving_default", scores="sum:0", raw="product:0")
    signatures += signature("linear", y="product:0")
    meta = f'graph_def {{ {GRAPH} }} saver_def {{ restore_op_name: "restore" }} {signatures}'
    text = 'meta_graphs { meta_info_def { tags: "train" } }'
    text += f'meta_graphs {{ meta_info_def {{ tags: "serve" }} {meta} }}'
    (tmp_path / "saved_model.pb").write_bytes(serialized("SavedModel", text))

    (variables := tmp_path / "variables").mkdir()
    for shard, array in enumerate([KERNEL, BIAS]):
        (variables / f"variables.data-0000{shard}-of-00002").write_bytes(b"pad" + array.tobytes())
    header = serialized("BundleHeader", "num_shards: 2")
    data = block(
        {b"": header, b"layer/0/VALUE": entry(KERNEL, 0), b"layer/1/VALUE": entry(BIAS, 1)}
    )
    index, trailer = block({b"m": bytes([0, len(data)])}), bytes(5)
    footer = bytes([0, 0, len(data) + 5, len(index)]).ljust(40, b"\0")
    magic = bytes.fromhex("57fb808b247547db")
    (variables / "variables.index").write_bytes(data + trailer + index + trailer + footer + magic)
    return tmp_path


@pytest.mark.parametrize("backend", ["reference", "llvm"])
def test_the_default_signature_names_the_ports(folder, backend):
    results = nnc.compile(folder, backend=backend).run({"features": X})
    assert list(results) == ["raw", "scores"]
    check(results["scores"], X @ KERNEL + BIAS)


def test_another_signature_or_a_cut_can_be_chosen(folder):
    check(nnc.compile(folder, backend="reference", signature="linear")(X), X @ KERNEL)
    model = nnc.compile(folder / "saved_model.pb", backend="reference", outputs=["sum", "raw"])
    for name in ("serving_x", "features"):
        check(model.run({name: X})["raw"], X @ KERNEL)
    with pytest.raises(nnc.Error, match="did you mean 'linear'"):
        nnc.compile(folder, signature="liner")


def test_the_description_leaves_out_the_saver(folder):
    description = open_model(folder, None, ImportOptions()).describe()
    assert [op.kind for op in description.operators] == ["ReadVariableOp", "MatMul", "BiasAdd"]


def test_the_cache_key_covers_the_weights(folder):
    assert BIAS.tobytes() in b"".join(open_model(folder, None, ImportOptions()).contents())


@pytest.mark.parametrize(
    ("name", "kept", "message"),
    [
        ("data-00001-of-00002", 10, "00002: variable 'layer/1/VALUE': ends at byte 19, .* only 10"),
        ("data-00001-of-00002", None, "00001-of-00002: cannot read"),
        ("index", 60, "variables.index: not a checkpoint index"),
        ("index", None, "variables.index: cannot read"),
    ],
)
def test_a_damaged_checkpoint_is_named(folder, name, kept, message):
    path = folder / "variables" / f"variables.{name}"
    data = path.read_bytes()
    path.unlink()
    if kept:
        path.write_bytes(data[:kept])
    with pytest.raises(nnc.Error, match=message):
        nnc.import_model(folder)
