"""A sweep on disk: sweep.json, and under runs/ a run folder and a result for each cell. Data only."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from controller.files import claiming, replacing
from controller.robot import Robot
from controller.validation import Table, read_description
from firmware_bridge.errors import Refusal
from training.settings import Settings
from training.sweep.cell import Cell, CellResult
from training.sweep.variants import Variant, differences

FORMAT = 1
DESCRIPTION = "sweep.json"
LONGEST_SLUG = 40


class StoredVariant(Table):
    folder: Annotated[str, Field(pattern=r"^[0-9]+-[a-z0-9_-]*$")]
    settings: Settings


class SweepDescription(Table):
    format: Literal[1] = 1
    robot: Robot | None
    env: str | None
    settings: Settings
    episodes: int
    disturb: dict[str, Any]
    variants: dict[str, StoredVariant] = Field(default_factory=dict)


class SweepFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.description = self.path / DESCRIPTION

    def claimed(self) -> AbstractContextManager[None]:
        return claiming(self.description)

    def admit(self, now: SweepDescription, variants: Sequence[Variant]) -> dict[str, StoredVariant]:
        """Record the variants beside the earlier ones. Those with equal settings get the same runs."""
        known: dict[str, StoredVariant] = {}
        if self.description.exists():
            then = read_description(SweepDescription, self.description, FORMAT)
            self._refuse(_changes(then, now))
            known |= then.variants
        for variant in variants:
            if earlier := known.get(variant.name):
                changes = differences(earlier.settings, variant.settings)
                self._refuse([f"{change} in the variant '{variant.name}'" for change in changes])
                continue
            twins = (twin for twin in known.values() if not differences(twin.settings, variant.settings))
            slug = "-".join(re.findall(r"[a-z0-9_]+", variant.name.lower()))[:LONGEST_SLUG]
            own = StoredVariant(folder=f"{len(known):02}-{slug}", settings=variant.settings)
            known[variant.name] = next(twins, own)
        _write(now.model_copy(update={"variants": known}), self.description)
        return known

    def cell(self, sweep: SweepDescription, variant: StoredVariant, seed: int) -> Cell:
        run = self.path.absolute() / "runs" / variant.folder / f"seed-{seed}"
        settings = variant.settings.model_copy(update={"seed": seed})
        return Cell(run, sweep.robot, sweep.env, settings, sweep.episodes, sweep.disturb)

    def result(self, cell: Cell) -> CellResult | None:
        path = cell.run.with_suffix(".json")
        return read_description(CellResult, path, FORMAT) if path.exists() else None

    def record(self, cell: Cell, result: CellResult) -> CellResult:
        """Keep a result, with the time of the cell's earlier attempts added."""
        if earlier := self.result(cell):
            times = ("seconds", "processor_seconds")
            result = result.model_copy(update={t: getattr(result, t) + getattr(earlier, t) for t in times})
        _write(result, cell.run.with_suffix(".json"), indent=None)
        return result

    def _refuse(self, changes: Sequence[str]) -> None:
        if changes:
            remedy = "repeat the first command, or choose another folder"
            raise Refusal(f"{self.path} was made with {'; '.join(changes)}: {remedy}")


def _changes(then: SweepDescription, now: SweepDescription) -> list[str]:
    if then.robot != now.robot:
        return ["another robot file" if then.robot else f"--env {then.env}"]
    options = ((key, getattr(then, key), getattr(now, key)) for key in ("env", "episodes", "disturb"))
    changes = [f"--{key} {old}, not {new}" for key, old, new in options if old != new]
    return changes + differences(then.settings, now.settings)


def _write(content: BaseModel, path: Path, indent: int | None = 2) -> None:
    with replacing(path) as file:
        file.write(content.model_dump_json(indent=indent).encode())
