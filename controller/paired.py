"""How much better one policy did than another on the same episodes, and how sure that is."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from firmware_bridge.errors import Refusal

FEWEST_PAIRS = 2


@dataclass(frozen=True)
class Difference:
    mean: float
    low: float
    high: float


def paired_interval(first: ArrayLike, second: ArrayLike, confidence: float = 0.95) -> Difference:
    """Return the mean of `second` minus `first`, with a two-sided interval. Entry i of each is one pair.

    Successes, which are all 0 or 1, get an adjusted Wald interval. Anything else gets Student's.
    """
    pairs = np.array([first, second], dtype=float)
    gains = pairs[1] - pairs[0]
    count = len(gains)
    if count < FEWEST_PAIRS:
        raise Refusal(f"an interval needs at least {FEWEST_PAIRS} episodes")
    mean = float(gains.mean())
    if np.isin(pairs, (0, 1)).all():
        # One imaginary win for each side, or a few episodes that all agree would look like certainty.
        padded = np.append(gains, (1, -1))
        margin = NormalDist().inv_cdf((1 + confidence) / 2) * padded.std() / math.sqrt(len(padded))
        low, high = np.clip(padded.mean() + np.array([-margin, margin]), -1, 1).tolist()
        return Difference(mean, min(low, mean), max(high, mean))
    margin = _student_bound(confidence, count - 1) * float(gains.std(ddof=1)) / math.sqrt(count)
    return Difference(mean, mean - margin, mean + margin)


def _student_bound(confidence: float, freedom: int) -> float:
    """The base install has no SciPy. Over atan(t / sqrt(freedom)), the density is a power of the cosine."""
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.append(0, np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1)))
    return math.sqrt(freedom) * math.tan(np.interp(confidence * mass[-1], mass, edges))
