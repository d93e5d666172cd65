"""Smooth, bounded noise that a seed and a time determine, so that a log need only note the seed."""

import math

import numpy as np

from firmware_bridge.motors import Array

KNOTS = 4096
BOUND = math.sqrt(6)
"""The largest value, in standard deviations."""


class SmoothNoise:
    """Glides from one random knot to the next, with a deviation of 1 all the way. Repeats after KNOTS."""

    def __init__(self, seed: int, size: int, knot_s: float) -> None:
        # NumPy keeps the raw bits the same in every version, but not its distributions.
        bits = np.random.PCG64([seed, size]).random_raw((KNOTS, size))
        self._knots, self._knot_s = (bits / 2.0**63 - 1) * math.sqrt(3), knot_s

    def at(self, seconds: float) -> Array:
        knot, share = divmod(seconds / self._knot_s, 1)
        angle = math.pi / 2 * share * share * (3 - 2 * share)
        last, coming = self._knots[int(knot) % KNOTS], self._knots[int(knot + 1) % KNOTS]
        value: Array = math.cos(angle) * last + math.sin(angle) * coming
        return value
