"""The example bus, found through its entry point as it would be once installed."""

import ast
import os
import tomllib
from pathlib import Path

import numpy as np
import pytest

import kilotick
from controller.loop import Orders
from firmware_bridge import registry
from sim.virtual import VirtualRig
from tests import support

pytestmark = pytest.mark.real_time

EXAMPLE = Path(__file__).parents[2] / "examples/custom_bus"
ORDERS = Orders(random_goals=True, seed=0, seconds=1)


@pytest.fixture
def robot(tmp_path, monkeypatch):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    info = tmp_path / f"{project['name'].replace('-', '_')}-{project['version']}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\n")
    ((group, entries),) = project["entry-points"].items()
    (info / "entry_points.txt").write_text(
        f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in entries.items())
    )
    for folder in (EXAMPLE, tmp_path):
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    yield kilotick.load_robot(EXAMPLE / "robot.toml")
    registry.driver_class.cache_clear()
    registry.servo_model.cache_clear()


def test_it_is_unknown_until_it_is_installed():
    with pytest.raises(kilotick.Refusal, match="unknown protocol 'wheelboard'"):
        kilotick.load_robot(EXAMPLE / "robot.toml")


def test_it_uses_public_names_only():
    nodes = list(ast.walk(ast.parse((EXAMPLE / "wheelboard.py").read_text())))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert modules == {"math", "binascii", "collections.abc", "numpy", "kilotick"}


def test_the_loop_drives_the_base_forward_and_brakes(robot):
    rig = VirtualRig(robot)
    run = rig.run(support.constant_policy(robot, [0.2, 0.0]), ORDERS)
    rig.clock.sleep(0.3)
    truth = rig.bench.plant.truth(0)
    assert (run.summary.stopped_by, run.summary.stale) == (None, 0)
    assert truth.pose == pytest.approx([0.2, 0, 0], abs=0.02)
    assert run.rows["position"][-1] == pytest.approx(truth.position, abs=0.1)
    assert np.abs(truth.velocity).max() < 0.05


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda device: device.raise_alarm(1), "(right_wheel) reports an alarm"),
        (lambda device: device.brown_out(0), "it restarted"),
        (lambda device: device.silent.add(0), "(left_wheel) fell silent"),
        (lambda device: setattr(device, "ignores_goals", True), "its watchdog tripped"),
    ],
)
def test_each_fault_stops_both_wheels(robot, fault, cause):
    rig = VirtualRig(robot)
    device = rig.bench.wires[0].device
    policy = support.constant_policy(robot, [0.2, 0.0])
    run = rig.run(policy, ORDERS, lambda row: row["slot"] == 20 and fault(device))
    assert cause in run.summary.stopped_by
    assert [shaft.goal for shaft in rig.bench.shafts] == [0, 0]


def test_the_command_line_runs_it_on_the_emulator(robot, tmp_path):
    slow = (EXAMPLE / "robot.toml").read_text().replace("rate_hz = 50", "rate_hz = 10")
    (path := tmp_path / "robot.toml").write_text(slow)
    policy = support.constant_policy(kilotick.load_robot(path), [0.2, 0.0])
    (tmp_path / "policy.onnx").write_bytes(policy.content)
    words = ["run", tmp_path / "policy.onnx", "--robot", path, "--emulate", "--log", tmp_path / "run.mcap"]
    support.kilotick(*words, "--seconds", 0.6)
    position = kilotick.read_log(tmp_path / "run.mcap")["position"]
    assert (position[-1] - position[0] > 1).all()
