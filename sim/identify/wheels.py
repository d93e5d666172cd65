"""The wheels' true size, from how far a pose feed saw the base go while they turned."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import least_squares

from controller.body import WheeledBase
from controller.log_reader import Log
from controller.robot import Robot
from controller.robot_file import changed, with_plant
from firmware_bridge.motors import Array
from sim.identify.servos import CLEARLY_MOVED, Estimate
from sim.identify.windows import stretches
from sim.physical_urdf import modelled_wheel_radius

SPAN_S = 3.0
"""Long beside the gaps in a feed, which odometry fills."""
SHORTEST_RAD = 1.0
LARGEST_RATIO = 2.0
SLIP_M = 0.02
"""A larger mismatch is taken for a skid or a jump of the feed, and counts for less."""
FEWEST_SPANS = 3
DETERMINED = 0.01


def spans_of(log: Log, count: int, random: np.random.Generator) -> list[tuple[float, Array]]:
    """Return pairs of displacements: of wheels of radius 1 along the feed's heading, and by the feed.

    The heading is the feed's, so a wrong track width does not pass for a wrong radius.
    """
    if not ((base := log.robot.base) and log.pose_feed):
        return []
    forward, spans = WheeledBase(log.robot, base).twist_of_wheels[:, 0] / base.wheel_radius, []
    for ticket, rows in stretches(log, SPAN_S, count, random):
        heading = np.unwrap(rows["pose"][:, 2])
        heading = (heading[1:] + heading[:-1]) / 2
        rolled = np.diff(rows["position"] @ forward) @ np.column_stack([np.cos(heading), np.sin(heading)])
        if np.linalg.norm(rolled) > SHORTEST_RAD:
            spans.append((ticket, np.array([rolled, rows["pose"][-1, :2] - rows["pose"][0, :2]])))
    return spans


def fit_radius(spans: Sequence[Array], prior: float) -> Estimate:
    if len(spans) < FEWEST_SPANS:
        return Estimate(prior, None)
    found = least_squares(
        lambda radius: _mismatch(spans, radius[0]).ravel(), [prior], loss="soft_l1", f_scale=SLIP_M
    )
    radius = float(found.x[0])
    spread = float(np.sqrt(2 * found.cost / (len(spans) - 1) / np.square(np.array(spans)[:, 0]).sum()))
    # A feed that stands still, or counts in other units, says nothing about wheels.
    plausible = 1 / LARGEST_RATIO < radius / prior < LARGEST_RATIO
    if plausible and spread < max(DETERMINED * prior, abs(radius - prior) / CLEARLY_MOVED):
        return Estimate(radius, spread)
    return Estimate(prior, None)


def with_radius(robot: Robot, radius: float) -> Robot:
    """Return the robot with both its odometry and its simulated wheels at `radius`."""
    assert robot.base
    measured = changed(robot, "the fit", base=robot.base.model_dump() | {"wheel_radius": radius})
    return with_plant(measured, {"wheel_radius_scale": round(radius / modelled_wheel_radius(measured), 5)})


def travel_error(spans: Sequence[Array], radius: float) -> float:
    return float(np.sqrt(np.square(_mismatch(spans, radius)).sum(-1).mean()))


def _mismatch(spans: Sequence[Array], radius: float) -> Array:
    rolled, seen = np.swapaxes(spans, 0, 1)
    metres: Array = radius * rolled - seen
    return metres
