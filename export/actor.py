"""A trained actor as plain tensors: the thing that is evaluated, and that the ONNX file must equal."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from firmware_bridge.motors import Array

Activation = Literal["relu", "silu"]
"""Those that we train with."""
OBSERVATION_CLIP = 10.0
"""In standard deviations."""
TIE = 3e-5


@dataclass(frozen=True)
class Actor:
    mean: Tensor
    inverse_deviation: Tensor
    layers: list[tuple[Tensor, Tensor]]
    """Weight (out, in) and bias of each layer. All but the last are followed by the activation."""
    activation: str
    """Its name in torch.nn.functional."""
    centre: Tensor
    action_scale: Tensor
    observation_clip: float = OBSERVATION_CLIP
    output_clip: float = math.inf
    """Bounds the last layer's result, before tanh."""
    commands: Tensor | None = None
    """If given, one of these rows is the action. The output is then one or more scores for each."""

    def __call__(self, observation: Array) -> Array:
        """Return actions in the task's units for a batch of raw observations."""
        if self.commands is not None:
            action = self.commands[self._scores(observation, len(self.commands)).argmax(-1)]
        else:
            bounded = self.output(observation).clamp_(-self.output_clip, self.output_clip).tanh_()
            action = self.centre + self.action_scale * bounded
        return action.numpy().astype(float)

    def output(self, observation: Array) -> Tensor:
        raw = torch.from_numpy(np.asarray(observation, dtype=np.float32))
        signal = (raw - self.mean) * self.inverse_deviation
        signal.clamp_(-self.observation_clip, self.observation_clip)
        for weight, bias in self.layers[:-1]:
            signal = getattr(functional, self.activation)(functional.linear(signal, weight, bias))
        return functional.linear(signal, *self.layers[-1])

    def without_ties(self, observations: Array) -> Array:
        """Leave out those for which rounding alone might decide between two commands."""
        if self.commands is None or len(self.commands) < 2:
            return observations
        scores = self._scores(observations, len(self.commands))
        best, second = scores.topk(2).values.T
        clear: Array = observations[(best - second > TIE * scores.abs().amax(-1).clamp(min=1)).numpy()]
        return clear

    def _scores(self, observation: Array, commands: int) -> Tensor:
        return torch.unflatten(self.output(observation), -1, (-1, commands)).amin(-2)
