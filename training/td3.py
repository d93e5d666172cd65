"""TD3 (Fujimoto, van Hoof and Meger, 2018) with a learnable action scale. Actions lie in [-1, 1] here."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from training.network import Adam, Network, Pass
from training.replay import Columns, Replay
from training.settings import Settings

SMALLEST_SCALE = 0.01


class TD3:
    def __init__(self, observations: int, actions: int, settings: Settings) -> None:
        self.settings = settings
        self.generator = torch.Generator().manual_seed(settings.seed)
        self.updates = self.actor_updates = 0
        self.actor, self.target_actor, self._actor_gradient = (
            Network([observations, *settings.hidden, actions], extra=actions) for _ in range(3)
        )
        self.critics, self.target_critics, self._critic_gradient = (
            Network([observations + actions, *settings.hidden, 1], settings.critics) for _ in range(3)
        )
        self.scale = self.actor.extra.fill_(1)
        """Each action's learnable scale, as a share of its half-range."""
        for online, target in ((self.actor, self.target_actor), (self.critics, self.target_critics)):
            online.initialise(settings.last_layer_range, self.generator)
            target.parameters.copy_(online.parameters)
        self._actor_optimiser = Adam(self.actor.parameters, self._actor_gradient.parameters)
        self._critic_optimiser = Adam(self.critics.parameters, self._critic_gradient.parameters)
        self.columns = Columns(observations, actions)
        self.batch = torch.zeros(settings.batch_size, self.columns.width)
        self._wire(self.batch.T, self.columns)

    def update(self, replay: Replay, rate_share: float = 1.0) -> None:
        """Take one step, with both learning rates multiplied by `rate_share`."""
        settings = self.settings
        replay.sample(self.batch, self.generator)
        self.noise.normal_(0, settings.smoothing_noise, generator=self.generator)
        self._learn_critics(self._targets(), settings.critic_lr * rate_share)
        if self.updates % settings.policy_delay == 0:
            self._learn_actor(settings.actor_lr * rate_share)
            self.target_actor.parameters.lerp_(self.actor.parameters, settings.tau)
            self.target_critics.parameters.lerp_(self.critics.parameters, settings.tau)

    def measurements(self) -> dict[str, float]:
        """Describe the latest update."""
        errors = self._q.output * (self.settings.batch_size / 2)
        return {
            "critic_loss": errors.square().mean().item(),
            "q": (errors + self._target).mean().item(),
            "saturation": self._bounded.abs().mean().item(),
            "action_scale": self.scale.mean().item(),
        }

    def state(self) -> dict[str, Any]:
        counters = {"updates": self.updates, "actor_updates": self.actor_updates}
        return self._tensors() | counters | {"generator": self.generator.get_state()}

    def restore(self, state: dict[str, Any]) -> None:
        for name, tensor in self._tensors().items():
            tensor.copy_(state[name])
        self.updates, self.actor_updates = state["updates"], state["actor_updates"]
        self.generator.set_state(state["generator"])

    def _targets(self) -> Tensor:
        clip = self.settings.smoothing_clip
        bounded = self._next_policy.forward().tanh_()
        smoothed = torch.addcmul(self.noise.clamp_(-clip, clip), bounded, self._target_scale, out=bounded)
        self._next_action.copy_(smoothed.clamp_(-1, 1))
        torch.amin(self._next_q.forward(), 0, out=self._target)
        return torch.addcmul(self._reward, self._discount, self._target, out=self._target)

    def _learn_critics(self, target: Tensor, rate: float) -> None:
        """Descend the sum of the critics' mean squared errors at the stored actions."""
        self._q.forward().sub_(target).mul_(2 / self.settings.batch_size)
        self._critic_backward()
        self.updates += 1
        self._critic_optimiser.step(rate, self.updates)

    def _learn_actor(self, rate: float) -> None:
        """Descend -Q1(s, scale * tanh(z)) + penalty * z^2, both averaged."""
        settings, slope, bounded = self.settings, self._action_slope, self._bounded
        z = self._policy.forward()
        torch.mul(torch.tanh(z, out=bounded), self._online_scale, out=self._action)
        self._first_q.forward().fill_(-1 / settings.batch_size)
        self._q_backward()
        if settings.learn_action_scale:
            torch.sum(slope * bounded, (0, 2), out=self._actor_gradient.extra)
        else:
            self._actor_gradient.extra.zero_()
        z.mul_(2 * settings.saturation_penalty / z.numel())
        z.addcmul_(slope.addcmul_(slope, bounded.square(), value=-1), self._online_scale)
        self._actor_backward()
        self.actor_updates += 1
        self._actor_optimiser.step(rate, self.actor_updates)
        # Projecting, unlike clamping in the forward pass, leaves a gradient at the limit.
        self.scale.clamp_(SMALLEST_SCALE, 1)

    def _wire(self, rows: Tensor, columns: Columns) -> None:
        now, following = columns.ones
        wired = partial(Pass, activation=self.settings.activation)
        self._reward, self._discount = rows[columns.reward, None], rows[columns.discount, None]
        self._action, self._next_action = rows[None, columns.action], rows[None, columns.next_action]
        self._online_scale, self._target_scale = self.scale[:, None], self.target_actor.extra[:, None]
        self._policy = wired(self.actor.layers, rows[now : columns.observation.stop])
        self._q = wired(self.critics.layers, rows[now : columns.action.stop])
        self._first_q = wired([layer[:1] for layer in self.critics.layers], rows[now : columns.action.stop])
        self._next_policy = wired(self.target_actor.layers, rows[following : columns.next_observation.stop])
        self._next_q = wired(self.target_critics.layers, rows[following:])
        self.noise, self._bounded, self._action_slope = torch.zeros(3, *self._policy.output.shape)
        self._target = torch.zeros(self._reward.shape)
        action_inputs = slice(columns.action.start - now, None)
        self._critic_backward = self._q.backward_to_weights(self._critic_gradient.layers)
        self._actor_backward = self._policy.backward_to_weights(self._actor_gradient.layers)
        self._q_backward = self._first_q.backward_to_inputs(action_inputs, self._action_slope)

    def _tensors(self) -> dict[str, Tensor]:
        return {
            "actor": self.actor.parameters,
            "critics": self.critics.parameters,
            "target_actor": self.target_actor.parameters,
            "target_critics": self.target_critics.parameters,
            "actor_optimiser": self._actor_optimiser.moments,
            "critic_optimiser": self._critic_optimiser.moments,
        }
