"""A pytest fixture that gives a user's tests emulated robots. pytest finds it by its entry point."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest

import kilotick


@pytest.fixture
def emulated_robot() -> Iterator[Callable[..., kilotick.Emulator]]:
    """Call it as you would `kilotick.Emulator`. Each robot keeps a trace, and is closed after the test."""
    with ExitStack() as stack:

        def start(*arguments: Any, record: bool = True, **options: Any) -> kilotick.Emulator:
            return stack.enter_context(kilotick.Emulator(*arguments, record=record, **options))

        yield start
