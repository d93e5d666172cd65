"""The health monitors, read from the learner's own buffers, and the alarms that they raise."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from firmware_bridge.motors import Array
from training.learner import Learner
from training.pace import Alarms, Pace

READ_EVERY = 37
"""Updates. A prime, so that readings fall on every phase of the policy delay."""
HEALTHY_RATIO, ALARMING_RATIO = 0.15, 0.25
SATURATED = 0.95
ALARMING_SWING = 0.1
LASTING = 8
"""Reviews over which saturation and Q's swing are judged."""
NEAR_ZERO = 1e-3


class Health:
    def __init__(
        self,
        readings: dict[str, list[float]] | None = None,
        recent: Sequence[dict[str, float]] = (),
        alarms: Sequence[bool] = (),
    ) -> None:
        self._readings, self._recent, self.alarms = readings or {}, list(recent), Alarms(*alarms)

    def note(self, learner: Learner, pace: Pace) -> None:
        """Call this after every update."""
        if learner.updates % READ_EVERY == 1:
            for name, value in read(learner, pace).items():
                self._readings.setdefault(name, []).append(float(value))

    def review(self) -> dict[str, float]:
        """Return the means of the readings since the last review, and raise or clear the alarms."""
        means = {name: sum(values) / len(values) for name, values in self._readings.items()}
        self._readings = {}
        if "q" not in means:
            return means
        self._recent = [*self._recent[1 - LASTING :], means]
        q, size, saturation = (
            np.array([past.get(name, 0.0) for past in self._recent]) for name in ("q", "q_size", "saturation")
        )
        means["q_swing"] = swing(q, size)
        limit = HEALTHY_RATIO if self.alarms.overestimating else ALARMING_RATIO
        lasting = len(self._recent) == LASTING
        self.alarms = Alarms(
            overestimating=means.get("overestimation_ratio", 0) > limit,
            oscillating=lasting and means["q_swing"] > ALARMING_SWING,
            saturated=lasting and bool(saturation.min() > SATURATED),
        )
        return means | {f"alarm/{name}": float(raised) for name, raised in self.alarms._asdict().items()}

    def state(self) -> dict[str, Any]:
        return {"readings": self._readings, "recent": self._recent, "alarms": list(self.alarms)}


def swing(values: Array, sizes: Array) -> float:
    """Return the mean step that is later undone, as a share of the typical size. A trend counts for 0."""
    steps = np.diff(values)
    return float((np.abs(steps).sum() - abs(steps.sum())) / max(len(steps), 1) / max(sizes.mean(), NEAR_ZERO))


def read(learner: Learner, pace: Pace) -> dict[str, Any]:
    """Describe the latest update."""
    errors, targets = learner.errors[:, 0].cpu().numpy(), learner.target.cpu().numpy()
    q = errors + targets
    values = {
        "q": q[0].mean(),
        "q_size": np.abs(q[0]).mean(),
        "critic_loss": np.square(errors).mean(),
        "td_error_variance": errors[0].var(),
    }
    if (going_on := learner.discount[0].cpu().numpy() > 0).any():
        # A ratio of means: the mean of ratios has no bound where a target is near zero.
        size = max(np.abs(targets[0, going_on]).mean(), NEAR_ZERO)
        values["overestimation_ratio"] = errors[0, going_on].mean() / size
    if len(q) > 1:
        values["critic_gap"] = np.ptp(q, axis=0).mean()
        values["rarest_minimum"] = np.bincount(q.argmin(0), minlength=len(q)).min() / q.shape[1]
    if learner.updates == 1:
        values["first_q_size"] = values["q_size"]
    return values | learner.readings(pace)
