"""The record of one tick."""

from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from controller.body import State

Rows: TypeAlias = NDArray[np.void]


class Ending(IntEnum):
    NONE = 0
    TIME_LIMIT = 1
    TERMINATED = 2
    NEW_GOAL = 3
    STOPPED = 4
    FAULT = 5
    ARRIVED = 6

    @property
    def is_complete(self) -> bool:
        return self in (Ending.TIME_LIMIT, Ending.TERMINATED, Ending.ARRIVED)


def row_type(joints: int, goals: int, observations: int, actions: int) -> np.dtype[np.void]:
    """Widest fields first and no padding, which makes a row a valid CDR message as it stands."""
    fields: list[Any] = [("time_ns", "<i8"), ("slot", "<i8")]
    fields += [(name, "<f8", (joints,)) for name in ("position", "velocity", "effort", "last_applied")]
    fields += [("pose", "<f8", (3,)), ("goal", "<f8", (goals,))]
    fields += [(name, "<f8", (joints,)) for name in ("applied", "command")]
    fields += [("observation", "<f4", (observations,)), ("action", "<f4", (actions,))]
    fields += [(f"{name}_us", "<f4") for name in ("inference", "compute", "bus", "lateness", "age")]
    fields += [("episode", "<u4"), ("acting", "u1"), ("ending", "u1")]
    return np.dtype(fields)


def state_of(rows: Rows | np.void) -> State:
    return State(rows["position"], rows["velocity"], rows["effort"], rows["last_applied"], rows["pose"])


def none_lost(rows: Rows, period_s: float) -> NDArray[np.bool_]:
    """Say for each row but the first whether the one before it is the tick before it."""
    follows = (np.diff(rows["slot"]) == 1) | (rows["lateness_us"][1:] > period_s * 1e6)
    whole: NDArray[np.bool_] = follows & (rows["last_applied"][1:] == rows["applied"][:-1]).all(-1)
    return whole
