"""Building the ONNX file, and proving that it equals the actor before it is written."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, checker, helper, numpy_helper

from controller.policy import INPUT, OUTPUT, Policy
from controller.policy_description import METADATA_KEY, PolicyDescription, Signal, TaskCheck, task_checks
from controller.robot import Robot
from controller.spaces import Spaces
from export.actor import OBSERVATION_CLIP, Actor
from firmware_bridge.errors import Fault
from firmware_bridge.motors import Array

IR_VERSION, OPSET = 8, 17
TOLERANCE = 1e-5
"""Of each action's half-range, on real observations. Extreme ones get ten times as much."""
CHECK_VECTORS = 8
COMPARED = 1024
"""How many observations to check a policy on."""


@dataclass(frozen=True)
class Subject:
    """What the actor was trained on."""

    spaces: Spaces
    robot: Robot | None
    env: str | None
    provenance: dict[str, Any]
    task_checks: list[TaskCheck] | None = None
    """From the time of training. Without them, they are made from the task as it is now."""


def checked_policy(
    actor: Actor, subject: Subject, observations: Array, tolerance: float = TOLERANCE
) -> tuple[Policy, float]:
    """Return the actor as a policy, with its largest difference from torch on `observations`.

    Raise Fault unless onnxruntime agrees with torch on those and on extremes of them.
    """
    if not all(tensor.isfinite().all() for layer in actor.layers for tensor in layer):
        raise Fault("the actor's weights are not finite, so nothing was written: train again")
    if not len(observations := actor.without_ties(observations)):
        raise Fault("the policy rates its commands all alike, so nothing was written: train for longer")
    policy = Policy(serialise(actor, subject, observations[:CHECK_VECTORS]))
    half_range = subject.spaces.half_range
    extremes = actor.without_ties(_extremes(observations, clipped=actor.observation_clip <= OBSERVATION_CLIP))
    errors = [np.abs(policy(inputs) - actor(inputs)) for inputs in (observations, extremes)]
    for error, allowed in zip(errors, (tolerance, 10 * tolerance), strict=True):
        # float32 cannot resolve a narrow range that lies far from zero any better than this.
        if not (
            error <= allowed * half_range + np.spacing(np.abs(subject.spaces.high).astype(np.float32))
        ).all():
            raise Fault(f"onnxruntime differs from torch by {error.max():.2g}, so nothing was written")
    return policy, float(errors[0].max())


def serialise(actor: Actor, subject: Subject, check_observations: Array) -> bytes:
    choices = {} if actor.commands is None else {"commands": actor.commands.tolist()}
    description = PolicyDescription(
        observations=[Signal(name=name, unit=unit) for name, unit in subject.spaces.observations.items()],
        actions=[Signal(name=name, unit=unit) for name, unit in subject.spaces.actions.items()],
        action_low=subject.spaces.low.tolist(),
        action_high=subject.spaces.high.tolist(),
        action_scale=actor.action_scale.tolist(),
        hidden=[len(bias) for _, bias in actor.layers[:-1]],
        robot=subject.robot,
        env=subject.env,
        provenance=subject.provenance | choices,
        check_observations=check_observations.tolist(),
        check_actions=actor(check_observations).tolist(),
        task_checks=subject.task_checks or (task_checks(subject.robot) if subject.robot else []),
    )
    nodes, constants = _network(actor)
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", len(signals)])]
        for name, signals in ((INPUT, subject.spaces.observations), (OUTPUT, subject.spaces.actions))
    ]
    model = helper.make_model(
        helper.make_graph(nodes, "actor", ends[0], ends[1], constants),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="kilotick",
    )
    helper.set_model_props(model, {METADATA_KEY: description.model_dump_json()})
    checker.check_model(model)
    content: bytes = model.SerializeToString()
    return content


def _network(actor: Actor) -> tuple[list[NodeProto], list[TensorProto]]:
    nodes: list[NodeProto] = []
    constants: list[TensorProto] = []

    def then(operator: str, operands: dict[str, Any], dtype: Any = np.float32, **attributes: Any) -> None:
        source = nodes[-1].output[0] if nodes else INPUT
        constants.extend(numpy_helper.from_array(np.array(v, dtype), k) for k, v in operands.items())
        nodes.append(
            helper.make_node(operator, [source, *operands], [f"{operator}_{len(nodes)}"], **attributes)
        )

    def clip(name: str, bound: float) -> None:
        if bound < math.inf:
            then("Clip", {f"{name}_least": -bound, f"{name}_most": bound})

    then("Sub", {"observation_mean": actor.mean.numpy()})
    then("Mul", {"observation_inverse_deviation": actor.inverse_deviation.numpy()})
    clip("observation", actor.observation_clip)
    for index, (weight, bias) in enumerate(actor.layers):
        then("Gemm", {f"weight_{index}": weight.numpy(), f"bias_{index}": bias.numpy()}, transB=1)
        if index == len(actor.layers) - 1:
            break
        if actor.activation == "silu":
            then("Sigmoid", {})
            then("Mul", {})
            nodes[-1].input.append(nodes[-2].input[0])
        else:
            then(actor.activation.title().replace("_", ""), {})
    if actor.commands is None:
        clip("output", actor.output_clip)
        then("Tanh", {})
        then("Mul", {"action_scale": actor.action_scale.numpy()})
        then("Add", {"action_centre": actor.centre.numpy()})
    else:
        then("Reshape", {"scores_by_network": [0, -1, len(actor.commands)]}, np.int64)
        then("ReduceMin", {}, axes=[1], keepdims=0)
        then("ArgMax", {}, axis=1, keepdims=0)
        then("Gather", {"commands": actor.commands.numpy()})
        nodes[-1].input.reverse()
    nodes[-1].output[0] = OUTPUT
    return nodes, constants


def _extremes(observations: Array, clipped: bool) -> Array:
    """Zeros, and real observations scaled from next to nothing to far beyond any sensor.

    Without a tight clip, rounding grows with the input, and huge inputs would compare nothing else.
    """
    factors = (0, 1e-30, -1, 10, -1e3, 1e6, 1e30) if clipped else (0, 1e-30, -1, 3)
    sample = observations[:64].astype(float)
    return np.concatenate([(sample * factor).clip(-1e30, 1e30) for factor in factors])
