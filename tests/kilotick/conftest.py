import pytest

import kilotick
from tests.support import kilotick as cli


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """A robot file, a barely trained run and its policy, made as a user makes them."""
    folder = tmp_path_factory.mktemp("project")
    cli("init", "arm", "-o", "robot.toml", "--calibrated", cwd=folder)
    robot_file = folder / "robot.toml"
    robot_file.write_text(robot_file.read_text().replace("episode_seconds = 5.0", "episode_seconds = 0.5"))
    small = ("--set", "envs=2", "--set", "eval_episodes=2", "--set", "random_steps=100")
    cli("train", "robot.toml", "-o", "run", "--steps", 200, *small, cwd=folder)
    cli("export", "run", "-o", "policy.onnx", cwd=folder)
    return folder


@pytest.fixture
def emulator(folder):
    with kilotick.Emulator(folder / "robot.toml", record=True) as emulator:
        yield emulator
