"""PPO and DQN against autograd, and every relative of TD3 through train, resume, export and the loop."""

import numpy as np
import pytest
import torch
from torch.distributions import Normal

import kilotick
from controller.orders import Orders
from sim.virtual import VirtualRig
from tests.support import kilotick as cli
from tests.training import envs
from tests.training.test_td3 import ACTIONS, OBSERVATIONS, SPACES, forward, leaves, make, update
from training.agent import Agent
from training.run_folder import RunFolder
from training.settings import Settings

SMALL = {"hidden": (16, 16), "batch_size": 64, "envs": 8, "eval_episodes": 2}


def assert_same(network, tensors):
    flat = torch.cat([tensor.detach().flatten() for tensor in tensors])
    torch.testing.assert_close(network.parameters, flat, atol=2e-5, rtol=0)


@pytest.mark.parametrize("changes", [{}, {"critics": 1, "dueling": False}])
def test_dqn_equals_a_plain_autograd_version(changes):
    learner, replay = make(algorithm="dqn-twin", **changes)
    settings, columns = learner.settings, learner.columns
    online, target = leaves(learner.critics, True), leaves(learner.critics, False)
    adam, twin = torch.optim.Adam(online[:-1], settings.critic_lr), torch.Generator()

    def parts(tensors, s):
        output = torch.stack([forward(tensors, k, s, "silu") for k in range(settings.critics)])
        value, advantage = output[..., :1], output[..., 1:]
        return (
            (value, advantage - advantage.mean(-1, keepdim=True))
            if settings.dueling
            else (0 * value, advantage)
        )

    for _ in range(4):
        twin.set_state(learner.generator.get_state())
        replay.sample(batch := torch.zeros_like(learner.batch), twin)
        taken = ((batch[:, columns.action].round() + 1) @ torch.tensor([9.0, 3, 1])).long()
        following = sum(part.amin(0) for part in parts(target, batch[:, columns.next_observation]))
        y = batch[:, columns.reward] + batch[:, columns.discount] * following.amax(1)
        q = sum(parts(online, batch[:, columns.observation]))[:, range(len(batch)), taken]
        adam.zero_grad()
        (q - y).square().mean(1).sum().backward()
        adam.step()
        for slow, quick in zip(target, online, strict=True):
            slow.lerp_(quick.detach(), settings.tau)
        update(learner, replay)
    assert_same(learner.critics, online)
    assert_same(learner.target_critics, target)
    raw = replay.rows[:, columns.observation]
    best = sum(part.amin(0) for part in parts(online, (raw - replay.mean) * replay.inverse_deviation)).argmax(
        1
    )
    assert ((learner.policy(replay)(raw.numpy()) + 1) @ [9, 3, 1] == best.numpy()).all()


@pytest.mark.parametrize("critics", [1, 2])
def test_ppo_equals_a_plain_autograd_version(critics):
    shape = {"envs": 4, "rollout_steps": 40, "batch_size": 40, "epochs": 6, "last_layer_range": 0.3}
    settings = Settings(
        algorithm="ppo-twin", hidden=(8,), critics=critics, exploration_noise=0.5, actor_lr=0.01, **shape
    )
    agent, random = Agent(SPACES, settings), np.random.default_rng(0)
    seen, over = random.normal(size=(4, OBSERVATIONS)), random.random((2, 10, 4)) < 0.15
    for terminated, cut in zip(*over, strict=True):
        following, action = random.normal(size=seen.shape), random.normal(0, 0.7, (4, ACTIONS)).clip(-1, 1)
        agent.replay.add(seen, action, random.normal(size=4), following, terminated, terminated | cut)
        seen = np.where((terminated | cut)[:, None], random.normal(size=seen.shape), following)
    learner, columns = agent.learner, agent.learner.columns
    rows = agent.replay.normalise(agent.replay.rows.clone())
    s, a = rows[:, columns.observation], rows[:, columns.action]
    actor, values = leaves(learner.actor, True), leaves(learner.critics, True)
    actor_adam, value_adam = torch.optim.Adam(actor, 0.01), torch.optim.Adam(values[:-1], settings.critic_lr)

    def value(states):
        return torch.stack([forward(values, k, states, "silu")[:, 0] for k in range(critics)])

    def log_odds():
        z = forward(actor, 0, s, "silu")
        normal = Normal(actor[-1][:ACTIONS] * z.tanh(), actor[-1][ACTIONS:].exp())
        beyond = torch.special.log_ndtr(-a.sign() * (a - normal.mean) / normal.stddev)
        return torch.where(a.abs() < 1, normal.log_prob(a), beyond).sum(1), z

    with torch.no_grad():
        advantages = (
            rows[:, columns.reward]
            + rows[:, columns.discount] * value(rows[:, columns.next_observation])
            - value(s)
        )
        for row in reversed(range(36)):
            if not over[:, row // 4, row % 4].any():
                advantages[:, row] += settings.gamma * settings.gae_lambda * advantages[:, row + 4]
        returns, least, old = advantages + value(s), advantages.amin(0), log_odds()[0]
        least = (least - least.mean()) / least.std(correction=0)
    for _ in range(6):
        new, z = log_odds()
        ratio = (new - old).exp()
        objective = torch.minimum(ratio * least, ratio.clamp(0.8, 1.2) * least).mean()
        actor_adam.zero_grad(), value_adam.zero_grad()
        (1e-4 * z.square().mean() - objective + (value(s) - returns).square().mean(1).sum()).backward()
        torch.nn.utils.clip_grad_norm_(actor, 0.5)
        actor_adam.step(), value_adam.step()
        actor[-1].detach()[:ACTIONS].clamp_(0.01, 1)
        update(learner, agent.replay)
    assert (ratio - 1).abs().max() > 0.2
    assert_same(learner.actor, actor)
    assert_same(learner.critics, values)


@pytest.mark.parametrize(
    ("algorithm", "steps", "changes"),
    [
        ("sac-td3", 2400, {"actor_lr": 3e-3, "critic_lr": 5e-3, "random_steps": 200}),
        ("ppo-twin", 6000, {"rollout_steps": 256, "actor_lr": 1e-3}),
    ],
)
def test_the_exported_mean_finds_the_known_best_action(tmp_path, algorithm, steps, changes):
    env = f"{envs.__file__}:Match"
    kilotick.train(env=env, out=tmp_path, algorithm=algorithm, steps=steps, settings=SMALL | changes)
    x, y = np.random.default_rng(0).uniform(-0.8, 0.8, (2, 50))
    error = kilotick.load_run(tmp_path, "last")(envs.Match.observe(x, y)) - envs.Match.best(x, y)
    assert np.abs(error / [1.5, 0.5]).mean() < 0.08


def test_dqn_exports_the_right_whole_number_for_discrete_actions(tmp_path):
    env = f"{envs.__file__}:Sort"
    with pytest.raises(kilotick.Refusal, match="use --algorithm dqn-twin"):
        kilotick.train(env=env, out=tmp_path, steps=10)
    kilotick.train(
        env=env, out=tmp_path, algorithm="dqn-twin", steps=2400, settings=SMALL | {"critic_lr": 0.01}
    )
    assert kilotick.load_run(tmp_path, "last")([[3.0], [4.0], [5.0], [6.0]]).tolist() == [[3], [4], [5], [6]]


@pytest.mark.parametrize("algorithm", ["sac-td3", "ppo-twin", "dqn-twin"])
def test_a_relative_resumes_exactly_and_drives_the_unchanged_loop(tmp_path, agv, algorithm):
    settings = SMALL | {"envs": 4, "random_steps": 40, "rollout_steps": 64, "eval_episodes": 1, "epochs": 2}
    robot = agv.model_copy(update={"task": agv.task.model_copy(update={"episode_seconds": 1.0})})
    for name, legs in (("whole", [200]), ("parts", [100, 200])):
        for steps in legs:
            kilotick.train(
                robot,
                out=tmp_path / name,
                algorithm=algorithm,
                steps=steps,
                settings=settings,
                resume=True,
                workers=0,
            )
    whole, parts = (RunFolder(tmp_path / name).load("last")[0].learner for name in ("whole", "parts"))
    assert whole.updates > 0 and torch.equal(whole.actor.parameters, parts.actor.parameters)
    policy = kilotick.load_run(tmp_path / "whole")
    run = VirtualRig(robot).run(policy, Orders(random_goals=True, seed=0, episodes=1))
    assert not run.summary.stopped_by and kilotick.replay(run.write_log(tmp_path / "log"), policy).passed
    assert kilotick.write_run_report(tmp_path / "whole", tmp_path / "run.html").verdict
    if algorithm == "dqn-twin":
        commands = policy.description.provenance["commands"]
        assert all(action in commands for action in run.rows["action"][run.rows["acting"] == 1].tolist())
        with pytest.raises(kilotick.Refusal, match="works on TD3 and SAC"):
            kilotick.finetune(tmp_path / "whole", tmp_path / "log", tmp_path / "new")


def test_dqn_refuses_more_commands_than_it_can_rate(tmp_path):
    assert (
        "--set commands=" in cli("train", "arm", "-o", tmp_path, "--algorithm", "DQN-twin", status=2).stderr
    )
