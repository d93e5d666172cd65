"""From the cells' results to each variant's medians and paired differences."""

from collections.abc import Mapping, Sequence

import numpy as np

from training.sweep.cell import CellResult
from training.sweep.intervals import Estimate, Figures, estimate
from training.sweep.measures import RETURN, TITLES, WORST, common_threshold, measure
from training.sweep.variants import Variant

Results = Mapping[str, Mapping[int, CellResult]]
"""By folder of runs, then by seed."""


class VariantSummary(Figures):
    name: str
    runs: str
    """The folder of its runs, within the sweep's. Variants with equal settings have the same."""
    against: str | None
    rung: bool
    finished: list[int]
    failed: dict[int, str]
    values: dict[str, dict[int, float]]
    """By measure, then by seed."""
    estimates: dict[str, Estimate]
    differences: dict[str, Estimate]
    """This variant minus `against`, seed by seed."""


class SweepResult(Figures):
    folder: str
    seeds: int
    episodes: int
    threshold: float | None
    interrupted: bool
    """Some cells have neither finished nor failed."""
    variants: list[VariantSummary]


def summarise(
    variants: Sequence[Variant], runs: Mapping[str, str], results: Results, threshold: float | None
) -> tuple[list[VariantSummary], float | None]:
    """`runs` gives each variant's folder. Also return the threshold, which is chosen if none is given."""
    if threshold is None:
        threshold = common_threshold(result for seeds in results.values() for result in seeds.values())
    values = _values(results, threshold)
    summaries = []
    for variant in variants:
        own, cells = values[runs[variant.name]], sorted(results[runs[variant.name]].items())
        other = values[runs[variant.against]] if variant.against else {}
        paired = {
            name: [value - other[name][seed] for seed, value in seeds.items() if seed in other.get(name, ())]
            for name, seeds in own.items()
        }
        summaries.append(
            VariantSummary(
                name=variant.name,
                runs=runs[variant.name],
                against=variant.against,
                rung=variant.rung,
                finished=[seed for seed, result in cells if result.state == "finished"],
                failed={seed: result.error or "" for seed, result in cells if result.state == "failed"},
                values=own,
                estimates={name: estimate(list(seeds.values())) for name, seeds in own.items()},
                differences={name: estimate(gains) for name, gains in paired.items() if gains},
            )
        )
    return summaries, threshold


def median_curve(results: Mapping[int, CellResult]) -> dict[int, Estimate]:
    """The return by step, over the seeds that finished."""
    curves = [np.transpose(curve) for result in results.values() if (curve := result.curves.get(RETURN))]
    # A run that was killed may have lost a point.
    steps = sorted({int(step) for curve in curves for step in curve[0]})
    return {step: estimate([float(np.interp(step, *curve)) for curve in curves]) for step in steps}


def _values(results: Results, threshold: float | None) -> dict[str, dict[str, dict[int, float]]]:
    measured = {
        (folder, seed): measure(result, threshold)
        for folder, seeds in results.items()
        for seed, result in seeds.items()
        if result.state == "finished"
    }
    worst = {name: value for name, value in WORST.items() if any(name in m for m in measured.values())}
    values: dict[str, dict[str, dict[int, float]]] = {folder: {} for folder in results}
    for folder, seeds in results.items():
        for name in TITLES:
            for seed, result in sorted(seeds.items()):
                scores = worst if result.state == "failed" else measured.get((folder, seed), {})
                if name in scores:
                    values[folder].setdefault(name, {})[seed] = scores[name]
    return values
