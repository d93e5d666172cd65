"""DQN (Mnih et al., 2015) on dueling networks, whose values and advantages each combine by the minimum."""

from dataclasses import replace
from itertools import product

import numpy as np
import torch
from torch import Tensor

from controller.spaces import Spaces
from export.actor import Actor
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Array
from training.learner import Learner
from training.network import Adam, Pass
from training.pace import Pace
from training.replay import Replay
from training.settings import Settings

MOST_COMMANDS = 256


class DQN(Learner):
    """Each network gives a state's value, then each command's advantage. There is no other actor.

    Replay and logs hold the command itself, as they do any action.
    """

    ignored = frozenset(("smoothing_noise", "smoothing_clip", "reactions", "undelayed_until"))

    def __init__(self, spaces: Spaces, settings: Settings) -> None:
        super().__init__(spaces, settings)
        columns, rows, self._commands = self.columns, self.batch.T, command_table(spaces, settings)
        self._table = torch.tensor(self._commands, dtype=torch.float32, device=settings.device)
        self.actor = self.critics = self._network(
            len(spaces.observations), 1 + len(self._commands), settings.critics
        )
        self.target_critics, self._optimiser = self.critics.copy(), Adam(self.critics)
        self.scale = torch.ones(len(spaces.actions))
        self._seen = slice(columns.ones[0], columns.observation.stop)
        following = slice(columns.ones[1], columns.next_observation.stop)
        self._q = Pass(self.critics.layers, rows[self._seen], settings.activation)
        self._next_q = Pass(self.target_critics.layers, rows[following], settings.activation)
        self._backward = self._q.backward_to_weights(self._optimiser.gradient.layers)
        self.errors, self.target = (
            rows.new_zeros(settings.critics, 1, settings.batch_size),
            self._reward.clone(),
        )

    def policy(self, replay: Replay) -> Actor:
        """The networks become the blocks of one. The value is left out, since it changes no choice."""
        first, *middle, last = (layer.cpu() for layer in self.critics.layers)
        layers = [(first[..., 1:].flatten(0, 1), first[..., 0].flatten())]
        for layer in (*middle, self._parts(last)[1]):
            blocks = torch.einsum("mn,moi->moni", torch.eye(len(layer)), layer[..., 1:])
            layers.append((blocks.flatten(2).flatten(0, 1), layer[..., 0].flatten()))
        commands = torch.tensor(self.spaces.centre + self.spaces.half_range * self._commands).float()
        return replace(super().policy(replay), layers=layers, commands=commands)

    def random_actions(self, count: int, random: np.random.Generator) -> Array:
        return random.choice(self._commands, count)

    def explore(self, replay: Replay, observation: Array, random: np.random.Generator) -> Array:
        best = self.spaces.unit(self.policy(replay)(observation))
        strays = random.random(self._noise_levels.shape) < self._noise_levels
        return np.where(strays, self.random_actions(len(best), random), best)

    def update(self, replay: Replay, pace: Pace) -> None:
        weights = self._draw(replay, pace.priority_correction)
        value, advantages = self._parts(self._next_q.forward())
        best = value.amin(0) + advantages.amin(0).amax(0)
        torch.addcmul(self._reward, self.discount, best, out=self.target)
        taken, output = self._taken(self.batch), self._q.forward()
        torch.sub(self._q_of(output, taken), self.target, out=self.errors)
        slope = self._squared_error_slope(replay, weights, out=output[:, :1])
        output[:, 1:].zero_().scatter_(1, taken, slope.clone())
        if self.settings.dueling:
            output[:, 1:].sub_(slope / len(self._commands))
        else:
            slope.zero_()
        self._backward()
        self.updates = self.actor_updates = self.updates + 1
        self._optimiser.step(pace.critic_lr, self.updates, self.settings.critic_weight_decay)
        self.target_critics.parameters.lerp_(self.critics.parameters, pace.tau)

    def values(self, rows: Tensor) -> Tensor:
        rows = rows.to(self.batch.device)
        output = Pass(self.critics.layers, rows.T[self._seen], self.settings.activation).forward()
        return self._q_of(output, self._taken(rows))[:, 0].cpu()

    def _parts(self, output: Tensor) -> tuple[Tensor, Tensor]:
        """Return value and advantages. This is linear, so it serves for the last layer's weights too."""
        value, advantages = output[:, :1], output[:, 1:]
        if self.settings.dueling:
            return value, advantages - advantages.mean(1, keepdim=True)
        return torch.zeros_like(value), advantages

    def _q_of(self, output: Tensor, taken: Tensor) -> Tensor:
        value, advantages = self._parts(output)
        return value + advantages.gather(1, taken)

    def _taken(self, rows: Tensor) -> Tensor:
        """Return the index of the command that is nearest to each row's action, once for each network."""
        nearness = torch.addmm(
            self._table.square().sum(1), rows[:, self.columns.action], self._table.T, alpha=-2
        )
        return nearness.argmin(1).expand(self.settings.critics, 1, -1)

    def _tensors(self) -> dict[str, Tensor]:
        return {
            "critics": self.critics.parameters,
            "target_critics": self.target_critics.parameters,
            "critic_optimiser": self._optimiser.moments,
        }


def command_table(spaces: Spaces, settings: Settings) -> Array:
    """Return one command a row, in units of each action's half-range."""
    actions = len(spaces.actions)
    if settings.commands and not spaces.discrete:
        if {len(command) for command in settings.commands} != {actions}:
            raise Refusal(f"each of the commands needs {actions} numbers: {', '.join(spaces.actions)}")
        return np.unique(settings.commands, axis=0)
    levels = round(2 * spaces.half_range[0]) + 1 if spaces.discrete else 3
    if levels**actions > MOST_COMMANDS:
        raise Refusal(
            f"DQN chooses among at most {MOST_COMMANDS} commands, and these actions make {levels**actions}: "
            "list a few with --set commands=[[..],..], or use another algorithm"
        )
    return np.array(list(product(np.linspace(-1, 1, levels), repeat=actions)))
