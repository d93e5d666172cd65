"""Median learning curves with their bands, and the gain of each rung of the ladder."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from controller.report.figures import MEASURED, WIDTH
from training.sweep.summary import Results, SweepResult, VariantSummary, median_curve

MOST_IN_A_PANEL = 5
"""More bands than this hide one another, so each variant then gets a panel with the one it is against."""
COLUMNS = 3
REFERENCE = "#80868b"
LONGEST_LABEL = 44


def draw(result: SweepResult, results: Results) -> Figure:
    rungs = [variant for variant in result.variants if variant.rung][1:]
    together = len(result.variants) <= MOST_IN_A_PANEL
    rows = math.ceil((len(result.variants) - 1) / COLUMNS)
    heights = [4.6 if together else 0.5 + 1.9 * rows] + [1.8] * bool(rungs)
    figure = Figure((WIDTH, sum(heights)), layout="constrained")
    parts: Any = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)
    curves = parts[0, 0]
    curves.suptitle("Return in training's evaluations: median and interval over seeds", fontsize="medium")
    curves.supxlabel("steps", fontsize="medium")
    if together:
        _curves(curves.subplots(), result, results, [(v, f"C{n}") for n, v in enumerate(result.variants)])
    else:
        named = {variant.name: variant for variant in result.variants}
        pairs = [[(v, MEASURED), (named[v.against], REFERENCE)] for v in result.variants if v.against]
        panels = curves.subplots(rows, COLUMNS, sharey=True, squeeze=False).ravel()
        for panel, pair in zip(panels, pairs, strict=False):
            _curves(panel, result, results, pair)
        for panel in panels[len(pairs) :]:
            panel.remove()
    if rungs:
        _gains(parts[1, 0].subplots(), rungs)
    return figure


def _curves(
    panel: Any, result: SweepResult, results: Results, shown: Sequence[tuple[VariantSummary, str]]
) -> None:
    lines, labels = [], []
    for index, (variant, colour) in enumerate(shown):
        curve = median_curve(results[variant.runs])
        steps, figures = list(curve), curve.values()
        medians, marker = [figure.median for figure in figures], "." if len(curve) == 1 else None
        lines += panel.plot(steps, medians, color=colour, marker=marker, zorder=9 - index)
        lows, highs = [figure.low for figure in figures], [figure.high for figure in figures]
        panel.fill_between(steps, lows, highs, color=colour, alpha=0.15, linewidth=0)
        label = textwrap.fill(variant.name, LONGEST_LABEL, max_lines=3)
        labels.append(label + f" ({len(variant.failed)} failed)" * bool(variant.failed))
    if result.threshold is not None:
        panel.axhline(result.threshold, color="black", linestyle=":", linewidth=0.8)
    panel.locator_params("x", nbins=4)
    panel.xaxis.set_major_formatter("{x:,.0f}")
    panel.legend(lines, labels, loc="best")


def _gains(panel: Any, rungs: Sequence[VariantSummary]) -> None:
    for row, rung in enumerate(rungs):
        gain = rung.differences.get("final_return")
        if gain and math.isfinite(gain.median):
            panel.barh(row, gain.median, 0.6, color=MEASURED)
        if gain and math.isfinite(gain.high - gain.low):
            panel.plot([gain.low, gain.high], [row, row], color="black", marker="|")
        elif gain:
            panel.annotate(" unbounded: a run failed", (0, row), va="center")
    panel.axvline(0, color="black", linewidth=0.8)
    panel.set_yticks(range(len(rungs)), [rung.name for rung in rungs])
    panel.use_sticky_edges = False
    panel.set(title="Gain in final return over the rung before", xmargin=0.05, ylim=(len(rungs) - 0.5, -0.5))
