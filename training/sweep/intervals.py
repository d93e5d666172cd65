"""A median over seeds, with an interval that assumes nothing about how the seeds are distributed."""

import math
from collections.abc import Sequence
from statistics import median

from pydantic import BaseModel, ConfigDict

WANTED_CONFIDENCE = 0.9


class Figures(BaseModel):
    """A run that never gets there takes infinitely many steps, which JSON can only spell as text."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")


class Estimate(Figures):
    median: float
    low: float
    high: float
    confidence: float
    """The chance that such an interval holds the median of all possible seeds."""
    seeds: int


def estimate(values: Sequence[float]) -> Estimate:
    """Invert the sign test: drop as many values from each end as still leaves the wanted confidence.

    NaN is a difference of two infinities. It counts as a tie, and as the worst case for each bound.
    """
    count, dropped = len(values), 0
    while _confidence(count, dropped + 1) >= WANTED_CONFIDENCE:
        dropped += 1

    def ranked(unknown: float) -> list[float]:
        return sorted(unknown if math.isnan(value) else value for value in values)

    middle = median(ranked(0))
    return Estimate(
        median=0 if math.isnan(middle) else middle,
        low=ranked(-math.inf)[dropped],
        high=ranked(math.inf)[-1 - dropped],
        confidence=_confidence(count, dropped),
        seeds=count,
    )


def _confidence(count: int, dropped: int) -> float:
    outcomes: int = 2**count
    return 1 - 2 * sum(math.comb(count, below) for below in range(dropped + 1)) / outcomes
