"""Proportional prioritised replay (Schaul et al., 2016), on a wide tree of sums."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from firmware_bridge.motors import Array

EXPONENT = 0.6
SMALLEST_ERROR = 1e-6
BRANCHES = 16


class Priorities:
    def __init__(self, capacity: int, values: Array, newcomer: float = 1.0) -> None:
        self._newcomer = newcomer
        self._levels: list[Array] = []
        """Leaves first. Row i of a level holds the children of entry i of the next."""
        while not self._levels or capacity > 1:
            capacity = -(-capacity // BRANCHES)
            self._levels.append(np.zeros((capacity, BRANCHES)))
        self._set(np.arange(len(values)), values)

    def admit(self, rows: NDArray[np.intp]) -> None:
        """Give new rows the latest batch's highest priority, so that they are soon seen."""
        self._set(rows, self._newcomer)

    def draw(self, count: int, generator: torch.Generator, correction: float) -> tuple[Tensor, Tensor]:
        """Return rows, and weights that undo their uneven odds: wholly, if `correction` is 1."""
        shares = torch.rand(len(self._levels), count, 1, generator=generator, dtype=torch.float64).numpy()
        rows = np.zeros(count, dtype=np.intp)
        for level, share in zip(self._levels[::-1], shares, strict=True):
            sums = level[rows].cumsum(1)
            rows = rows * BRANCHES + (sums > share * sums[:, -1:]).argmax(1)
        self._drawn = rows
        odds = self._levels[0].ravel()[rows]
        return torch.from_numpy(rows), torch.from_numpy((odds.min() / odds) ** correction).float()

    def rate(self, errors: Array) -> None:
        """Take the size of the TD error of each row that was drawn last."""
        values = (errors.astype(float) + SMALLEST_ERROR) ** EXPONENT
        self._newcomer = float(values.max())
        self._set(self._drawn, values)

    def state(self, rows: int) -> dict[str, Any]:
        return {"values": torch.from_numpy(self._levels[0].ravel()[:rows]), "newcomer": self._newcomer}

    def _set(self, entries: NDArray[np.intp], values: Array | float) -> None:
        for level in self._levels:
            level.ravel()[entries] = values
            entries = entries // BRANCHES
            values = level[entries].sum(1)
