"""From the robot's ticks to the learner's steps, each of which lasts several ticks."""

import numpy as np

from controller.log_reader import Transitions


def decisions(ticks: Transitions, hold: int, offset: int = 0) -> Transitions:
    """Cut each unbroken stretch into steps of `hold` ticks, from its tick `offset` on.

    A step has the mean of its actions and the sum of its rewards. A stretch's leftover ticks make a
    step only if they end in a termination.
    """
    count = len(ticks.reward)
    ends = np.union1d(np.flatnonzero(ticks.terminated | ticks.truncated) + 1, [count]).astype(np.intp)
    stretch = np.searchsorted(ends, index := np.arange(count), side="right")
    first = index[(index - np.append(0, ends)[stretch]) % hold == offset]
    end = ends[stretch[first]]
    whole = (first + hold <= end) | ticks.terminated[end - 1]
    first, end = first[whole], end[whole]
    stop = np.minimum(first + hold, end)
    totals = np.zeros((count + 1, 1 + ticks.action.shape[1]))
    np.cumsum(np.column_stack([ticks.reward, ticks.action]), axis=0, out=totals[1:])
    sums, terminated = totals[stop] - totals[first], ticks.terminated[stop - 1]
    return Transitions(
        observation=ticks.observation[first],
        action=sums[:, 1:] / (stop - first)[:, None],
        reward=sums[:, 0],
        next_observation=ticks.next_observation[stop - 1],
        terminated=terminated,
        truncated=(np.diff(end, append=-1) != 0) & ~terminated,
        row=ticks.row[first],
    )
