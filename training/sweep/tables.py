"""A sweep's summary as text and as CSV."""

import csv
import io
import math
from collections.abc import Sequence

from controller.convert import FORMULA_START
from training.sweep.intervals import Estimate
from training.sweep.measures import TITLES
from training.sweep.summary import SweepResult, VariantSummary

SHARES = ("success", "disturbed_success", "true_bias_share")


def as_text(result: SweepResult) -> str:
    """One block for each measure, so that the lines stay short however many there are."""
    rows: list[Sequence[str]] = []
    for name, title in TITLES.items():
        if not any(name in variant.estimates for variant in result.variants):
            continue
        if name == "steps_to_threshold":
            title = f"steps to a return of {result.threshold:.4g}"
        compared = ("difference", "interval", "from") if len(result.variants) > 1 else ("", "", "")
        rows.append((title.upper(), "seeds", "median", "interval", *compared))
        for variant in result.variants:
            own, gain = variant.estimates.get(name), variant.differences.get(name)
            figures = (*_spelt(own, name, "-"), *_spelt(gain, name, "+"))
            against = variant.against if gain and variant.against else ""
            rows.append((variant.name, str(own.seeds if own else 0), *figures, against))
        rows.append(("",) * len(rows[0]))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(f"{text:{side}{width}}" for text, side, width in zip(row, "<>><><<", widths, strict=True))
        for row in rows
    ]
    return "\n".join([*map(str.rstrip, lines), *_notes(result)])


def as_csv(result: SweepResult) -> str:
    """A line for each variant and measure."""
    content = io.StringIO()
    fields = list(Estimate.model_fields)
    writer = csv.writer(content)
    writer.writerow(
        ["variant", "measure", "failed", *fields, "against", *(f"difference_{f}" for f in fields)]
    )
    for variant in result.variants:
        for name, own in variant.estimates.items():
            gain = variant.differences.get(name)
            writer.writerow(
                [
                    *(_inert(variant.name), name, len(variant.failed), *own.model_dump().values()),
                    _inert(variant.against or ""),
                    *(gain.model_dump().values() if gain else [""] * len(fields)),
                ]
            )
    return content.getvalue()


def _inert(name: str) -> str:
    """Keep a spreadsheet from reading a name as a formula. The pattern looks behind a separator."""
    return FORMULA_START.sub("'", f";{name}")[1:]


def _spelt(figure: Estimate | None, measure: str, sign: str) -> tuple[str, str]:
    if figure is None:
        return "", ""

    def number(value: float) -> str:
        if measure in SHARES:
            return f"{value:{sign}.1%}"
        if value == math.inf and sign == "-":
            return "never"
        return f"{value:{sign},.0f}" if abs(value) >= 1000 else f"{value:{sign}.4g}"

    return number(figure.median), f"{number(figure.low)} to {number(figure.high)}" * (figure.seeds > 1)


def _notes(result: SweepResult) -> list[str]:
    figures = [f for v in result.variants for f in (*v.estimates.values(), *v.differences.values())]
    levels = sorted({(figure.seeds, figure.confidence) for figure in figures if figure.seeds > 1})
    spelt = ", ".join(f"{confidence:.0%} with {seeds} seeds" for seeds, confidence in levels)
    notes = [f"Confidence of an interval: {spelt}."] if levels else []
    first: dict[str, VariantSummary] = {}
    for variant in result.variants:
        if (twin := first.setdefault(variant.runs, variant)) is not variant:
            notes.append(f"'{variant.name}' has the settings and the runs of '{twin.name}'.")
        else:
            for seed, error in variant.failed.items():
                cause = error.rpartition("\n")[2]
                notes.append(f"FAILED, and ranked last: '{variant.name}', seed {seed}: {cause}")
    if result.interrupted:
        notes.append("Interrupted with nothing lost: the same command goes on.")
    return [*notes, f"The runs, the summary and the plot are in {result.folder}."]
