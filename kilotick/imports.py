"""Clear words for the two ways in which importing our own packages fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

PACKAGES = ("firmware_bridge", "controller", "sim", "export", "training")
"""Each imports only those before it."""
EXTRAS = {
    "pybullet": "sim",
    "gymnasium": "sim",
    "xacro": "sim",
    "scipy": "sim",
    "matplotlib": "sim",
    "PIL": "sim",
    "minari": "minari",
    "torch": "train",
    "onnx": "train",
    "tensorboard": "train",
    "threadpoolctl": "train",
}
NEEDS = {"export": "train", "training": "train", "sim.minari_dataset": "minari"}
"""Packages and modules whose extra brings more than the first library that they would miss."""


class InstallError(ImportError):
    """An extra is missing, or a user's file hides one of our packages."""


@contextmanager
def explained(extra: str | None = None) -> Iterator[None]:
    """`extra` is what the work needs in all, which may be more than the first missing library's."""
    try:
        yield
    except ModuleNotFoundError as error:
        library = (error.name or "").partition(".")[0]
        if library not in EXTRAS:
            raise
        command = f'pip install ".[{extra or EXTRAS[library]}]"'
        raise InstallError(f"{library} is not installed: run {command} in kilotick's source folder") from None


def load(module: str) -> ModuleType:
    package = module.partition(".")[0]
    check_unshadowed(package)
    with explained(NEEDS.get(module) or NEEDS.get(package)):
        return import_module(module)


def check_unshadowed(package: str) -> None:
    """Look at `package` and all that it may import, so that a user's file is never run by mistake."""
    for name in PACKAGES[: PACKAGES.index(package) + 1]:
        spec = find_spec(name)
        ours = Path(__file__).resolve().parents[1] / name / "__init__.py"
        if spec and spec.origin and Path(spec.origin).resolve() != ours:
            raise InstallError(f"{spec.origin} shadows kilotick's own '{name}' package: rename it")
