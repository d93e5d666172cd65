"""The two ways in which work ends early."""

from collections.abc import Iterable
from difflib import get_close_matches


class Refusal(ValueError):
    """Input was refused before anything moved. The message gives the cause and the remedy."""


class Fault(RuntimeError):
    """Something went wrong while work was under way. A robot that was moving is stopped."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return the remedy for an unknown name: the nearest choice, or all of them."""
    known = sorted(choices)
    nearest = get_close_matches(word.lower(), known, n=1)
    return f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(known)}"
