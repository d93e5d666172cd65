"""Finding out what is on a port."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from firmware_bridge.driver import Found
from firmware_bridge.errors import Refusal
from firmware_bridge.link import Link
from firmware_bridge.registry import driver_class, protocols

COMMON_BAUDS = (1_000_000, 115_200, 57_600, 2_000_000, 4_000_000, 3_000_000)


@dataclass(frozen=True)
class FoundBus:
    protocol: str
    baud: int
    motors: list[Found]


def candidates(protocol: str | None = None, baud: int | None = None) -> list[tuple[str, int]]:
    """Return the protocols and baud rates to try, likeliest first."""
    names = [protocol.lower()] if protocol else list(protocols())
    pairs = [(name, rate) for name in names for rate in driver_class(name).bauds if baud in (None, rate)]
    if not pairs:
        rates = sorted({rate for name in names for rate in driver_class(name).bauds})
        raise Refusal(f"baud {baud} is not one of {', '.join(map(str, rates))}")
    return sorted(pairs, key=lambda pair: (*COMMON_BAUDS, pair[1]).index(pair[1]))


def scan(
    open_link: Callable[[int], Link],
    pairs: list[tuple[str, int]],
    exhaustive: bool = False,
    on_progress: Callable[[float, str], object] = lambda share, remark: None,
) -> list[FoundBus]:
    """Ask in each protocol at each baud rate, until something answers or, if `exhaustive`, to the end."""
    found, refusals = [], []
    for done, (protocol, baud) in enumerate(pairs):
        on_progress(done / len(pairs), f"{protocol} at {baud} baud")
        try:
            link = open_link(baud)
        except Refusal as refusal:
            # An adapter need not have every baud rate.
            refusals.append(refusal)
            continue
        with closing(link):
            if motors := driver_class(protocol).scan(link):
                found.append(FoundBus(protocol, baud, motors))
        if found and not exhaustive:
            break
    if len(refusals) == len(pairs):
        raise refusals[0]
    return found
