"""TD3 (Fujimoto, van Hoof and Meger, 2018) with a learnable action scale. Actions lie in [-1, 1] here."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from training.network import Adam, Network, Pass
from training.pace import Pace
from training.replay import Columns, Logged, Replay
from training.settings import Settings

SMALLEST_SCALE = 0.01


class TD3:
    """The public tensors describe the latest update, with the batch along their last axis."""

    def __init__(self, observations: int, actions: int, settings: Settings) -> None:
        self.settings, device = settings, settings.device
        self.generator = torch.Generator().manual_seed(settings.seed)
        self.updates = self.actor_updates = 0
        self.actor, self.target_actor, self.actor_gradient = (
            Network([observations, *settings.hidden, actions], 1, actions, device) for _ in range(3)
        )
        self.critics, self.target_critics, self._critic_gradient = (
            Network([observations + actions, *settings.hidden, 1], settings.critics, 0, device)
            for _ in range(3)
        )
        self.scale = self.actor.extra.fill_(1)
        """Each action's learnable scale, as a share of its half-range."""
        for online, target in ((self.actor, self.target_actor), (self.critics, self.target_critics)):
            online.initialise(settings.last_layer_range, self.generator)
            for layer in online.layers[:-1] if settings.shared_critic_layers else ():
                layer[1:] = layer[0]
            target.parameters.copy_(online.parameters)
        self._actor_optimiser = Adam(self.actor.parameters, self.actor_gradient.parameters)
        self._critic_optimiser = Adam(self.critics.parameters, self._critic_gradient.parameters)
        self.columns = Columns(observations, actions)
        # Rows and noise are drawn on the processor. There, each of these pairs is one tensor.
        self._drawn_rows = torch.zeros(settings.batch_size, self.columns.width)
        self._drawn_noise = torch.zeros(1, actions, settings.batch_size)
        self.batch, self._noise = self._drawn_rows.to(device), self._drawn_noise.to(device)
        self._wire(self.batch.T, self.columns)

    def update(self, replay: Replay, pace: Pace) -> None:
        weights = replay.sample(self._drawn_rows, self.generator, pace.priority_correction)
        self._drawn_noise.normal_(0, pace.smoothing_noise, generator=self.generator)
        if not self.batch.is_cpu:
            self.batch.copy_(self._drawn_rows)
            self._noise.copy_(self._drawn_noise)
        self._learn_critics(self._targets(), weights, pace)
        if replay.priorities and weights is not None:
            replay.priorities.rate(self.errors.abs().amax((0, 1)).cpu().numpy())
        actor_is_due = self.updates % pace.policy_delay == 0
        if actor_is_due:
            self._learn_actor(pace, replay.logged)
            self.target_actor.parameters.lerp_(self.actor.parameters, pace.tau)
        if actor_is_due or not self.settings.delay_critic_targets:
            self.target_critics.parameters.lerp_(self.critics.parameters, pace.tau)

    def update_actor_alone(self, replay: Replay, pace: Pace) -> None:
        replay.sample(self._drawn_rows, self.generator)
        self.batch.copy_(self._drawn_rows)
        self._learn_actor(pace, replay.logged)

    def values(self, rows: Tensor) -> Tensor:
        """Return each critic's Q, as (critics, rows), for normalised rows of replay."""
        inputs = rows.to(self.batch.device).T[self.columns.ones[0] : self.columns.action.stop]
        return Pass(self.critics.layers, inputs, self.settings.activation).forward()[:, 0].cpu()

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
        smoothed = torch.addcmul(self._noise.clamp_(-clip, clip), bounded, self._target_scale, out=bounded)
        self.next_action.copy_(smoothed.clamp_(-1, 1))
        torch.amin(self._next_q.forward(), 0, out=self.target)
        return torch.addcmul(self._reward, self.discount, self.target, out=self.target)

    def _learn_critics(self, target: Tensor, weights: Tensor | None, pace: Pace) -> None:
        """Descend the sum of the critics' mean squared errors at the stored actions."""
        settings, gradient = self.settings, self._critic_gradient
        torch.sub(slope := self._q.forward(), target, out=self.errors)
        torch.mul(self.errors, 2 / settings.batch_size, out=slope)
        if weights is not None:
            slope.mul_(weights.to(slope.device))
        self._critic_backward()
        # Copies that start equal and get the same gradient are one shared layer.
        for layer in gradient.layers[:-1] if settings.shared_critic_layers else ():
            layer[:] = layer.sum(0)
        if settings.critic_weight_decay:
            gradient.weights.add_(self.critics.weights, alpha=settings.critic_weight_decay)
        self.updates += 1
        self._critic_optimiser.step(pace.critic_lr, self.updates)

    def _learn_actor(self, pace: Pace, logged: Logged) -> None:
        """Descend -Q1(s, a) + penalty * z^2 + anchor * |Q1| * (a - logged a)^2, each averaged."""
        settings, slope, bounded = self.settings, self._action_slope, self.bounded
        z = self._policy.forward()
        taken = self._action[..., : logged.per_batch].clone() if logged.anchor else None
        torch.mul(torch.tanh(z, out=bounded), self._online_scale, out=self._action)
        self.actor_q.copy_(self._first_q.forward())
        self._first_q.output.fill_(-1 / settings.batch_size)
        self._q_backward()
        if taken is not None:
            # As in TD3+BC, the size of Q makes the weight independent of the reward's scale.
            weight = self.actor_q.abs().mean() * (2 * logged.anchor / taken.numel())
            slope[..., : logged.per_batch] += weight * (self._action[..., : logged.per_batch] - taken)
        if settings.learn_action_scale:
            torch.sum(slope * bounded, (0, 2), out=self.actor_gradient.extra)
        else:
            self.actor_gradient.extra.zero_()
        z.mul_(2 * settings.saturation_penalty / z.numel())
        z.addcmul_(slope.addcmul_(slope, bounded.square(), value=-1), self._online_scale)
        self._actor_backward()
        if pace.actor_weight_decay:
            self.actor_gradient.weights.add_(self.actor.weights, alpha=pace.actor_weight_decay)
        self.actor_updates += 1
        self._actor_optimiser.step(pace.actor_lr, self.actor_updates)
        # Projecting, unlike clamping in the forward pass, leaves a gradient at the limit.
        self.scale.clamp_(SMALLEST_SCALE, 1)

    def _wire(self, rows: Tensor, columns: Columns) -> None:
        now, following = columns.ones
        wired = partial(Pass, activation=self.settings.activation)
        self._reward, self.discount = rows[columns.reward, None], rows[columns.discount, None]
        self._action, self.next_action = rows[None, columns.action], rows[None, columns.next_action]
        self._online_scale, self._target_scale = self.scale[:, None], self.target_actor.extra[:, None]
        self._policy = wired(self.actor.layers, rows[now : columns.observation.stop])
        self._q = wired(self.critics.layers, rows[now : columns.action.stop])
        self._first_q = wired([layer[:1] for layer in self.critics.layers], rows[now : columns.action.stop])
        self._next_policy = wired(self.target_actor.layers, rows[following : columns.next_observation.stop])
        self._next_q = wired(self.target_critics.layers, rows[following:])
        self.bounded, self._action_slope = rows.new_zeros(2, *self._policy.output.shape)
        self.target = rows.new_zeros(self._reward.shape)
        self.errors, self.actor_q = torch.zeros_like(self._q.output), torch.zeros_like(self._first_q.output)
        action_inputs = slice(columns.action.start - now, None)
        self._critic_backward = self._q.backward_to_weights(self._critic_gradient.layers)
        self._actor_backward = self._policy.backward_to_weights(self.actor_gradient.layers)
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
