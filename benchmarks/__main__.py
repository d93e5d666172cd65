"""Every comparison, side by side in one run, into the table and plot of docs/performance.md.

python -m benchmarks [--only NAME..] [--seeds N]

Use a quiet machine. With `--only`, the other comparisons keep the figures of docs/comparisons.json.
"""

import argparse
import json
import re
from functools import partial
from importlib import import_module
from pathlib import Path

from matplotlib.figure import Figure as Plot

from benchmarks.figures import Figure, markdown
from controller.latency import describe_host
from controller.report.figures import ALARM, MEASURED, WIDTH, render

DOCS = Path(__file__).parents[1] / "docs"
COMPARISONS = ("reaction", "waking", "inference", "updates", "training_time")


def shown(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(figures: list[Figure]) -> str:
    rows = (
        (
            *(f.measure, f"{shown(f.ours)} {f.unit}", f.peer, f"{shown(f.theirs)} {f.unit}"),
            *(
                shown(round(f.theirs / f.ours, 2)),
                f"{f.aim:g}",
                "yes" if f.theirs >= f.aim * f.ours else "**no**",
            ),
        )
        for f in figures
    )
    return markdown(("Measure", "kilotick", "Against", "Theirs", "Ratio", "Aim", "Met"), *rows)


def plot(figures: list[Figure]) -> Plot:
    drawing = Plot((WIDTH, 0.26 * len(figures) + 0.7), layout="constrained")
    axes, places = drawing.subplots(), range(len(figures))
    ratios = [f.theirs / f.ours for f in figures]
    colours = [MEASURED if ratio >= f.aim else ALARM for ratio, f in zip(ratios, figures, strict=True)]
    axes.barh(places, [ratio - 1 for ratio in ratios], 0.6, 1, color=colours)
    axes.plot([f.aim for f in figures], places, "k|", markersize=12)
    axes.set_yticks(places, [f"{f.measure}: {f.peer}".replace("`", "") for f in figures])
    axes.set(
        xscale="log", xlabel="their cost over ours; a tick marks the aim", ylim=(len(figures) - 0.5, -0.5)
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params(which="minor", labelbottom=False)
    return drawing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=COMPARISONS, default=COMPARISONS)
    parser.add_argument("--seeds", type=int, default=5, help="of training_time, which takes most of the time")
    options, store = parser.parse_args(), DOCS / "comparisons.json"
    results = json.loads(store.read_text()) if store.exists() else {}
    print(describe_host())
    for name in options.only:
        measure = import_module(f"benchmarks.{name}").measure
        results[name] = list(measure(options.seeds) if name == "training_time" else measure())
        store.write_text(json.dumps(results, ensure_ascii=False) + "\n", "utf-8")
        print(table(results[name]), flush=True)
    figures = [Figure(*figure) for name in COMPARISONS for figure in results.get(name, ())]
    page = DOCS / "performance.md"
    text = re.sub(
        r"(?m)^\| Measure \| kilotick .*\n(\|.*\n)+", lambda _: table(figures) + "\n", page.read_text("utf-8")
    )
    page.write_text(text, "utf-8")
    raced = [figure for figure in figures if figure.peer != "The limit"]
    (DOCS / "images/comparisons.png").write_bytes(render(partial(plot, raced), "png"))


if __name__ == "__main__":
    main()
