"""Fitting what the joints' own measurements show: delay, gain, friction, payload and backlash."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import approx_fprime, least_squares

from controller.robot import Robot
from controller.tasks.task import Flags
from controller.urdf import Urdf
from firmware_bridge.motors import Array
from sim.identify.rollouts import Rollouts
from sim.identify.windows import LONGEST_DELAY_S, SAMPLES, Window, reported
from sim.plant import physics_step

NAMES = ("delay_ms", "gain", "friction", "payload_kg", "backlash_rad")
DETERMINED = 0.1
"""The largest standard error that counts as knowing a parameter, on its logarithmic scale."""
CLEARLY_MOVED = 4
"""A vaguer estimate still counts if it lies this many standard errors from the prior value."""
NUDGE = 0.02
"""Large enough to see past the ripple that dry friction puts on the errors."""
ROUNDS = (12, 3, 3)
"""The optimiser's steps in each round. The first finds the neighbourhood, on smoothed commands."""
LAST_ROUND = 3
LEAPS = 4


class Estimate(NamedTuple):
    value: float
    standard_error: float | None
    """None if the data cannot determine the parameter. Then `value` is the prior one."""


class ServoFit:
    """Robust least squares, on the logarithm of each parameter plus an offset that makes zero ordinary."""

    def __init__(self, robot: Robot, rollouts: Rollouts, windows: Sequence[Window]) -> None:
        self._robot, self._rollouts, self._windows = robot, rollouts, windows
        urdf = Urdf(robot.urdf_xml)
        mass = max(sum(map(urdf.mass, urdf.links)), 0.1)
        self._offsets = np.array([50, 0, 1, mass / 4, 0.02])
        self._prior = np.array([getattr(robot.plant, name) for name in NAMES])
        self._least = np.array([0, 0.02, 0, 0, 0])
        self._most = np.array([LONGEST_DELAY_S * 1000, 4, 100, 30 * mass, 0.5])
        self._step_ms = physics_step(robot) * 1000
        models = [joint.model for joint in robot.joints]
        self._resolution = np.array([[m.position_step, m.velocity_step, m.torque_step] for m in models]).T
        self._reported = reported(windows)
        self._smoothed = False
        self._rolled_out = lru_cache(2 * LEAPS + 1)(self._roll_out)

    def solve(self, on_progress: Callable[[float], object]) -> dict[str, Estimate]:
        values, free = self._prior.clip(self._least, self._most), np.ones(len(NAMES), bool)
        for done, steps in enumerate(ROUNDS, 1):
            self._smoothed = done == 1
            values, slopes = self._improved(values, free, steps)
            if not self._smoothed:
                values = self._with_best_delay(values, slopes)
            on_progress(done / (len(ROUNDS) + 1))
        spread = _standard_errors(slopes, self._residuals(values), len(self._windows))
        moved = np.abs(np.log((values + self._offsets) / (self._prior + self._offsets)))
        known = spread < np.maximum(DETERMINED, moved / CLEARLY_MOVED)
        values, free = np.where(known, values, self._prior), known & (np.array(NAMES) != "delay_ms")
        if free.any():
            values = self._improved(values, free, LAST_ROUND)[0]
        errors = spread * (values + self._offsets)
        return {
            name: Estimate(float(value), float(error) if is_known else None)
            for name, value, error, is_known in zip(NAMES, values, errors, known, strict=True)
        }

    def cost(self, errors: Array) -> float:
        """Return what the last round minimised, for errors on other windows."""
        return float(np.square(self._softened(errors)).mean())

    def _improved(self, values: Array, free: Flags, steps: int) -> tuple[Array, Array]:
        """Return better values, and the residuals' slopes along the free ones."""
        errors = self._errors(values)
        # Each signal counts by how well it can be explained, so no unit and no odd joint outweighs the rest.
        self._weights = self._reported / np.hypot(np.abs(errors).mean((0, 1)), self._resolution / 2)
        origin, offsets = (values + self._offsets)[free], self._offsets[free]

        def values_at(point: Array) -> Array:
            changed = values.copy()
            changed[free] += origin * np.expm1(point)
            return changed.clip(min=0)

        def residuals(point: Array) -> Array:
            return self._residuals(values_at(point))

        def slopes(point: Array) -> Array:
            return np.reshape(approx_fprime(point, residuals, NUDGE), (-1, len(point)))

        bounds = [np.log((limit[free] + offsets) / origin) for limit in (self._least, self._most)]
        start = np.clip(np.zeros(len(origin)), *bounds)
        found = least_squares(
            residuals, start, slopes, bounds, "dogbox", ftol=2e-3, xtol=1e-3, max_nfev=steps
        )
        return values_at(found.x), found.jac

    def _with_best_delay(self, values: Array, slopes: Array) -> Array:
        """Try whole steps of the physics up to a period either way, in case this is a false minimum."""
        delays = values[0] + np.linspace(-1000, 1000, 2 * LEAPS + 1) * self._robot.period_s
        delays = np.unique((np.rint(delays / self._step_ms) * self._step_ms).clip(0, self._most[0]))
        candidates = np.column_stack([delays, np.tile(values[1:], (len(delays), 1))])
        residuals = np.column_stack([self._residuals(candidate) for candidate in candidates])
        # Judge each by what would be left once the other parameters had followed.
        left = residuals - slopes[:, 1:] @ np.linalg.lstsq(slopes[:, 1:], residuals, rcond=None)[0]
        best: Array = candidates[np.square(left).sum(0).argmin()]
        return best

    def _residuals(self, values: Array) -> Array:
        return self._softened(self._errors(values)).ravel()

    def _softened(self, errors: Array) -> Array:
        """The square of this grows as the error's square at first, and then only in proportion to it."""
        weighted = errors * self._weights
        softened: Array = weighted * np.sqrt(2 / (1 + np.hypot(1, weighted)))
        return softened

    def _errors(self, values: Array) -> Array:
        return self._rolled_out(tuple(values.tolist()), self._smoothed)

    def _roll_out(self, values: tuple[float, ...], smoothed: bool) -> Array:
        settings = self._robot.plant.model_copy(update=dict(zip(NAMES, values, strict=True)))
        return self._rollouts.errors(self._windows, settings, smoothed)


def _standard_errors(slopes: Array, residuals: Array, windows: int) -> Array:
    """A window's errors go together, so each window counts as one observation.

    The scatter between windows shows a poor model, and the slopes alone a parameter without effect.
    """
    count = slopes.shape[1]
    inverse = np.linalg.inv(slopes.T @ slopes + 1e-6 * np.eye(count))
    pulls = (slopes * residuals[:, None]).reshape(windows, -1, count).sum(1) @ inverse
    spread: Array = np.sqrt(np.maximum(np.square(pulls).sum(0), SAMPLES * np.diag(inverse)))
    return spread
