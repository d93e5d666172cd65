"""The same mechanism on another bus, so that one policy can be tried through each."""

from typing import Any

from controller.robot import Robot
from controller.robot_file import changed
from firmware_bridge.errors import Refusal
from firmware_bridge.registry import driver_class, servo_model


def rewired(robot: Robot, protocol: str, servo: str | None = None, baud: int | None = None) -> Robot:
    """Return `robot` on as many buses of `protocol` as it needs: by default its first model, at top speed."""
    driver = driver_class(protocol)
    model = servo_model(servo) if servo else driver.models[0]
    if model.protocol != protocol:
        raise Refusal(f"{model.name} does not speak {protocol}")
    ids = model.ids or driver.ids
    joints: list[dict[str, Any]] = []
    for index, joint in enumerate(robot.joints):
        bus, place = divmod(index, len(ids))
        wiring = {"servo": model.name, "bus": f"bus{bus + 1}", "id": ids[place], "brake": True}
        limits = {
            "max_torque": joint.torque_limit if model.any_motor else None,
            "max_speed": joint.max_speed
            if model.any_motor
            else min(joint.max_speed, 0.9 * model.no_load_speed),
            "counts_per_turn": joint.counts_per_turn or 4096,
        }
        joints.append(joint.model_dump() | wiring | limits)
    names = dict.fromkeys(joint["bus"] for joint in joints)
    buses = [{"name": name, "protocol": protocol, "baud": baud or max(driver.bauds)} for name in names]
    return changed(robot, f"{robot.name} on {protocol}", joints=joints, buses=buses)
