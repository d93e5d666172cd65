"""Curves for TensorBoard."""

from collections.abc import Mapping
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter


class Board:
    def __init__(self, folder: Path, first_step: int) -> None:
        # Points that a killed run wrote after its last snapshot are about to be lived again.
        self._writer = SummaryWriter(str(folder), purge_step=first_step + 1, flush_secs=5)

    def write(self, group: str, values: Mapping[str, float | None], step: int) -> None:
        for name, value in values.items():
            if value is not None:
                self._writer.add_scalar(f"{group}/{name}", value, step)

    def close(self) -> None:
        self._writer.close()
