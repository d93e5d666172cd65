"""Reading waypoints and timed paths from CSV, as spreadsheets save it."""

import csv
import math
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from controller.validation import read_limited
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Array

MAX_GOAL_FILE_MB = 8
HEADING = re.compile(r"(.*?)\s*(?:[(\[]\s*(.*?)\s*[)\]])?", re.DOTALL)
"""A column's name, and perhaps its unit in brackets."""
SKIPPED = ("# ", "sep=")
"""A comment needs its space, or a row that starts with a spreadsheet's #REF! would vanish."""
ALIASES = {"time": "t", "seconds": "t", "yaw": "heading", "theta": "heading"}


def read_columns(path: str | Path, units: Mapping[str, str]) -> Array:
    """Return a row for each line of numbers, in the order of `units`.

    With a header, the columns may stand in any order and among others.
    """
    delimiter, lines = _lines(path)
    if lines and all(_number(cell, delimiter) is None for cell in lines[0][1]):
        header = lines.pop(0)
        places, width = _places(f"{path} line {header[0]}", header[1], units), len(header[1])
    else:
        places, width = list(range(len(units))), len(units)
    if not lines:
        raise Refusal(f"{path} has no rows of numbers: write {', '.join(units)} on each line")
    rows = []
    for line, cells in lines:
        if not max(places) < len(cells) <= width:
            raise Refusal(
                f"{path} line {line} has {len(cells)} values, not {width}: write {', '.join(units)} "
                "with one kind of separator, and decimal commas only between semicolons"
            )
        rows.append([_number(cells[place], delimiter) for place in places])
        for name, place, value in zip(units, places, rows[-1], strict=True):
            if value is None:
                raise Refusal(
                    f"{path} line {line}: {name} must be a finite number, not {cells[place][:40]!r}"
                )
    return np.array(rows)


def _lines(path: str | Path) -> tuple[str, list[tuple[int, list[str]]]]:
    """Return the separator, and the number and cells of each line that is neither empty nor a comment."""
    try:
        text = read_limited(Path(path), MAX_GOAL_FILE_MB, "goal file").decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Refusal(f"{path} is not UTF-8 text: save it as CSV in UTF-8") from None
    kept = [
        (number, line)
        for number, line in enumerate(text.splitlines(), 1)
        if line.strip(' \t,;"') and not line.lstrip().lower().startswith(SKIPPED)
    ]
    delimiter = next((mark for mark in ";\t" if kept and mark in kept[0][1].strip()), ",")
    lines = []
    for number, line in kept:
        try:
            cells = [
                cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            ]
        except csv.Error as error:
            raise Refusal(f"{path} line {number} is not CSV: {error}") from None
        while cells and not cells[-1]:
            cells.pop()
        lines.append((number, cells))
    return delimiter, [line for line in lines if line[1]]


def _places(source: str, header: list[str], units: Mapping[str, str]) -> list[int]:
    wanted = [name.lower() for name in units]
    parts = [match.groups() for cell in header if (match := HEADING.fullmatch(cell.lower()[:200]))]
    names = [name if name in wanted else ALIASES.get(name, name) for name, _ in parts]
    for name, unit in zip(wanted, units.values(), strict=True):
        if names.count(name) != 1:
            raise Refusal(
                f"{source} must name the column {name} once, and reads {', '.join(header)[:80]!r}: "
                f"start the file with the header {','.join(units)}"
            )
        if (given := parts[names.index(name)][1]) and given != unit.lower():
            raise Refusal(f"{source} gives {name} in {given}: convert it to {unit}")
    return [names.index(name) for name in wanted]


def _number(cell: str, delimiter: str) -> float | None:
    try:
        value = float(cell.replace("\N{MINUS SIGN}", "-").replace(",", "," if delimiter == "," else "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None
