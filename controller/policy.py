"""A policy file, loaded into onnxruntime on one thread."""

import hashlib
import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import ArrayLike, NDArray

from controller.policy_description import FORMAT, METADATA_KEY, PolicyDescription
from controller.validation import check_format, read_limited, validate
from firmware_bridge.errors import Refusal

MAX_POLICY_MB = 256
INPUT, OUTPUT = "observation", "action"


class Policy:
    """Maps raw observations to actions in the task's units. Use one instance from one thread."""

    def __init__(self, source: str | Path | bytes) -> None:
        self.name = "the policy" if isinstance(source, bytes) else str(source)
        self.content = (
            source if isinstance(source, bytes) else read_limited(Path(source), MAX_POLICY_MB, "policy")
        )
        self._session = open_session(self.content, self.name)
        self.description = self._describe()
        self.observation = np.zeros(len(self.description.observations), dtype=np.float32)
        self.action = np.zeros(len(self.description.actions), dtype=np.float32)
        self._check_network()
        binding = self._session.io_binding()
        binding.bind_ortvalue_input(INPUT, onnxruntime.OrtValue.ortvalue_from_numpy(self.observation[None]))
        binding.bind_ortvalue_output(OUTPUT, onnxruntime.OrtValue.ortvalue_from_numpy(self.action[None]))
        self.infer: Callable[[], None] = partial(self._session.run_with_iobinding, binding)
        """Fill `action` from `observation`, in place."""

    def __call__(self, observation: ArrayLike) -> NDArray[np.float32]:
        """Return the action for one observation (n,), or the actions for a batch (k, n)."""
        values = np.asarray(observation)
        if values.shape == self.observation.shape:
            self.observation[:] = values
            self.infer()
            return self.action.copy()
        if values.shape[1:] != self.observation.shape:
            size = len(self.observation)
            raise Refusal(
                f"the policy takes {size} values, shaped ({size},) or (batch, {size}), not {values.shape}"
            )
        actions: NDArray[np.float32] = self._session.run([OUTPUT], {INPUT: values.astype(np.float32)})[0]
        return actions

    def __reduce__(self) -> tuple[Any, ...]:
        """A session cannot be pickled, so another process loads the same bytes."""
        return type(self), (self.content,)

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    def _describe(self) -> PolicyDescription:
        try:
            data = dict(json.loads(self._session.get_modelmeta().custom_metadata_map[METADATA_KEY]))
        except (KeyError, ValueError, TypeError):
            raise Refusal(
                f"{self.name} has no kilotick metadata, so its joints and rate are unknown: "
                "write it with `kilotick export`"
            ) from None
        check_format(data.get("format"), FORMAT, self.name)
        return validate(PolicyDescription, data, self.name)

    def _check_network(self) -> None:
        description = self.description
        ends = [
            (end.name, end.type, end.shape[1:])
            for end in self._session.get_inputs() + self._session.get_outputs()
        ]
        wanted = [
            (INPUT, "tensor(float)", [len(self.observation)]),
            (OUTPUT, "tensor(float)", [len(self.action)]),
        ]
        if ends != wanted:
            raise Refusal(f"{self.name} has the inputs and outputs {ends}, not {wanted}: export it again")
        error = np.abs(self(description.check_observations) - description.check_actions)
        if not (error <= 1e-4 * np.subtract(description.action_high, description.action_low)).all():
            raise Refusal(
                f"{self.name} fails its own check vectors, so it is damaged: copy or export it again"
            )


def open_session(source: bytes | str, name: str) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    try:
        return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no narrower base class
        if "IR version" in str(error):
            raise Refusal(f"{name} has a newer ONNX IR version than onnxruntime reads: upgrade it") from None
        raise Refusal(
            f"{name} is cut short, damaged or not an ONNX file that onnxruntime can load: "
            f"copy or export it again. onnxruntime says: {reason_of(error)}"
        ) from None


def reason_of(error: Exception) -> str:
    """Return onnxruntime's message on one line, without its status code."""
    return re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", " ".join(str(error).split()))[-300:]
