"""SAC (Haarnoja et al., 2018) with a learnt temperature, as a change of TD3's actor and target."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from controller.spaces import Spaces
from firmware_bridge.motors import Array
from training.network import Network
from training.pace import Pace
from training.replay import Replay
from training.settings import Settings
from training.td3 import TD3

FIRST_TEMPERATURE = 0.1
LOG_DEVIATIONS = (-12.0, 2.0)
LOG_DENSITY_OFFSET = 0.5 * math.log(2 * math.pi) + 2 * math.log(2)


class SAC(TD3):
    """The actor gives each action's mean before tanh, and then each one's log deviation."""

    def __init__(self, spaces: Spaces, settings: Settings) -> None:
        super().__init__(spaces, settings)
        self._log_temperature = self.actor.extra[-1]
        self._slopes = self.batch.new_zeros(settings.critics, *self._action.shape[1:])
        self._q_backward = self._q.backward_to_inputs(self._action_inputs, self._slopes)
        self._log_density = torch.zeros_like(self.target)

    def explore(self, replay: Replay, observation: Array, random: np.random.Generator) -> Array:
        whole = replace(self.policy(replay), layers=self.actor.affine_maps())
        mean, log_deviation = np.split(whole.output(observation).numpy(), 2, axis=-1)
        drawn = mean + np.exp(log_deviation.clip(*LOG_DEVIATIONS)) * random.standard_normal(mean.shape)
        action: Array = self.scale.cpu().numpy() * np.tanh(drawn)
        return action

    def aim_at_policy(self) -> None:
        log_deviations = self.actor.layers[-1][:, len(self.scale) :]
        log_deviations.zero_()[..., 0] = LOG_DEVIATIONS[0]
        self._log_temperature.fill_(-50)

    def readings(self, pace: Pace) -> dict[str, Any]:
        own = {"temperature": self._log_temperature.exp(), "entropy": -self._log_density.mean()}
        return super().readings(pace) | own

    def _actors(self, observations: int, actions: int) -> tuple[Network, Network]:
        actor = self._network(observations, 2 * actions, extra=actions + 1)
        actor.extra.fill_(1)[-1] = math.log(FIRST_TEMPERATURE)
        return actor, actor

    def _bound(self, output: Tensor) -> Tensor:
        mean, raw = output.chunk(2, 1)
        log_deviation = raw.clamp(*LOG_DEVIATIONS)
        noise = torch.randn(mean.shape, generator=self.generator).to(mean.device)
        self._offset, self._free = log_deviation.exp().mul_(noise), log_deviation == raw
        drawn = mean + self._offset
        # log(1 - tanh(u)^2) = 2 (log 2 - u - softplus(-2 u)), which stays finite where tanh is 1.
        terms = (
            softplus(-2 * drawn).add_(drawn).mul_(2).sub_(log_deviation).addcmul_(noise, noise, value=-0.5)
        )
        torch.sum(terms.sub_(self._online_scale.log() + LOG_DENSITY_OFFSET), 1, out=self._log_density)
        return super()._bound(drawn)

    def _next_value(self) -> Tensor:
        return super()._next_value().addcmul_(self._log_density, self._log_temperature.exp(), value=-1)

    def _slope_by_action(self) -> Tensor:
        """SAC's actor climbs the lowest critic."""
        q = self._q.forward()
        lowest = q == torch.amin(q, 0, keepdim=True, out=self.actor_q)
        torch.div(lowest, lowest.sum(0) * -self.settings.batch_size, out=q)
        self._q_backward()
        return torch.sum(self._slopes, 0, keepdim=True, out=self._action_slope)

    def _unbound(self, slope: Tensor) -> None:
        """Add the slopes of temperature * log density, and move the temperature toward the entropy's aim."""
        actions, temperature = len(self.scale), self._log_temperature.exp()
        share = temperature / self.settings.batch_size
        slope.addcmul_(self.bounded, share, value=2)
        torch.mul((slope * self._offset).sub_(share), self._free, out=self._policy.output[:, actions:])
        super()._unbound(slope)
        self._scale_gradient.sub_(temperature / self.scale)
        surplus = -self._log_density.mean() - self.settings.target_entropy * actions
        self._actor_optimiser.gradient.extra[-1] = surplus
