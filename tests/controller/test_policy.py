import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

from kilotick import Policy, Refusal


def edited(policy, edit):
    model = onnx.load_from_string(policy.content)
    edit(model)
    return model.SerializeToString()


def test_e3_shapes(arm_policy):
    n = len(arm_policy.observation)
    assert arm_policy(np.zeros(n)).shape == (7,)
    assert arm_policy([0.0] * n) == pytest.approx([0.6, -0.3, 0.3, -0.3, 0.3, 0.3, 0.6], abs=1e-6)
    assert arm_policy(np.zeros((1, n))).shape == (1, 7)
    assert arm_policy(np.zeros((64, n))).shape == (64, 7)
    with pytest.raises(Refusal, match=rf"takes {n} values.*\({n + 1},\)"):
        arm_policy(np.zeros(n + 1))


def test_a_result_is_not_overwritten_by_the_next_call(arm_policy):
    assert not np.shares_memory(arm_policy(arm_policy.observation), arm_policy.action)


def test_a_file_cut_anywhere_is_refused(arm_policy):
    for length in range(0, len(arm_policy.content), 97):
        with pytest.raises(Refusal, match=r"cut short|no kilotick metadata"):
            Policy(arm_policy.content[:length])


def newer_format(model):
    model.metadata_props[0].value = json.dumps(json.loads(model.metadata_props[0].value) | {"format": 7})


def other_weights(model):
    bias = next(tensor for tensor in model.graph.initializer if tensor.name == "bias_1")
    bias.raw_data = bytes(len(bias.raw_data))


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda model: model.ClearField("metadata_props"), "no kilotick metadata"),
        (lambda model: setattr(model, "ir_version", 99), "newer ONNX IR"),
        (newer_format, "format 7"),
        (other_weights, "check vectors"),
    ],
)
def test_a_foreign_or_changed_file_is_refused(arm_policy, edit, cause):
    with pytest.raises(Refusal, match=cause):
        Policy(edited(arm_policy, edit))


def test_onnxruntime_keeps_no_device_id_and_no_queue_of_reports(arm_policy, tmp_path):
    (policy := tmp_path / "policy.onnx").write_bytes(arm_policy.content)
    (home := tmp_path / "home").mkdir()
    clean = {"HOME": str(home), "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    script = f"import kilotick; kilotick.Policy({str(policy)!r})([0.0] * {len(arm_policy.observation)})"
    subprocess.run([sys.executable, "-c", script], env=clean, check=True)
    assert not list(home.iterdir())
