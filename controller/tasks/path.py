"""A point that moves smoothly through timed places."""

import numpy as np

from firmware_bridge.motors import Array

KNOTS_A_RADIAN = 8


class TimedPath:
    """Cubic pieces whose velocities meet. Before its first time and after its last, it stands still."""

    def __init__(self, times: Array, points: Array) -> None:
        self.times, self.points = times - times[0], points
        self.seconds = float(self.times[-1])
        spans = np.diff(self.times)[:, None]
        slopes = np.diff(points, axis=0) / spans
        velocities = np.gradient(points, self.times, axis=0)
        # A place that is given twice is a pause, which a curve through it would overshoot.
        paused = np.flatnonzero(~slopes.any(-1))
        velocities[paused] = velocities[paused + 1] = 0
        leaving, arriving = velocities[:-1], velocities[1:]
        self._terms = np.stack(
            [
                points[:-1],
                leaving,
                (3 * slopes - 2 * leaving - arriving) / spans,
                (leaving + arriving - 2 * slopes) / spans**2,
            ]
        )

    def at(self, seconds: float | Array) -> Array:
        """Return the place, then the velocity: (...) gives (..., 6)."""
        within = np.clip(seconds, 0, self.seconds)
        piece = np.searchsorted(self.times[1:-1], within, "right")
        since = (within - self.times[piece])[..., None]
        place, linear, square, cube = self._terms[:, piece]
        velocity = (linear + since * (2 * square + 3 * since * cube)) * (within == seconds)[..., None]
        return np.concatenate([place + since * (linear + since * (square + since * cube)), velocity], axis=-1)


def loops(random: np.random.Generator, count: int, radius: float, length: float) -> Array:
    """Return `count` smooth curves from the origin, each at least `length` long: (count, knots, 3).

    A small circle rides on one of about `radius`, in another plane. It is too slow to make a cusp.
    """
    planes = np.linalg.qr(random.standard_normal((count, 2, 3, 2)))[0]
    rates = np.stack([np.ones(count), random.uniform(1.3, 2.7, count)], axis=-1)
    speeds = radius * np.stack([np.ones(count), random.uniform(0, 0.5, count)], axis=-1)
    turned = max(length / (0.7 * radius), 1.0)
    angles = rates[..., None] * np.linspace(0, turned, int(turned * KNOTS_A_RADIAN) + 2)
    circles = np.stack([np.sin(angles), 1 - np.cos(angles)], axis=-1) * (speeds / rates)[..., None, None]
    curves: Array = (circles @ planes.swapaxes(-1, -2)).sum(1)
    return curves


def at_speed(points: Array, speed: float) -> TimedPath:
    travelled = np.linalg.norm(np.diff(points, axis=0), axis=-1).cumsum()
    return TimedPath(np.append(0, travelled) / speed, points)
