"""Median learning curves with their bands, and the gain of each rung of the ladder."""

import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from controller.report.figures import MEASURED, STYLE, WIDTH
from training.sweep.summary import Results, SweepResult, VariantSummary, median_curve

COLOURS = 10
LINES = ("-", "--", ":", "-.")
LONGEST_LABEL = 48


def as_png(result: SweepResult, results: Results) -> bytes:
    content = io.BytesIO()
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        draw(result, results).savefig(content, format="png", dpi=120)
    return content.getvalue()


def draw(result: SweepResult, results: Results) -> Figure:
    rungs = [variant for variant in result.variants if variant.rung][1:]
    heights = [max(4.4, 0.22 * len(result.variants))] + [1.8] * bool(rungs)
    figure = Figure((WIDTH, sum(heights)), layout="constrained")
    panels = figure.subplots(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    _curves(panels[0], result, results)
    if rungs:
        _gains(panels[1], rungs)
    return figure


def _curves(panel: Any, result: SweepResult, results: Results) -> None:
    lines, labels = [], []
    folders = list(results)
    for variant in result.variants:
        curve, index = median_curve(results[variant.runs]), folders.index(variant.runs)
        colour, figures = f"C{index % COLOURS}", curve.values()
        lines += panel.plot(
            list(curve),
            [figure.median for figure in figures],
            color=colour,
            linestyle=LINES[index // COLOURS % len(LINES)],
            marker="." if len(curve) == 1 else None,
        )
        lows, highs = [figure.low for figure in figures], [figure.high for figure in figures]
        panel.fill_between(list(curve), lows, highs, color=colour, alpha=0.12, linewidth=0)
        label = textwrap.fill(variant.name, LONGEST_LABEL, max_lines=3)
        labels.append(label + f" ({len(variant.failed)} failed)" * bool(variant.failed))
    if result.threshold is not None:
        lines.append(panel.axhline(result.threshold, color="black", linestyle=":", linewidth=0.8))
        labels.append("threshold")
    panel.set(title="Return in training's evaluations: median and interval over seeds", xlabel="steps")
    panel.xaxis.set_major_formatter("{x:,.0f}")
    panel.legend(lines, labels, loc="upper left", bbox_to_anchor=(1, 1))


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
