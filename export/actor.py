"""A trained actor as plain tensors: the thing that is evaluated, and that the ONNX file must equal."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from firmware_bridge.motors import Array

Activation = Literal["relu", "silu"]
"""Those that we train with."""
OBSERVATION_CLIP = 10.0
"""In standard deviations."""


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

    def __call__(self, observation: Array) -> Array:
        """Return actions in the task's units for a batch of raw observations."""
        raw = torch.from_numpy(np.asarray(observation, dtype=np.float32)).to(self.mean.device)
        signal = (raw - self.mean) * self.inverse_deviation
        signal.clamp_(-self.observation_clip, self.observation_clip)
        for weight, bias in self.layers[:-1]:
            signal = getattr(torch.nn.functional, self.activation)(
                torch.nn.functional.linear(signal, weight, bias)
            )
        signal = torch.nn.functional.linear(signal, *self.layers[-1])
        bounded = signal.clamp_(-self.output_clip, self.output_clip).tanh_()
        return (self.centre + self.action_scale * bounded).cpu().numpy().astype(float)
