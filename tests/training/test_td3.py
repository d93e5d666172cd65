"""TD3's and SAC's written-out updates, held to autograd and torch's own Adam."""

import numpy as np
import pytest
import torch
from torch.distributions import Normal, TanhTransform
from torch.nn import functional

from controller.spaces import Spaces
from training.agent import LEARNERS
from training.pace import Alarms, pace_at
from training.priorities import Priorities
from training.replay import Logged, Replay
from training.settings import Settings, layered
from training.td3 import TD3

OBSERVATIONS, ACTIONS = 5, 3
SPACES = Spaces.numbered(OBSERVATIONS, -np.ones(ACTIONS), np.ones(ACTIONS))


def make(logged=(0, 0.0), **changes):
    small = {"hidden": (16, 12), "batch_size": 32, "last_layer_range": 0.3, "n_step": 1}
    settings = layered(small, changes)
    learner = LEARNERS[settings.algorithm[:3]](SPACES, settings)
    replay = Replay(learner.columns, 200, 200, 1, settings.gamma)
    random = np.random.default_rng(0)
    seen, following = random.normal(3, 2, (2, 200, OBSERVATIONS))
    over = random.random(200) < 0.2
    replay.add(
        seen,
        random.uniform(-1, 1, (200, ACTIONS)),
        random.normal(size=200),
        following,
        over,
        over,
        random.random(200),
    )
    replay.logged = Logged(replay.rows[:5].clone(), *logged)
    return learner, replay


def update(learner, replay):
    learner.update(replay, pace_at(learner.settings, 0, Alarms()))


def leaves(network, trained):
    return [tensor.clone().requires_grad_(trained) for tensor in (*network.layers, network.extra)]


def forward(tensors, member, signal, activation):
    *layers, _ = tensors
    for index, layer in enumerate(layers):
        signal = functional.linear(signal, layer[member, :, 1:], layer[member, :, 0])
        signal = getattr(functional, activation)(signal) if index < len(layers) - 1 else signal
    return signal


@pytest.mark.parametrize(
    "changes",
    [
        {"recipe": "paper", "batch_size": 256, "last_layer_range": 3e-3},
        {"recipe": "ddpg", "hidden": (8, 8)},
        {"critic_weight_decay": 0.1, "actor_weight_decay": 0.1, "delay_critic_targets": False},
        {"shared_critic_layers": True, "activation": "relu"},
        {"prioritise_after": 0},
        {"neighbour_noise": 2.0},
        {"critic_delay": 2, "policy_delay": 1},
        {"algorithm": "sac", "smoothing_noise": 0, "policy_delay": 1, "learn_action_scale": False},
        {"algorithm": "sac-td3", "logged": (10, 3.0), "target_entropy": 0.6, "saturation_penalty": 0.1},
        {"logged": (10, 3.0)},
        {"activation": "silu", "saturation_penalty": 0.1, "hidden": (8, 8, 8)},
        {"critics": 1, "policy_delay": 1, "hidden": (8,)},
        {"critics": 3, "policy_delay": 3, "learn_action_scale": False, "smoothing_noise": 2.0},
    ],
)
def test_updates_equal_a_plain_autograd_version(changes):
    learner, replay = make(**changes)
    settings, columns = learner.settings, learner.columns
    actor, critics = leaves(learner.actor, True), leaves(learner.critics, True)
    target_actor, target_critics = leaves(learner.actor, False), leaves(learner.critics, False)
    groups = [{"params": actor[:-1], "weight_decay": settings.actor_weight_decay}, {"params": actor[-1:]}]
    actor_adam = torch.optim.Adam(groups, settings.actor_lr)
    critic_adam = torch.optim.Adam(
        critics[:-1], settings.critic_lr, weight_decay=settings.critic_weight_decay
    )
    twin, soft = torch.Generator(), settings.algorithm != "td3"
    target_actor = actor if soft else target_actor

    def q(tensors, s, a):
        both = torch.cat([s, a], 1)
        return torch.stack(
            [forward(tied(tensors), k, both, settings.activation)[:, 0] for k in range(settings.critics)]
        )

    def act(tensors, s):
        """Return the output before tanh, the action, and SAC's log density of that."""
        z, scale = forward(tensors, 0, s, settings.activation), tensors[-1][:ACTIONS]
        scale = scale if settings.learn_action_scale else scale.detach()
        if not soft:
            return z, scale * z.tanh(), torch.zeros(len(s))
        mean, deviation = z[:, :ACTIONS], z[:, ACTIONS:].exp()
        drawn = mean + deviation * torch.randn(ACTIONS, len(s), generator=twin).T
        stretch = TanhTransform().log_abs_det_jacobian(drawn, drawn.tanh()) + scale.log()
        return mean, scale * drawn.tanh(), (Normal(mean, deviation).log_prob(drawn) - stretch).sum(1)

    def tied(tensors):
        if not settings.shared_critic_layers:
            return tensors
        return [*(layer[:1].expand_as(layer) for layer in tensors[:-2]), *tensors[-2:]]

    def follow(targets, onlines):
        for target, online in zip(targets, onlines, strict=True):
            target.detach().copy_(settings.tau * online.detach() + (1 - settings.tau) * target.detach())

    for count in range(1, 7):
        twin.set_state(learner.generator.get_state())
        correction = None if settings.prioritise_after is None else 0.4
        weights = replay.sample(batch := torch.zeros_like(learner.batch), twin, correction)
        s, a, s_next, bustle = (
            batch[:, part]
            for part in (columns.observation, columns.action, columns.next_observation, columns.next_action)
        )
        temperature = actor[-1][-1].exp().item()
        if (count - 1) % settings.critic_delay == 0:
            noise = torch.zeros(ACTIONS, len(batch)).normal_(0, settings.smoothing_noise, generator=twin).T
            _, a_next, density = act(target_actor, s_next)
            a_next = (a_next + noise.clamp(-0.5, 0.5) * (1 + settings.neighbour_noise * bustle)).clamp(-1, 1)
            value = q(target_critics, s_next, a_next).amin(0) - temperature * density
            y = (batch[:, columns.reward] + batch[:, columns.discount] * value).detach()
            critic_adam.zero_grad()
            ((q(critics, s, a) - y).square() * (1 if weights is None else weights)).mean(1).sum().backward()
            critic_adam.step()
        if count % settings.policy_delay == 0:
            actor_adam.zero_grad()
            (z, chosen, density), (_, logged, anchor) = act(actor, s), replay.logged
            value = q(critics, s, chosen).amin(0) if soft else q(critics, s, chosen)[0]
            loss = (temperature * density - value).mean() + settings.saturation_penalty * z.square().mean()
            if logged:
                loss += anchor * value.abs().mean().detach() * (chosen - a)[:logged].square().mean()
            if soft:
                loss -= actor[-1][-1] * (density.detach().mean() + ACTIONS * settings.target_entropy)
            loss.backward()
            actor_adam.step()
            actor[-1].detach()[:ACTIONS].clamp_(0.01, 1)
            follow(target_actor, actor)
        if count % settings.policy_delay == 0 or not settings.delay_critic_targets:
            follow(target_critics, critics)
        update(learner, replay)

    networks = (learner.actor, learner.critics, learner.target_actor, learner.target_critics)
    for network, expected in zip(
        networks, (actor, tied(critics), target_actor, tied(target_critics)), strict=True
    ):
        flat = torch.cat([tensor.detach().flatten() for tensor in expected])
        torch.testing.assert_close(network.parameters, flat, atol=1e-5, rtol=0)


def test_critics_start_apart_and_last_layers_start_small():
    learner = TD3(SPACES, Settings())
    assert all(not torch.equal(layer[0], layer[1]) for layer in learner.critics.layers)
    assert all(2e-3 < network.layers[-1].abs().max() <= 3e-3 for network in (learner.actor, learner.critics))
    assert learner.scale.tolist() == [1.0] * ACTIONS


def test_the_scale_leaves_its_limit_and_never_passes_it():
    learner, replay = make(actor_lr=0.02)
    scales = []
    for _ in range(200):
        update(learner, replay)
        scales.append(learner.scale.clone())
    history = torch.stack(scales)
    assert history.min() > 0 and history.max() == 1
    assert history.min() < 0.99


def test_n_step_rows_stop_at_the_end_of_an_episode():
    columns = make()[0].columns
    replay = Replay(columns, 100, 1, 3, 0.5)
    endings = {1: "truncated", 5: "terminated"}
    for step in range(7):
        seen, ending = np.full((1, OBSERVATIONS), float(step)), endings.get(step)
        flags = np.array([ending == "terminated"]), np.array([bool(ending)])
        replay.add(seen, np.zeros((1, ACTIONS)), np.array([8.0]), seen + 1, *flags)
    rows = replay.rows[:7]
    assert rows[:, columns.reward].tolist() == [12, 8, 14, 14, 12, 8, 8]
    assert rows[:, columns.discount].tolist() == [0.25, 0.5, 0.125, 0, 0, 0, 0.5]
    assert rows[:, columns.next_observation.start].tolist() == [2, 2, 5, 6, 6, 6, 7]


def test_an_update_keeps_to_its_device():
    """Tensors on the meta device hold no data, and refuse NumPy and processor tensors as a GPU's do."""
    learner, replay = make(critic_weight_decay=0.1, shared_critic_layers=True)
    learner = TD3(SPACES, learner.settings.model_copy(update={"device": "meta"}))
    for _ in range(2):
        update(learner, replay)
    assert learner.actor_updates == 1 and learner.errors.is_meta


def test_rows_are_drawn_in_proportion_to_their_priority():
    errors = np.random.default_rng(0).exponential(size=300) * (np.arange(300) % 7 > 0)
    priorities, generator = Priorities(5000, errors**0.6), torch.Generator().manual_seed(0)
    rows, weights = priorities.draw(200_000, generator, 1.0)
    odds = errors**0.6 / (errors**0.6).sum()
    assert np.abs(np.bincount(rows, minlength=300) / len(rows) - odds).max() < 1e-3
    assert errors[rows].min() > 0
    weighted = np.average(errors[rows], weights=weights)
    assert weighted == pytest.approx(errors[errors > 0].mean(), rel=0.02)
    priorities.rate(np.where(rows == rows[0], 1e9, 0))
    assert (priorities.draw(100, generator, 1.0)[0] == rows[0]).all()
