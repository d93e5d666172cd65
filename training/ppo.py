"""PPO (Schulman et al., 2017) whose advantage is the least of its value networks' estimates."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from controller.spaces import Spaces
from firmware_bridge.motors import Array
from training.learner import SMALLEST_SCALE, Learner
from training.network import Adam, Pass
from training.pace import Pace
from training.replay import Replay
from training.settings import Settings

LARGEST_GRADIENT = 0.5
AT_A_BOUND = 1 - 1e-6
LOG_ROOT_TAU = 0.5 * math.log(2 * math.pi)


class PPO(Learner):
    """Replay holds one rollout. An action is the policy's, plus normal noise of learnt size, clipped."""

    ignored = frozenset(
        ("smoothing_noise", "smoothing_clip", "reactions", "undelayed_until", "prioritise_after")
    )

    def __init__(self, spaces: Spaces, settings: Settings) -> None:
        super().__init__(spaces, settings)
        observations, actions, columns = len(spaces.observations), len(spaces.actions), self.columns
        self.actor = self._network(observations, actions, extra=2 * actions)
        self.critics = self._network(observations, 1, settings.critics)
        self.scale, self._log_deviation = self.actor.extra.fill_(1).chunk(2)
        self._log_deviation.fill_(math.log(max(settings.exploration_noise, SMALLEST_SCALE)))
        self._actor_optimiser, self._critic_optimiser = Adam(self.actor), Adam(self.critics)
        self._seen = slice(columns.ones[0], columns.observation.stop)
        self._policy = Pass(self.actor.layers, self.batch.T[self._seen], settings.activation)
        self._value = Pass(self.critics.layers, self.batch.T[self._seen], settings.activation)
        self._actor_backward = self._policy.backward_to_weights(self._actor_optimiser.gradient.layers)
        self._critic_backward = self._value.backward_to_weights(self._critic_optimiser.gradient.layers)
        self.errors = torch.zeros_like(self._value.output)
        self._rounds = -(-max(settings.rollout_steps, settings.batch_size) // settings.envs)
        self._batches = self._rounds * settings.envs // settings.batch_size

    def new_replay(self) -> Replay:
        settings = self.settings
        return Replay(self.columns, self._rounds * settings.envs, settings.envs, 1, settings.gamma)

    def earned(self, steps: int) -> int:
        return steps // (self._rounds * self.settings.envs) * self._batches * self.settings.epochs

    def explore(self, replay: Replay, observation: Array, random: np.random.Generator) -> Array:
        action = self.spaces.unit(self.policy(replay)(observation))
        noisy: Array = action + self._log_deviation.exp().cpu().numpy() * random.standard_normal(action.shape)
        return noisy

    def update(self, replay: Replay, pace: Pace) -> None:
        settings = self.settings
        epoch, part = divmod(self.updates % (self._batches * settings.epochs), self._batches)
        if not (epoch or part):
            self._appraise(replay)
        if not part:
            self._order = torch.randperm(len(self._rollout), generator=self.generator).to(self.batch.device)
        chosen = self._order[part * settings.batch_size :][: settings.batch_size]
        torch.index_select(self._rollout, 0, chosen, out=self.batch)
        appraisal = self._appraisal[chosen].T
        self.updates = self.actor_updates = self.updates + 1
        self._find_actor_gradient(old_log_odds=appraisal[0], advantage=appraisal[1])
        self._actor_optimiser.step(pace.actor_lr, self.updates, pace.actor_weight_decay)
        self.scale.clamp_(SMALLEST_SCALE, 1)
        self.target = appraisal[2:]
        torch.sub(self._value.forward(), self.target[:, None], out=self.errors)
        self._squared_error_slope(replay, None, out=self._value.output)
        self._critic_backward()
        self._critic_optimiser.step(pace.critic_lr, self.updates, settings.critic_weight_decay)

    def values(self, rows: Tensor) -> Tensor:
        return self._values_at(rows.to(self.batch.device).T[self._seen]).cpu()

    def readings(self, pace: Pace) -> dict[str, Any]:
        return {
            "actor_gradient_norm": self._gradient_norm,
            "saturation": self._bounded.abs().mean(),
            "action_deviation": self._log_deviation.exp().mean(),
        }

    def _values_at(self, inputs: Tensor) -> Tensor:
        return Pass(self.critics.layers, inputs, self.settings.activation).forward()[:, 0]

    def _appraise(self, replay: Replay) -> None:
        """Give each row its log odds, its advantage, and each value network's own target."""
        settings, columns = self.settings, self.columns
        self._rollout = replay.normalise(replay.rows.clone()).to(self.batch.device)
        rows = self._rollout.T
        values = self._values_at(rows[self._seen])
        following = self._values_at(rows[columns.ones[1] : columns.next_observation.stop])
        surprises = rows[columns.reward] + rows[columns.discount] * following - values
        stored = replay.rows.numpy().reshape(self._rounds, settings.envs, -1)
        # A row leads on to the next unless its episode was cut off, which shows as a jump.
        leads_on = (stored[:-1, :, columns.next_observation] == stored[1:, :, columns.observation]).all(-1)
        carried = settings.gae_lambda * stored[:-1, :, columns.discount] * leads_on
        sums = surprises.cpu().numpy().reshape(-1, self._rounds, settings.envs)
        for step in range(self._rounds - 2, -1, -1):
            sums[:, step] += carried[step] * sums[:, step + 1]
        advantages = torch.from_numpy(sums).flatten(1).to(rows.device)
        least = advantages.amin(0)
        bounded = Pass(self.actor.layers, rows[self._seen], settings.activation).forward()[0].tanh()
        log_odds = self._likelihood(bounded, rows[columns.action])[0]
        advantage = (least - least.mean()) / (least.std(correction=0) + 1e-8)
        self._appraisal = torch.stack([log_odds, advantage, *(advantages + values)], 1)

    def _likelihood(self, bounded: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the log odds of actions, and their slopes by the mean and by the log deviation.

        An action at a bound stands for all the noise beyond it (Fujita and Maeda, 2018).
        """
        log_deviation = self._log_deviation[:, None]
        precision = (-log_deviation).exp()
        score = (action - self.scale[:, None] * bounded).mul_(precision)
        side, inside = action.sign(), action.abs() < AT_A_BOUND
        density, tail = score.square().mul_(-0.5).sub_(LOG_ROOT_TAU), torch.special.log_ndtr(-side * score)
        pull = torch.where(inside, score, side * (density - tail).exp_())
        log_odds = torch.where(inside, density - log_deviation, tail).sum(0)
        return log_odds, pull * precision, (pull * score).add_(inside, alpha=-1)

    def _find_actor_gradient(self, old_log_odds: Tensor, advantage: Tensor) -> None:
        """Of minus the clipped objective, plus penalty * z^2, each averaged."""
        settings, gradient = self.settings, self._actor_optimiser.gradient
        z = self._policy.forward()[0]
        self._bounded = bounded = z.tanh()
        log_odds, by_mean, by_deviation = self._likelihood(bounded, self.batch.T[self.columns.action])
        ratio = log_odds.sub_(old_log_odds).clamp_(max=20).exp_()
        unclipped = (ratio - 1) * advantage.sign() < settings.ratio_clip
        weight = ratio.mul_(advantage).mul_(unclipped).div_(-settings.batch_size)
        by_mean.mul_(weight)
        scale_gradient, deviation_gradient = gradient.extra.chunk(2)
        torch.mv(by_deviation, weight, out=deviation_gradient)
        torch.sum(by_mean * bounded, 1, out=scale_gradient).mul_(settings.learn_action_scale)
        z.mul_(2 * settings.saturation_penalty / z.numel())
        z.addcmul_(by_mean.addcmul_(by_mean, bounded.square(), value=-1), self.scale[:, None])
        self._actor_backward()
        self._gradient_norm = gradient.parameters.norm()
        gradient.parameters.mul_((LARGEST_GRADIENT / self._gradient_norm).clamp_(max=1))

    def _tensors(self) -> dict[str, Tensor]:
        return {
            "actor": self.actor.parameters,
            "critics": self.critics.parameters,
            "actor_optimiser": self._actor_optimiser.moments,
            "critic_optimiser": self._critic_optimiser.moments,
        }
