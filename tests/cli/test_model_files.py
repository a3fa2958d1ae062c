"""Model-local functions, and the ways in which files list nodes and weights."""

import numpy as np
import onnx
import pytest
from conftest import RefusedError
from text_models import agree, floats, parse

FUNCTION = '<domain: "local", opset_import: ["" : 18, "local" : 1]>\n'


def test_functions_pass_attributes_on_and_may_lack_inputs(quench):
    model = parse(f"""g (float[n, 3, 2] x) => (float[n, 3, 2] y, float[n, 3, 2] z) {{
        y = local.Outer<along = 1>(x)
        z = local.Outer(x)
    }}
    {FUNCTION} Outer <along: int = 0> (x) => (y) {{ y = local.Inner<which = @along>(x) }}
    {FUNCTION} Inner <which> (x, low) => (y) {{
        s = Softmax<axis: int = @which>(x)
        y = Clip(s, low)
    }}""")
    agree(quench, model, [{"x": floats(4, 3, 2)}])


def test_a_function_that_calls_itself_or_a_custom_operator_is_refused(quench):
    caller = "g (float[2] x) => (float[2] y) { y = local.F(x) }\n" + FUNCTION
    with pytest.raises(RefusedError, match="nested more than"):
        quench.compile(quench.save(parse(caller + "F (x) => (y) { y = local.F(x) }")))
    with pytest.raises(RefusedError, match=r"local\.Secret \(1 node\)"):
        quench.compile(quench.save(parse(caller + "F (x) => (y) { y = local.Secret(x) }")))


def test_nodes_may_come_out_of_order(quench):
    model = parse("g (float[3] x) => (float[3] y) { y = Add(a, b) b = Sin(a) a = Neg(x) }")
    agree(quench, model, [{"x": floats(3)}])
    with pytest.raises(RefusedError, match="nothing defines"):
        quench.compile(quench.save(parse("g (float[3] x) => (y) { y = Neg(a) a = Add(x, y) }")))


def test_sparse_initializers_are_read(quench):
    model = parse("g (float[2, 3] x) => (float[2, 3] y) { y = Add(x, w) }")
    values = onnx.numpy_helper.from_array(np.array([5, 7], np.float32), "w")
    indices = onnx.numpy_helper.from_array(np.array([[0, 1], [1, 2]]), "indices")
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2, 3]))
    agree(quench, model, [{"x": floats(2, 3)}])


def test_external_data_may_lie_beyond_four_gigabytes(quench):
    model = parse("g (float[3] x) => (float[3] y) { y = Add(x, w) }")
    weights = model.graph.initializer.add(name="w", data_type=1, dims=[3], data_location=1)
    weights.external_data.add(key="location", value="far.data")
    weights.external_data.add(key="offset", value=str(5 << 30))
    path = quench.save(model)
    with path.with_name("far.data").open("wb") as file:
        file.seek(5 << 30)
        file.write(floats(3).tobytes())
    got = quench.run(quench.compile(path), {"x": floats(3)})
    path.with_name("far.data").unlink()
    np.testing.assert_array_equal(got["y"], 2 * floats(3))


def test_an_input_with_an_initializer_is_a_constant_unless_its_shape_is_given(quench):
    model = parse("g (float[2] x, float[2] w = {1, 2}) => (float[2] y) { y = Mul(x, w) }")
    compiled = agree(quench, model, [{"x": floats(2)}])
    with pytest.raises(RefusedError, match="--shape w=2"):
        quench.run(compiled, {"x": floats(2), "w": floats(2)})
    agree(quench, model, [{"x": floats(2), "w": floats(2)}], "--shape", "w=2")


def test_a_git_lfs_pointer_is_named_wherever_it_stands(quench, tmp_path):
    pointer = tmp_path / "pointer.qnch"
    pointer.write_text("version https://git-lfs.github.com/spec/v1\n")
    model = parse("g (float[1, 1] x) => (float[1, 1] y) <float[1, 1] w = {2}> { y = MatMul(x, w) }")
    calibrated = ["inspect", quench.save(model), "--quant", "int8-static", "--stats", pointer]
    model.graph.initializer[0].ClearField("float_data")
    model.graph.initializer[0].data_location = 1
    model.graph.initializer[0].external_data.add(key="location", value=pointer.name)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    for words in (["inspect", pointer], ["inspect", tmp_path / "model.onnx"], calibrated):
        assert "git lfs pull" in quench.attempt(*words).stderr


def test_a_module_that_only_the_names_of_nodes_show_can_be_named(quench):
    model = parse("g (float[1, 1] x) => (float[1, 1] y) <float[1, 1] w = {2}> { y = MatMul(x, w) }")
    model.graph.node[0].name = "/encoder/layer.0/dense/MatMul"
    flags = [
        "--quant",
        "int8",
        "--keep-float",
        "encoder.layer.0.*",
        "--why",
        "encoder.layer.0.dense",
    ]
    assert "--keep-float" in quench("inspect", quench.save(model), *flags)
