"""Files that onnx writes read right, and onnxruntime runs a model from a mounted tsar."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

TYPES = [
    *("FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16", "BOOL", "COMPLEX64", "COMPLEX128"),
    *("INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64"),
    *("FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"),
]
WIDTH = 128
INPUTS = [
    {"x": np.random.default_rng(1).normal(size=(WIDTH, WIDTH)).astype("f4"), "which": np.array(which)}
    for which in (True, False)
]


def save(graph, path, external=False):
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    onnx.save(model, path, save_as_external_data=external, size_threshold=0, convert_attribute=True)
    return path


@pytest.mark.parametrize("form", ["lists", "raw", "external"])
def test_initializers_of_every_type(mount, tmp_path, form):
    arrays, initializers = {}, []
    for name in TYPES:
        data_type = getattr(TensorProto, name)
        values = np.arange(-6, 6).reshape(3, 4).astype(helper.tensor_dtype_to_np_dtype(data_type))
        listed = helper.make_tensor(name, data_type, values.shape, values.ravel())
        initializers.append(listed if form == "lists" else numpy_helper.from_array(values, name))
        arrays[name] = values
    graph = helper.make_graph([], "types", [], [], initializers)
    root = mount(save(graph, tmp_path / "model.onnx", form == "external"))
    for name, values in arrays.items():
        sidecar = json.loads((root / f"{name}.json").read_text())
        assert (sidecar["dtype"], sidecar["shape"]) == (values.dtype.name, [3, 4])
        assert (root / f"{name}.bin").read_bytes() == values.tobytes(), name


def network():
    """Weights in the graph, under one name in two subgraphs, in a constant, and of a type that tsar lacks."""
    rng = np.random.default_rng(2)

    def weight(name, *shape):
        return numpy_helper.from_array(rng.normal(0, 0.05, shape).astype("f4"), name)

    def matrix(name):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, [WIDTH, WIDTH])

    def branch(name):
        nodes = [helper.make_node("MatMul", ["kept", "w"], [name])]
        return helper.make_graph(nodes, name, [], [matrix(name)], [weight("w", WIDTH, WIDTH)])

    nodes = [
        helper.make_node("Constant", [], ["fill"], value=weight("fill", WIDTH, WIDTH)),
        helper.make_node("Gemm", ["x", "fc.weight", "fc.bias"], ["hidden"]),
        helper.make_node("Where", ["mask", "hidden", "fill"], ["kept"]),
        helper.make_node("If", ["which"], ["y"], then_branch=branch("a"), else_branch=branch("b")),
    ]
    mask = numpy_helper.from_array(rng.random((WIDTH, WIDTH)) < 0.5, "mask")
    inputs = [matrix("x"), helper.make_tensor_value_info("which", TensorProto.BOOL, [])]
    initializers = [weight("fc.weight", WIDTH, WIDTH), weight("fc.bias", WIDTH), mask]
    return helper.make_graph(nodes, "network", inputs, [matrix("y")], initializers)


def outputs(path):
    session = onnxruntime.InferenceSession(path)
    return np.array([session.run(None, inputs)[0] for inputs in INPUTS])


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("error", [0, 1e-4])
def test_a_mounted_tsar_runs(ztfs, mount, tmp_path, external, error):
    want = outputs(save(network(), tmp_path / "plain.onnx"))
    source = save(network(), tmp_path / "model.onnx", external)
    ztfs("convert", source, tmp_path / "model.tsar", "--max-error", str(error))
    root = mount(tmp_path / "model.tsar")
    assert {path.stem for path in root.glob("*.bin")} == {"fc.weight", "mask", "w", "w#2", "fill"}
    assert {path.name for path in (root / "__files__").iterdir()} == {"model.onnx", ".model.onnx.json"}
    got = outputs(root / ".export/model.onnx")
    np.testing.assert_allclose(got, want, rtol=0, atol=100 * error)
    assert np.array_equal(got, want) == (error == 0)


def test_an_edited_and_renamed_weight_reaches_the_model(ztfs, mount, tmp_path):
    archive, edited = tmp_path / "model.tsar", network()
    ztfs("convert", save(edited, tmp_path / "model.onnx"), archive)
    identity = np.eye(WIDTH, dtype="f4")
    edited.initializer[0].raw_data = identity.tobytes()
    want = outputs(save(edited, tmp_path / "edited.onnx"))

    root = mount(archive, "--rw")
    identity.tofile(root / "fc.weight.bin")
    (root / "fc.weight.bin").rename(root / "first.bin")
    np.testing.assert_array_equal(outputs(root / ".export/model.onnx"), want)
    ztfs("umount", root)

    root = mount(archive)
    assert (root / "first.bin").read_bytes() == identity.tobytes()
    np.testing.assert_array_equal(outputs(root / ".export/model.onnx"), want)


def test_external_data_may_not_be_a_link_out_of_the_folder(ztfs, tmp_path):
    weight = numpy_helper.from_array(np.arange(8, dtype=np.float32), "w")
    proto = helper.make_model(helper.make_graph([], "g", [], [], [weight]))
    (tmp_path / "m").mkdir()
    source = tmp_path / "m" / "model.onnx"
    onnx.save(proto, source, save_as_external_data=True, location="data", size_threshold=0)
    assert ztfs("cat", source, "w.bin", text=False).stdout == np.arange(8, dtype=np.float32).tobytes()

    (tmp_path / "m" / "data").rename(tmp_path / "private")
    (tmp_path / "m" / "data").symlink_to("../private")
    refused = ztfs("cat", source, "w.bin", check=False)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "outside the model's folder" in refused.stderr


def constants(scale=1):
    """A model with no initializer: its weights are Constant nodes of the graph, a subgraph and a function."""
    rng = np.random.default_rng(4)
    arrays = {name: rng.normal(size=4).astype("f4") * scale for name in ("top", "nested", "local", "listed")}
    vector = helper.make_tensor_value_info

    def constant(name):
        return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(arrays[name]))

    def branch(node):
        return helper.make_graph([node], "branch", [], [vector(node.output[0], TensorProto.FLOAT, [4])])

    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("own", 1)]
    body = [constant("local"), helper.make_node("Add", ["in", "local"], ["out"])]
    function = helper.make_function("own", "Shift", ["in"], ["out"], body, opsets[:1])
    listed = helper.make_node("Constant", [], ["listed"], value_floats=arrays["listed"].tolist())
    nodes = [
        constant("top"),
        helper.make_node(
            "If", ["which"], ["chosen"], then_branch=branch(constant("nested")), else_branch=branch(listed)
        ),
        helper.make_node("Mul", ["top", "chosen"], ["product"]),
        helper.make_node("Shift", ["product"], ["y"], domain="own"),
    ]
    graph = helper.make_graph(
        nodes, "g", [vector("which", TensorProto.BOOL, [])], [vector("y", TensorProto.FLOAT, [4])]
    )
    return helper.make_model(graph, ir_version=10, opset_imports=opsets, functions=[function]), arrays


def test_constants_are_shown_and_can_be_edited(ztfs, mount, tmp_path):
    (model, arrays), (doubled, edits) = constants(), constants(2)
    onnx.save(model, tmp_path / "model.onnx")
    root = mount(tmp_path / "model.onnx", "--output", tmp_path / "edited.tsar")
    assert {path.stem: path.read_bytes() for path in root.glob("*.bin")} == {
        n: a.tobytes() for n, a in arrays.items()
    }
    for name, array in edits.items():
        array.tofile(root / f"{name}.bin")
    ztfs("umount", root)
    edited = ztfs("cat", tmp_path / "edited.tsar", ".export/model.onnx", text=False).stdout
    for which in (True, False):
        got, want = (
            onnxruntime.InferenceSession(m).run(None, {"which": np.array(which)})
            for m in (edited, doubled.SerializeToString())
        )
        np.testing.assert_array_equal(got, want)


def test_diff_sees_constants_and_operators(ztfs, tmp_path):
    other_operator = constants()[0]
    other_operator.graph.node[2].op_type = "Add"
    onnx.save(constants()[0], tmp_path / "a.onnx")
    for other, says in [(constants(2)[0], "changed nested"), (other_operator, "changed graph")]:
        onnx.save(other, tmp_path / "b.onnx")
        result = ztfs("diff", tmp_path / "a.onnx", tmp_path / "b.onnx", check=False)
        assert result.returncode == 1 and says in result.stdout
    ztfs("diff", save(network(), tmp_path / "inline.onnx"), save(network(), tmp_path / "external.onnx", True))


def test_what_is_no_plain_tensor_is_named(ztfs, tmp_path):
    values, indices = (
        numpy_helper.from_array(np.ones(2, "f4"), "sparse"),
        numpy_helper.from_array(np.arange(2), "places"),
    )
    graph = helper.make_graph(
        [helper.make_node("LinearRegressor", ["x"], ["y"], domain="ai.onnx.ml", coefficients=[0.5] * 100)],
        *("g", [], [], [helper.make_tensor("words", TensorProto.STRING, [1], [b"word"])]),
        sparse_initializer=[helper.make_sparse_tensor(values, indices, [9])],
    )
    listing = json.loads(ztfs("ls", "--json", save(graph, tmp_path / "model.onnx")).stdout)
    assert {part["name"] for part in listing["left_out"]} == {"y.coefficients", "words", "sparse", "places"}


@pytest.mark.parametrize("name", ["FLOAT6E2M3", "FLOAT6E3M2"])
@pytest.mark.parametrize("count", [64, 65, 66, 67])
def test_every_six_bit_float(ztfs, tmp_path, name, count):
    data_type = getattr(TensorProto, name)
    codes = (np.arange(count, dtype="u1") + 5) % 64
    values = codes.view(helper.tensor_dtype_to_np_dtype(data_type))
    listed = TensorProto(name="listed", data_type=data_type, dims=[count], int32_data=codes.tolist())
    tensors = [numpy_helper.from_array(values, "raw"), listed]
    source = save(helper.make_graph([], "g", [], [], tensors), tmp_path / "model.onnx")
    for tensor in tensors:
        got = ztfs("cat", source, f".as/float32/{tensor.name}.bin", text=False).stdout
        assert got == numpy_helper.to_array(tensor).astype("f4").tobytes()


def test_another_format_names_the_graph_that_it_leaves_out(ztfs, tmp_path):
    source = save(network(), tmp_path / "model.onnx")
    assert "left out the ONNX graph" in ztfs("convert", source, tmp_path / "m.safetensors").stderr
    assert "graph" not in ztfs("convert", source, tmp_path / "m.tsar").stderr
