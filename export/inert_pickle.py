"""Reading a pickle as data. Nothing that it names is imported or called."""

import io
import pickle
from typing import Any, Self

import numpy as np

from firmware_bridge.motors import Array


class Inert:
    """Stands in for any class or function, and only notes what the pickle would have given it."""

    origin = ""
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any, **_: Any) -> Self:
        instance = super().__new__(cls)
        instance.arguments = arguments
        return instance

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        """No ordered dictionary's content is needed."""

    def extend(self, items: Any) -> None:
        """Nor any queue's."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[Inert]:
        return type("Inert", (Inert,), {"origin": f"{module}.{name}"})


def loads(content: bytes) -> Any:
    return _Unpickler(io.BytesIO(content)).load()


def numbers(value: Any) -> Array:
    """Return the values of a number, or of a pickled NumPy array or scalar, flat and in C order."""
    if not isinstance(value, Inert):
        return np.array([float(value)])
    builder = value.origin.rpartition(".")[2]
    if builder == "scalar":
        (dtype, content), shape, order = value.arguments, (), "C"
    elif builder == "_frombuffer":
        content, dtype, shape, order = value.arguments
    else:
        _, shape, dtype, fortran, content = value.state
        order = "F" if fortran else "C"
    flat = np.frombuffer(content, dtype.state[1] + dtype.arguments[0])
    return flat.reshape(shape, order="F" if order == "F" else "C").astype(float).ravel()
