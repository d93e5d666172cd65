"""Results on standard output, progress on standard error."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

Update = Callable[[float, str], None]


@contextmanager
def reporting(as_json: bool) -> Iterator[Callable[[Any, str], None]]:
    """Give a function that prints a result. Meanwhile whatever else prints, C code too, goes to stderr."""
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "w", errors="replace") as results:
        os.dup2(2, 1)

        def report(result: Any, text: str) -> None:
            print(json.dumps(result, default=asdict) if as_json else text, file=results, flush=True)

        try:
            yield report
        finally:
            sys.stdout.flush()
            os.dup2(results.fileno(), 1)


@contextmanager
def progress(title: str, bounded: bool = True) -> Iterator[Update]:
    """Give a function that takes the share done and a remark. Without a terminal, each tenth gets a line."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = (
        TextColumn(title),
        BarColumn(20),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(*columns, console=console, refresh_per_second=4, disable=not console.is_terminal) as bar:
        task, tenths = bar.add_task("", total=1 if bounded else None), 0

        def update(share: float, remark: str) -> None:
            nonlocal tenths
            bar.update(task, completed=share, description=remark)
            if not console.is_terminal and int(share * 10) > tenths:
                tenths = int(share * 10)
                print(f"{title} {min(share, 1):4.0%}  {remark}", file=sys.stderr)

        yield update


def scores(mean_return: float | None, success_rate: float | None) -> str:
    if mean_return is None:
        return "not evaluated yet"
    return f"mean return {mean_return:.2f}" + (
        "" if success_rate is None else f", success {success_rate:.1%}"
    )
