"""The numbers that one cell contributes to a comparison."""

import math
from collections.abc import Iterable
from statistics import median

import numpy as np

from training.sweep.cell import CellResult, Curve

RETURN = "eval/mean_return"
TITLES = {
    "final_return": "final return",
    "success": "success",
    "collisions": "collisions",
    "disturbed_return": "disturbed return",
    "disturbed_success": "disturbed success",
    "steps_to_threshold": "steps to threshold",
    "area": "area under curve",
    "early_spread": "early spread",
    "best_return": "best return",
    "largest_fall": "largest fall",
    "true_bias": "true bias",
    "true_bias_share": "true bias share",
    "processor_seconds": "processor seconds",
}
WORST = {
    "final_return": -math.inf,
    "success": 0.0,
    "collisions": 1.0,
    "disturbed_return": -math.inf,
    "disturbed_success": 0.0,
    "steps_to_threshold": math.inf,
    "area": -math.inf,
}
"""What a failed run scores. Leaving it out would flatter the variant that fails most."""
THRESHOLD_SHARE = 0.9
EARLY_SHARE = 1 / 3
FEWEST_EARLY = 3


def common_threshold(results: Iterable[CellResult]) -> float | None:
    """Most of the way from the median run's first evaluation to its last."""
    curves = [curve for result in results if (curve := result.curves.get(RETURN))]
    if not curves:
        return None
    first, last = (median(curve[end][1] for curve in curves) for end in (0, -1))
    return first + THRESHOLD_SHARE * (last - first)


def measure(result: CellResult, threshold: float | None) -> dict[str, float]:
    """Return those of TITLES that a finished cell has."""
    found: dict[str, float | None] = {"processor_seconds": result.processor_seconds}
    if score := result.score:
        found |= {"final_return": score.mean_return, "success": score.success_rate}
        found["collisions"] = score.collision_rate
    if score := result.disturbed:
        found |= {"disturbed_return": score.mean_return, "disturbed_success": score.success_rate}
    if curve := result.curves.get(RETURN):
        found |= {"area": _mean_height(curve), "early_spread": _early_spread(curve)}
        best = np.maximum.accumulate(values := np.transpose(curve)[1])
        found |= {"best_return": float(best[-1]), "largest_fall": float((best - values).max())}
        found["steps_to_threshold"] = None if threshold is None else _steps_to(threshold, curve)
    for name in ("true_bias", "true_bias_share"):
        if curve := result.curves.get(f"eval/{name}"):
            found[name] = float(np.mean([value for _, value in curve[len(curve) // 2 :]]))
    return {name: value for name, value in found.items() if value is not None}


def _steps_to(threshold: float, curve: Curve) -> float:
    for index, (step, value) in enumerate(curve):
        if value >= threshold:
            before, lower = curve[max(index - 1, 0)]
            return float(np.interp(threshold, [lower, value], [before, step]))
    return math.inf


def _mean_height(curve: Curve) -> float:
    steps, values = np.transpose(curve)
    if len(curve) == 1:
        return float(values[0])
    return float(np.average((values[1:] + values[:-1]) / 2, weights=np.diff(steps)))


def _early_spread(curve: Curve) -> float | None:
    """The deviation about a straight line, since a return that only rises quickly is not unsteady."""
    if len(curve) < FEWEST_EARLY:
        return None
    early = sum(step <= EARLY_SHARE * curve[-1][0] for step, _ in curve)
    steps, values = np.transpose(curve[: max(early, FEWEST_EARLY)])
    return float(np.std(values - np.polyval(np.polyfit(steps, values, 1), steps), ddof=2))
