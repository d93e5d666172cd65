"""What is checked on the live bus before torque comes on. Nothing here writes to a motor."""

from collections.abc import Callable

import numpy as np

from controller.clock import Clock
from controller.drives import Drives
from controller.robot import Robot
from controller.urdf import Urdf
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Array

PROBES, MOST_PROBES = 8, 100
PROBING_NS = 30_000_000
TURNAROUND_NS = 150_000
PROBE_PATIENCE_NS = 100_000_000
START_MARGIN = 0.1
"""How far past a limit a joint may start. A sagging arm rests a little outside its range."""


def probe(drives: Drives, clock: Clock) -> tuple[list[bytes], int, float]:
    """Return a state reply, its quickest round trip in ns, and the busiest tick's bus seconds."""
    answered = []
    enough_at = clock.now() + PROBING_NS
    for count in range(MOST_PROBES):
        # A fast bus is asked more often, since at its rates a cold processor's round trips mislead.
        if (asked_at := clock.now()) > enough_at and count >= PROBES:
            break
        if replies := drives.exchange(asked_at + PROBE_PATIENCE_NS):
            answered.append((replies, drives.received_at - asked_at))
    if not answered:
        raise Refusal("the motors answer one by one but not together: check the cable, and for repeated ids")
    round_trip = min(duration for _, duration in answered)
    wire_s = {driver: driver.cycle_seconds(driver.motors, driver.link.baud) for driver in drives.drivers}
    bus_s = max(max(driver.round_trips * round_trip * 1e-9, wire_s[driver]) for driver in wire_s)
    # A busy machine inflates the measurement, and the loop must never sleep past a reply.
    on_the_wire = round(max(wire_s[driver] / driver.round_trips for driver in wire_s) * 1e9)
    return answered[-1][0], min(round_trip, on_the_wire + TURNAROUND_NS), bus_s


def check_pose(robot: Robot, position: Array) -> None:
    lower, upper = robot.position_limits
    for index in np.flatnonzero(~((position >= lower - START_MARGIN) & (position <= upper + START_MARGIN))):
        unit = Urdf(robot.urdf_xml).units(robot.joint_names[index])["position"]
        raise Refusal(
            f"{robot.joint_names[index]}: position {position[index]:.2f} {unit} is outside "
            f"[{lower[index]:.2f}, {upper[index]:.2f}]. Move it by hand, or correct its sign and zero"
        )


def quickest_ns(clock: Clock, compute: Callable[[], object]) -> int:
    durations = []
    for _ in range(PROBES):
        started = clock.now()
        compute()
        durations.append(clock.now() - started)
    return min(durations)


def check_budget(robot: Robot, bus_s: float, compute_s: float) -> None:
    needed = bus_s + compute_s
    if needed > robot.period_s:
        raise Refusal(
            f"{robot.rate_hz:g} Hz cannot be met: a tick needs {needed * 1000:.2f} ms as measured "
            f"({bus_s * 1000:.2f} ms on the bus and {compute_s * 1000:.2f} ms to compute). "
            f"Run at {int(1 / needed)} Hz or less, or lower the adapter's latency timer, the servos' return "
            "delay or the network's size"
        )
