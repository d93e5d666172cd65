"""Curves for TensorBoard."""

import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.tensorboard import SummaryWriter

from firmware_bridge.motors import Array

Curves = dict[str, tuple[Array, Array]]
"""Steps and values, by tag."""


class Board:
    def __init__(self, folder: Path, first_step: int) -> None:
        # Event files are read in the order of their names, which tell time only to the second.
        if any(folder.glob(f"events.out.tfevents.{int(now := time.time()):010d}.*")):
            time.sleep(1.01 - now % 1)
        # Points that a killed run wrote after its last snapshot are about to be lived again.
        self._writer = SummaryWriter(str(folder), purge_step=first_step + 1, flush_secs=5)

    def write(self, group: str, values: Mapping[str, float | None], step: int) -> None:
        for name, value in values.items():
            if value is not None:
                self._writer.add_scalar(f"{group}/{name}", value, step)

    def flush(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


def read_curves(folder: str | Path) -> Curves:
    events = EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()
    points = {tag: events.Scalars(tag) for tag in events.Tags()["scalars"]}
    return {
        tag: (np.array([point.step for point in curve]), np.array([point.value for point in curve]))
        for tag, curve in points.items()
        if curve
    }
