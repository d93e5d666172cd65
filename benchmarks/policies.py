"""Policies for benchmarks."""

import tempfile
from functools import cache

import onnx

import kilotick
from controller.rewire import rewired
from controller.robot_file import changed


@cache
def briefly_trained() -> kilotick.Policy:
    """The arm's default network. What it has learnt does not change how long it takes."""
    with tempfile.TemporaryDirectory() as run:
        kilotick.train("arm", out=run, steps=3000, settings={"eval_episodes": 1})
        return kilotick.load_run(run)


def retimed(policy: kilotick.Policy, rate_hz: float) -> kilotick.Policy:
    """Relabel a policy with another rate. Its actions are speeds, so they keep their meaning."""
    robot = changed(policy.description.robot, "--rate", rate_hz=rate_hz)
    model = onnx.load_from_string(policy.content)
    model.metadata_props[0].value = policy.description.model_copy(update={"robot": robot}).model_dump_json()
    return kilotick.Policy(model.SerializeToString())


def on_bus(robot: kilotick.Robot, protocol: str | None) -> kilotick.Robot:
    return robot if protocol in (None, robot.buses[0].protocol) else rewired(robot, protocol)
