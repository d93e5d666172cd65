"""Finding an arm's tool and joints, and limits that suit its size."""

import math
import re
from contextlib import closing
from typing import Any

import numpy as np

from controller.robot import Robot
from controller.urdf import MOVING, Urdf, UrdfJoint
from firmware_bridge.errors import Refusal
from sim.importer.draft import Draft, rounded
from sim.importer.workspace import Survey

FINGER = re.compile(r"finger|jaw|claw|knuckle", re.IGNORECASE)
TOOL = re.compile(r"tcp|tool|tip|grasp|effector|(\b|_)eef?(\b|_)", re.IGNORECASE)
JOINT_SPEED = 1.5
TOOL_SPEED = 1.6
"""In m/s, when one joint swings the whole length of the arm."""
SLIDING_SPEED = 0.3
SECONDS_TO_SPEED = 0.15
LENGTH_PER_CENTIMETRE = 0.65
"""The tolerance is a whole number of centimetres, one for each so many metres of arm."""
STEPS_PER_JOINT, STEPS = 36_000, (140_000, 250_000)
ONE_TURN = 3.1
"""Half of the range that fits an encoder's single turn."""
NARROW_BASE = 1.5 * math.pi
"""An arm that turns less cannot bring its back round to the goals, so it must learn to face them."""
MOST_JOINTS_FOR_POSTURES = 5
"""With seven, an arm that was led toward postures never came to rest on a goal."""
GUESSED_RANGE = {"continuous": ONE_TURN, "revolute": 1.57, "prismatic": 0.1}


def describe_arm(draft: Draft, tool: str | None) -> Robot:
    tool = tool or find_tool(draft.urdf)
    names = _choose_joints(draft, tool)
    length = _length(draft.urdf, tool)
    turning_speed = min(JOINT_SPEED, TOOL_SPEED / length)
    speeds = draft.speeds({n: SLIDING_SPEED if _slides(draft.urdf, n) else turning_speed for n in names})
    joints: list[dict[str, Any]] = [
        {"name": name, "max_speed": speed, "max_acceleration": rounded(speed / SECONDS_TO_SPEED)}
        | _range(draft, name)
        for name, speed in speeds.items()
    ]
    tolerance = max(1, round(length / LENGTH_PER_CENTIMETRE)) / 100
    unpowered = draft.robot([j | {"max_torque": 1} for j in joints], {}, tool=tool, task={"name": "reach"})
    with closing(Survey(unpowered)) as survey:
        loads, floor = survey.holding_torques(), survey.floor()
        region, start = survey.goal_region(floor, tolerance), survey.start_pose(floor)
        share = survey.self_collision_share(floor)
    draft.note(
        [tool] * bool(share),
        f"every goal tried has a pose free of collisions, but links may touch in {share:.0%} of all poses "
        "and nothing guards against that: narrow lower and upper to rule it out",
    )
    torques = _torques(draft, dict(zip(names, loads.tolist(), strict=True)))
    joints = [joint | {"max_torque": torques[joint["name"]]} for joint in joints]
    moving_tool = [joint for joint in joints if joint["name"] in _drivers(draft.urdf, tool)]
    sweep_s = max(min(j["upper"] - j["lower"], math.pi) / j["max_speed"] for j in moving_tool)
    seconds = float(max(5, round(2 * sweep_s)))
    task = {"name": "reach", "episode_seconds": seconds, "tolerance": tolerance, "rest_speed": 0.1}
    task |= region | {"joint_errors": True, "limit_cost": 0.5}
    first = moving_tool[0]
    narrow = not _slides(draft.urdf, first["name"]) and first["upper"] - first["lower"] < NARROW_BASE
    if narrow and len(moving_tool) <= MOST_JOINTS_FOR_POSTURES:
        task["posture_cost"] = 1.0
    steps = int(np.clip(STEPS_PER_JOINT * len(moving_tool), *STEPS))
    training = {
        "steps": steps,
        "lr_decay_steps": steps,
        "episode_seconds": rounded(0.6 * seconds),
        "gamma": 0.85,
    }
    safety = {"floor": floor, "start_pose": start}
    return draft.robot(joints, safety, tool=tool, task=task, training=training)


def find_tool(urdf: Urdf) -> str:
    """Take the link behind the most joints, short of a gripper's. Name, then distance, settles a tie."""
    chains = {link: urdf.moving_above(link) for link in urdf.links}
    chains = {link: chain for link, chain in chains.items() if not any(map(_grips, chain))}
    longest = max(map(len, chains.values()))
    ends = [link for link, chain in chains.items() if len(chain) == longest]
    if not longest:
        raise Refusal("the URDF has no joint to drive, or only a gripper's: name the tool link with --tool")
    if len({chains[link][-1].name for link in ends}) > 1:
        raise Refusal(f"the URDF has several ends ({', '.join(ends)}): name the tool link with --tool")

    def likelihood(link: str) -> tuple[bool, float]:
        last_joint = urdf.frame_of(chains[link][-1].child)
        return bool(TOOL.search(link)), float(np.linalg.norm((urdf.frame_of(link) - last_joint)[:3, 3]))

    return max(ends, key=likelihood)


def _choose_joints(draft: Draft, tool: str) -> list[str]:
    """Drive what moves the tool, and a gripper that turns. Hold the rest."""
    urdf = draft.urdf
    if not (chain := urdf.moving_above(tool)):
        raise Refusal(f"no joint moves the tool link '{tool}': name another with --tool")
    hand = urdf.carried_by(chain[-1].name)
    driven = _drivers(urdf, tool) | {
        name
        for name, joint in urdf.joints.items()
        if joint.parent in hand and joint.kind in MOVING and not joint.mimic and not _slides(urdf, name)
    }
    for name in driven:
        if urdf.joints[name].mimic:
            raise Refusal(f"{name} is mimicked and mimics another: make each <mimic> name the driven joint")
        if _slides(urdf, name) and draft.wiring.model.protocol != "native":
            raise Refusal(f"{name} slides, and only a native board reports metres: use --bus native")
    followers = [joint.name for joint in chain if joint.mimic]
    draft.note(followers, "mimics another joint, so it follows that one and has no motor")
    draft.note(draft.fix_all_but({*driven, *followers}), f"does not move {tool}, so it is held rigid at 0")
    return draft.urdf.base_first(sorted(driven))


def _drivers(urdf: Urdf, tool: str) -> set[str]:
    return {joint.mimic.leader if joint.mimic else joint.name for joint in urdf.moving_above(tool)}


def _torques(draft: Draft, loads: dict[str, float]) -> dict[str, float]:
    # A joint that bears no weight must still swing the arm.
    least = max(*loads.values(), 0.4) / 4
    torques = draft.torques({name: 3 * max(load, least) for name, load in loads.items()})
    for name, load in loads.items():
        draft.note(
            [name] * (load > torques[name]),
            f"the arm's weight takes up to {load:.3g} and the drive gives {torques[name]:g}: "
            "choose a stronger servo, or raise max_torque",
        )
    return torques


def _range(draft: Draft, name: str) -> dict[str, Any]:
    kind, stops = draft.urdf.joints[name].kind, draft.urdf.stops(name)
    guess = GUESSED_RANGE[kind]
    lower, upper = stops or (-guess, guess)
    values: dict[str, Any] = {}
    if kind == "continuous":
        draft.note(
            [name],
            f"is continuous, and an arm joint needs ends, so it keeps within {guess}: set lower and upper",
        )
    elif not stops:
        draft.note(
            [name], f"the URDF's limits leave no range, so {guess} either way is a guess: set lower and upper"
        )
        values["calibrated"] = False
    if not draft.wiring.model.any_motor:
        middle = (lower + upper) / 2
        if upper - lower > 2 * ONE_TURN:
            lower, upper = middle - ONE_TURN, middle + ONE_TURN
            draft.note([name], "the range is more than the servo's one turn, so lower and upper are narrower")
        values["zero"] = round(math.pi - (middle if max(-lower, upper) > ONE_TURN else 0), 8)
    return values | {
        "lower": math.ceil(lower * 1e6 - 1e-3) / 1e6,
        "upper": math.floor(upper * 1e6 + 1e-3) / 1e6,
    }


def _grips(joint: UrdfJoint) -> bool:
    """A link named gripper is often the whole hand, which the wrist turns."""
    return "grip" in joint.name.lower() or bool(FINGER.search(f"{joint.name} {joint.child}"))


def _slides(urdf: Urdf, name: str) -> bool:
    return urdf.joints[name].kind == "prismatic"


def _length(urdf: Urdf, tool: str) -> float:
    """Return the distance from the first joint to the tool, by way of each joint between."""
    chain = urdf.moving_above(tool)
    places = np.array([urdf.frame_of(link)[:3, 3] for link in (*(joint.child for joint in chain), tool)])
    strokes = [np.ptp(urdf.stops(joint.name) or 0.1) for joint in chain if joint.kind == "prismatic"]
    length = float(np.linalg.norm(np.diff(places, axis=0), axis=-1).sum() + sum(strokes))
    if length < 1e-3:
        raise Refusal(
            f"link '{tool}' lies on its joints, so they cannot move it: add a link at the tip, for --tool"
        )
    return length
