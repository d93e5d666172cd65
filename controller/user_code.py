"""Loading a user's class from a path that the user gave."""

import importlib.util
import sys
from pathlib import Path

from firmware_bridge.errors import Refusal, suggest


def load_class(reference: str) -> type:
    """Return the class named by FILE.py:CLASS.

    The file's folder stays off sys.path, where a neighbouring sim.py or export.py would shadow ours.
    """
    filename, _, name = reference.rpartition(":")
    path = Path(filename)
    spec = importlib.util.spec_from_file_location(f"kilotick_user_{path.stem}", path)
    if not (path.is_file() and spec):
        raise Refusal(f"there is no Python file at {path}: write FILE.py:CLASS")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        # Cached bytecode is matched by size and second, and would hide a quick edit.
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise Refusal(f"{path} cannot be loaded: {type(error).__name__}: {error}") from error
    classes = {key: value for key, value in vars(module).items() if isinstance(value, type)}
    if name not in classes:
        raise Refusal(f"{path} has no class '{name}': {suggest(name, classes)}")
    return classes[name]
