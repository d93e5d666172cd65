"""Any feed-forward ONNX file, loaded so that it can be timed. It never drives a robot."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from controller.policy import MAX_POLICY_MB, Policy, open_session, reason_of
from controller.policy_description import METADATA_KEY
from controller.validation import read_limited
from firmware_bridge.errors import Refusal

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMPY_TYPES = {f"tensor({name})": name for name in ("float16", "double", "bool", *INTEGERS)}
NUMPY_TYPES["tensor(float)"] = "float32"


class ForeignNetwork:
    """Each dynamic axis has length 1. Real inputs are random, and others zero, which is a valid index."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        # By path, so that weights in a file beside it are found.
        self.session = open_session(str(self._path), str(path))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._path,)

    def prepare(self) -> Callable[[], None]:
        """Return a function that runs the network once, on buffers that are bound as a Policy's are."""
        random, binding = np.random.default_rng(0), self.session.io_binding()
        self.inputs = {end.name: self._example(end, random) for end in self.session.get_inputs()}
        infer = partial(self.session.run_with_iobinding, binding)
        try:
            for name, values in self.inputs.items():
                binding.bind_cpu_input(name, values)
            for end in self.session.get_outputs():
                binding.bind_output(end.name)
            infer()
        except Exception as error:  # onnxruntime's errors share no narrower base class
            shapes = {name: values.shape for name, values in self.inputs.items()}
            raise Refusal(
                f"{self._path} does not run on inputs shaped {shapes}: export it with fixed sizes. "
                f"onnxruntime says: {reason_of(error)}"
            ) from None
        return infer

    def _example(self, end: Any, random: np.random.Generator) -> np.typing.NDArray[Any]:
        if end.type not in NUMPY_TYPES:
            raise Refusal(f"input {end.name} of {self._path} is a {end.type}: only numbers can be timed")
        shape = [length if isinstance(length, int) and length >= 0 else 1 for length in end.shape]
        values = np.zeros(shape, NUMPY_TYPES[end.type])
        if values.dtype.kind == "f":
            values[...] = random.standard_normal(shape)
        return values


def load_network(path: str | Path) -> Policy | ForeignNetwork:
    """A file that claims to be ours must pass all of a Policy's checks."""
    read_limited(Path(path), MAX_POLICY_MB, "policy")
    network = ForeignNetwork(Path(path))
    if METADATA_KEY in network.session.get_modelmeta().custom_metadata_map:
        return Policy(path)
    network.prepare()
    return network
