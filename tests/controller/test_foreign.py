import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from controller.foreign import load_network
from kilotick import Policy, Refusal, evaluate, measure_latency
from tests.controller.test_policy import edited, other_weights


def network(path, width=3, index_type=TensorProto.INT64, operator="Add", **saving):
    """Two inputs with dynamic axes, one of them an index into a table, and a scalar."""
    inputs = [
        helper.make_tensor_value_info("obs/joints", TensorProto.DOUBLE, [None, width]),
        helper.make_tensor_value_info("gait", index_type, ["batch"]),
        helper.make_tensor_value_info("gain", TensorProto.DOUBLE, []),
    ]
    nodes = [
        helper.make_node("MatMul", ["obs/joints", "weight"], ["hidden"]),
        helper.make_node("Cast", ["gait"], ["index"], to=TensorProto.INT64),
        helper.make_node("Gather", ["weight", "index"], ["bias"]),
        helper.make_node(operator, ["hidden", "bias"], ["mean"]),
        helper.make_node("Mul", ["mean", "gain"], ["torque"]),
    ]
    outputs = [helper.make_tensor_value_info(name, TensorProto.DOUBLE, None) for name in ("mean", "torque")]
    graph = helper.make_graph(
        nodes, "g", inputs, outputs, [numpy_helper.from_array(np.ones((3, 50)), "weight")]
    )
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 15)]), path, **saving
    )
    return path


@pytest.mark.parametrize("saving", [{}, {"save_as_external_data": True, "location": "weights.data"}])
def test_a_foreign_network_is_timed(tmp_path, saving):
    report = measure_latency(network(tmp_path / "theirs.onnx", **saving), seconds=0.2)
    assert 0 < report.ticks <= 200 and report.rate_hz == 1000
    assert report.inference_us.p50 > 0 and report.compute_us is None


def test_our_own_file_is_timed_at_its_trained_rate(tmp_path, arm_policy):
    (path := tmp_path / "ours.onnx").write_bytes(arm_policy.content)
    report = measure_latency(path, seconds=0.2)
    assert report.rate_hz == 50 and report.inference_us.p50 > 0


def test_nothing_else_takes_a_foreign_network(tmp_path):
    path = network(tmp_path / "theirs.onnx")
    for use in (Policy, evaluate, lambda path: measure_latency(path, "arm")):
        with pytest.raises(Refusal, match="no kilotick metadata"):
            use(path)


def test_a_cut_or_damaged_file_is_refused(tmp_path, arm_policy):
    path = network(tmp_path / "theirs.onnx")
    content = path.read_bytes()
    for length in (*range(0, len(content), 53), len(content) - 1):
        path.write_bytes(content[:length])
        with pytest.raises(Refusal, match="cut short"):
            measure_latency(path)
    path.write_bytes(edited(arm_policy, other_weights))
    with pytest.raises(Refusal, match="check vectors"):
        measure_latency(path)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"width": "features"}, r"does not run on inputs shaped .*\(1, 1\)"),
        ({"index_type": TensorProto.STRING}, r"gait .* is a tensor\(string\)"),
        ({"operator": "Homemade"}, "Homemade"),
    ],
)
def test_a_network_that_cannot_run_is_refused_with_the_cause(tmp_path, options, cause):
    with pytest.raises(Refusal, match=cause):
        load_network(network(tmp_path / "theirs.onnx", **options))
