"""TD3 (Fujimoto, van Hoof and Meger, 2018) with a learnable action scale."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from controller.spaces import Spaces
from firmware_bridge.motors import Array
from training.learner import SMALLEST_SCALE, Learner
from training.network import Adam, Network, Pass
from training.pace import Pace
from training.replay import Logged, Replay
from training.settings import Settings


class TD3(Learner):
    def __init__(self, spaces: Spaces, settings: Settings) -> None:
        super().__init__(spaces, settings)
        observations, actions = len(spaces.observations), len(spaces.actions)
        self.actor, self.target_actor = self._actors(observations, actions)
        self.critics = self._network(observations + actions, 1, settings.critics)
        for layer in self.critics.layers[:-1] if settings.shared_critic_layers else ():
            layer[1:] = layer[0]
        self.target_critics, self.scale = self.critics.copy(), self.actor.extra[:actions]
        self._actor_optimiser, self._critic_optimiser = Adam(self.actor), Adam(self.critics)
        self._drawn_noise = torch.zeros(1, actions, settings.batch_size)
        self._wire(self.batch.T)

    def explore(self, replay: Replay, observation: Array, random: np.random.Generator) -> Array:
        action = self.spaces.unit(self.policy(replay)(observation))
        return action + self._noise_levels * random.standard_normal(action.shape)

    def update(self, replay: Replay, pace: Pace) -> None:
        settings, weights = self.settings, self._draw(replay, pace.priority_correction)
        critic_updates, skipped = divmod(self.updates, settings.critic_delay)
        if not skipped:
            self._set_targets(pace)
            self._find_critic_gradient(replay, weights)
            self._critic_optimiser.step(pace.critic_lr, critic_updates + 1, settings.critic_weight_decay)
        self.updates += 1
        actor_is_due = self.updates % pace.policy_delay == 0
        if actor_is_due:
            self._learn_actor(pace, replay.logged)
            self.target_actor.parameters.lerp_(self.actor.parameters, pace.tau)
        if actor_is_due or not settings.delay_critic_targets:
            self.target_critics.parameters.lerp_(self.critics.parameters, pace.tau)

    def update_actor_alone(self, replay: Replay, pace: Pace) -> None:
        self._draw(replay)
        self._learn_actor(pace, replay.logged)

    def aim_at_policy(self) -> None:
        """From now on, let the critics learn the value of the present policy as it is exported."""
        self.target_actor.parameters.copy_(self.actor.parameters)

    def values(self, rows: Tensor) -> Tensor:
        inputs = rows.to(self.batch.device).T[self.columns.ones[0] : self.columns.action.stop]
        return Pass(self.critics.layers, inputs, self.settings.activation).forward()[:, 0].cpu()

    def readings(self, pace: Pace) -> dict[str, Any]:
        values = {"target_clipping": (self.next_action.abs() == 1).float().mean()}
        if self.updates == 1:
            last_layers = (self.target_actor.layers[-1], self.target_critics.layers[-1])
            values["first_last_layer"] = torch.stack([layer.abs().max() for layer in last_layers]).max()
        elif pace.policy_delay > 1:
            follows_actor = (self.updates - 1) % pace.policy_delay == 0
            name = "critic_loss_after_actor" if follows_actor else "critic_loss_otherwise"
            values[name] = self.errors.square().mean()
        if self.updates % pace.policy_delay == 0:
            values["actor_loss"] = -self.actor_q.mean()
            values["actor_gradient_norm"] = self._actor_optimiser.gradient.parameters.norm()
            values["saturation"] = self.bounded.abs().mean()
        return values

    def _actors(self, observations: int, actions: int) -> tuple[Network, Network]:
        """Return the actor, whose free parameters begin with the scale, and the one that targets use."""
        actor = self._network(observations, actions, extra=actions)
        actor.extra.fill_(1)
        return actor, actor.copy()

    def _set_targets(self, pace: Pace) -> None:
        settings = self.settings
        noise = self._drawn_noise.normal_(0, pace.smoothing_noise, generator=self.generator)
        noise = noise.to(self.batch.device).clamp_(-settings.smoothing_clip, settings.smoothing_clip)
        if settings.neighbour_noise:
            # Until it is overwritten below, this room holds the neighbours' bustle.
            noise.mul_(1 + settings.neighbour_noise * self.next_action)
        noise.addcmul_(self._bound(self._next_policy.forward()), self._target_scale)
        self.next_action.copy_(noise.clamp_(-1, 1))
        torch.addcmul(self._reward, self.discount, self._next_value(), out=self.target)

    def _bound(self, output: Tensor) -> Tensor:
        """Turn an actor's output into `bounded`: its action before the scale."""
        return torch.tanh(output, out=self.bounded)

    def _next_value(self) -> Tensor:
        return torch.amin(self._next_q.forward(), 0, out=self.target)

    def _find_critic_gradient(self, replay: Replay, weights: Tensor | None) -> None:
        """Of the sum of the critics' mean squared errors at the stored actions."""
        torch.sub(self._q.forward(), self.target, out=self.errors)
        self._squared_error_slope(replay, weights, out=self._q.output)
        self._critic_backward()
        # Copies that start equal and get the same gradient are one shared layer.
        for layer in (
            self._critic_optimiser.gradient.layers[:-1] if self.settings.shared_critic_layers else ()
        ):
            layer[:] = layer.sum(0)

    def _learn_actor(self, pace: Pace, logged: Logged) -> None:
        """Descend -Q(s, a) + penalty * z^2 + anchor * |Q| * (a - logged a)^2, each averaged."""
        bounded = self._bound(self._policy.forward())
        taken = self._action[..., : logged.per_batch].clone() if logged.anchor else None
        torch.mul(bounded, self._online_scale, out=self._action)
        slope = self._slope_by_action()
        if taken is not None:
            # As in TD3+BC, the size of Q makes the weight independent of the reward's scale.
            weight = self.actor_q.abs().mean() * (2 * logged.anchor / taken.numel())
            slope[..., : logged.per_batch] += weight * (self._action[..., : logged.per_batch] - taken)
        torch.sum(slope * bounded, (0, 2), out=self._scale_gradient)
        self._unbound(slope.addcmul_(slope, bounded.square(), value=-1).mul_(self._online_scale))
        if not self.settings.learn_action_scale:
            self._scale_gradient.zero_()
        self._actor_backward()
        self.actor_updates += 1
        self._actor_optimiser.step(pace.actor_lr, self.actor_updates, pace.actor_weight_decay)
        # Projecting, unlike clamping in the forward pass, leaves a gradient at the limit.
        self.scale.clamp_(SMALLEST_SCALE, 1)

    def _slope_by_action(self) -> Tensor:
        """Set `actor_q`, and return the slope of minus its mean."""
        self.actor_q.copy_(self._first_q.forward())
        self._first_q.output.fill_(-1 / self.settings.batch_size)
        self._first_q_backward()
        return self._action_slope

    def _unbound(self, slope: Tensor) -> None:
        """Given the loss's slope before tanh, put that by the actor's output in its place."""
        z = self._policy.output[:, : len(self.scale)]
        torch.add(slope, z, alpha=2 * self.settings.saturation_penalty / z.numel(), out=z)

    def _wire(self, rows: Tensor) -> None:
        columns, actions = self.columns, len(self.scale)
        now, following = columns.ones
        wired = partial(Pass, activation=self.settings.activation)
        self._action, self.next_action = rows[None, columns.action], rows[None, columns.next_action]
        self._online_scale, self._target_scale = self.scale[:, None], self.target_actor.extra[:actions, None]
        self._scale_gradient = self._actor_optimiser.gradient.extra[:actions]
        self._policy = wired(self.actor.layers, rows[now : columns.observation.stop])
        self._q = wired(self.critics.layers, rows[now : columns.action.stop])
        self._first_q = wired([layer[:1] for layer in self.critics.layers], rows[now : columns.action.stop])
        self._next_policy = wired(self.target_actor.layers, rows[following : columns.next_observation.stop])
        self._next_q = wired(self.target_critics.layers, rows[following:])
        self.bounded, self._action_slope = (
            rows.new_zeros(self._action.shape),
            rows.new_zeros(self._action.shape),
        )
        self.target = rows.new_zeros(self._reward.shape)
        self.errors, self.actor_q = torch.zeros_like(self._q.output), torch.zeros_like(self._first_q.output)
        self._action_inputs = slice(columns.action.start - now, None)
        self._critic_backward = self._q.backward_to_weights(self._critic_optimiser.gradient.layers)
        self._actor_backward = self._policy.backward_to_weights(self._actor_optimiser.gradient.layers)
        self._first_q_backward = self._first_q.backward_to_inputs(self._action_inputs, self._action_slope)

    def _tensors(self) -> dict[str, Tensor]:
        return {
            "actor": self.actor.parameters,
            "critics": self.critics.parameters,
            "target_actor": self.target_actor.parameters,
            "target_critics": self.target_critics.parameters,
            "actor_optimiser": self._actor_optimiser.moments,
            "critic_optimiser": self._critic_optimiser.moments,
        }
