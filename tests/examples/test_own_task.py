"""The example task, from training to replay, and what a task's author can get wrong."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import kilotick
from controller.orders import Orders
from sim.virtual import VirtualRig
from tests import support

pytestmark = pytest.mark.real_time

EXAMPLE = Path(__file__).parents[2] / "examples/own_task"
QUICK = {"envs": 2, "random_steps": 100, "batch_size": 16, "eval_episodes": 2}


def copied(folder, old="", new=""):
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True)
    source = (folder / "face.py").read_text()
    assert old in source
    (folder / "face.py").write_text(source.replace(old, new, 1))
    return folder / "robot.toml"


def test_an_own_task_goes_all_the_way_and_only_the_robot_file_can_name_its_code(tmp_path):
    robot, run, policy, log = copied(tmp_path), tmp_path / "run", tmp_path / "p.onnx", tmp_path / "l.mcap"
    kilotick.train(robot, out=run, steps=160, settings=QUICK)
    assert kilotick.train(robot, out=run, steps=200, resume=True).steps == 200

    copied(tmp_path, "[self.error(state, goal), turn_rate]", "[turn_rate, self.error(state, goal)]")
    kilotick.export_policy(run, policy)
    with pytest.raises(kilotick.Refusal, match=r"check vectors fail: face\.py:Face"):
        kilotick.Controller(policy, robot, str(tmp_path / "no-port"))
    with pytest.raises(kilotick.Refusal, match="other observations"):
        kilotick.train(robot, out=run, steps=240, resume=True)

    copied(tmp_path)
    assert kilotick.evaluate(policy, 2, robot=robot).episodes == 2
    (tmp_path / "turns.csv").write_text("Heading (rad)\n1.0\n")
    words = ("--emulate", "--seconds", 0.5, "--waypoints", tmp_path / "turns.csv", "--log", log)
    support.kilotick("run", policy, "--robot", robot, *words, status=(0, 1))
    logged = kilotick.read_log(log, robot)
    assert kilotick.replay(logged, policy).passed
    steps = logged.transitions()
    assert steps.reward == pytest.approx(-np.sqrt(np.abs(1 - logged["pose"][steps.row + 1, 2])) / 50)

    for from_stored_name in (
        lambda: kilotick.evaluate(policy, 2),
        lambda: kilotick.train(out=run, steps=240, resume=True),
        lambda: kilotick.read_log(log).transitions(),
        lambda: kilotick.replay(log, policy),
    ):
        with pytest.raises(kilotick.Refusal, match="never loaded on a file's word"):
            from_stored_name()
    copied(tmp_path, "(goal[..., 0] -", "(goal[..., 0] + 1 -")
    with pytest.raises(kilotick.Refusal, match="has changed since this log"):
        logged.transitions()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (', "turn_rate": "rad/s"}', "}", r"observe gives an array shaped \(2,\).*\(1,\)"),
        ('{"error": "rad", "turn_rate": "rad/s"}', '{str(i): "" for i in range(4097)}', "limit is 4096"),
        ('{"heading": "rad"}', '["heading"]', "must set goals"),
        ("super().__init__(robot)", "pass", r"must call super\(\)"),
        ("np.array([-1.5])", "np.array([2.0])", "below its action_high"),
        ("np.array([-1.5])", "np.array([1 / 0])", "__init__ raised ZeroDivisionError on line 17"),
        ("state.pose[..., 2]", "state.pose[2]", "two robots at once"),
        (
            "-np.sqrt(np.abs(self.error(after, goal)))",
            "-np.linalg.norm(self.error(after, goal))",
            "two robots",
        ),
        ("return -np.sqrt", "np.sqrt", "reward must give finite numbers, not None"),
        ("<= self.settings.tolerance", "", "True or False"),
        ("def success", "def succes", "defines draw_goal, observe, reward, success"),
        ("class Face", "class Faces", "no class 'Face'"),
        ("import numpy as np", "import numpy as", "SyntaxError"),
        ("import numpy as np", "raise SystemExit", "SystemExit"),
    ],
)
def test_a_mistake_in_a_task_is_named_when_the_robot_file_is_read(tmp_path, old, new, cause):
    with pytest.raises(kilotick.Refusal, match=cause):
        kilotick.load_robot(copied(tmp_path, old, new))


def test_a_task_that_raises_on_the_move_stops_the_robot(tmp_path):
    check = "def observe(self, state, goal):"
    robot = kilotick.load_robot(copied(tmp_path, check, f"{check}\n        assert np.all(state.pose < 0.5)"))
    rig = VirtualRig(robot)
    run = rig.run(support.constant_policy(robot, [1.0]), Orders(goal=[2.0], seconds=3))
    assert "face.py:Face.observe raised AssertionError on line 23" in run.summary.stopped_by
    rig.clock.sleep(0.5)
    assert np.abs(rig.bench.truth(rig.clock.now()).velocity).max() < 0.05
