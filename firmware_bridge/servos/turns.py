"""Following a position counter through its wrap."""

from collections.abc import Sequence

LARGEST_STEP = 0.4
"""The share of the counter's span by which one reading moves the anchor. Under a half, so that a single
wild reading cannot cost a whole span."""


class Turns:
    """Unwraps the numbers at `places` in a list of readings."""

    def __init__(self, places: Sequence[int], span: int) -> None:
        self._places, self._span = places, span
        self._anchors: dict[int, float] = {}

    def unwrap(self, readings: Sequence[float]) -> list[float]:
        """Return the readings, each nearest to its last noted value. Changes nothing."""
        unwrapped, span = list(readings), self._span
        for place, anchor in self._anchors.items():
            unwrapped[place] += round((anchor - readings[place]) / span) * span
        return unwrapped

    def note(self, readings: Sequence[float]) -> None:
        unwrapped, reach = self.unwrap(readings), LARGEST_STEP * self._span
        for place in self._places:
            anchor = self._anchors.get(place, unwrapped[place])
            self._anchors[place] = min(max(unwrapped[place], anchor - reach), anchor + reach)
