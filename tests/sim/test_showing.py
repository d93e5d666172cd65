from contextlib import closing

import numpy as np
import pytest
from PIL import Image, ImageColor, ImageSequence

from controller.robot_file import load_robot
from kilotick import Refusal, evaluate
from sim import camera
from sim.batch import RobotBatch
from sim.showing import PAUSE_MS, Stage, film
from tests.controller.following import follower
from tests.controller.logs import own_task_robot
from tests.support import constant_policy, kilotick_json, preset


def pixels_of(image, colour):
    difference = np.abs(np.asarray(image.convert("RGB"), dtype=int) - ImageColor.getrgb(colour))
    return np.argwhere(difference.max(-1) < 40)


@pytest.mark.parametrize(("name", "action"), [("arm", [1.0] * 7), ("agv", [0.3, 0.5])])
def test_a_gif_shows_motion_and_the_goal_without_a_display(tmp_path, monkeypatch, name, action):
    monkeypatch.delenv("DISPLAY", raising=False)
    policy = constant_policy(preset(name, task={"episode_seconds": 0.4}), action)
    (tmp_path / "policy.onnx").write_bytes(policy.content)
    result = kilotick_json("eval", tmp_path / "policy.onnx", "--episodes", 1, "--video", tmp_path / "a.gif")
    frames = [frame.copy() for frame in ImageSequence.Iterator(Image.open(tmp_path / "a.gif"))]
    assert result["episodes"] == 1 and sum(frame.info["duration"] for frame in frames) == 400 + PAUSE_MS
    assert all(len(pixels_of(frame, camera.GOAL)) > 20 for frame in frames)
    first, last = (np.asarray(frame.convert("L"), dtype=int)[30:] for frame in (frames[0], frames[-1]))
    assert (np.abs(first - last) > 50).sum() > 30


def test_the_goal_is_drawn_where_pybullet_draws_that_point(arm_policy):
    with closing(Stage(preset("arm", task={"episode_seconds": 0.1}))) as stage:
        view = stage.camera(arm_policy, [0])
        stage.goal[0] = stage.place()
        bare = np.asarray(view.picture(stage.world, np.zeros((0, 3)), [], ""), dtype=int)
        marked = view.picture(stage.world, np.zeros((0, 3)), stage.marker(0.05), "")
    orange_tool = np.argwhere(bare[..., 0] - bare[..., 2] > 80)
    assert pixels_of(marked, camera.GOAL).mean(0) == pytest.approx(orange_tool.mean(0), abs=4)


def test_a_moving_goal_leaves_its_course_behind(tmp_path, monkeypatch):
    monkeypatch.setattr("sim.showing.FRAME_S", 1.0)
    monkeypatch.setattr(camera, "COURSE", "#00ff00")
    film(
        follower(),
        preset("arm", task={"name": "track", "episode_seconds": 2}),
        [0],
        tmp_path / "a.gif",
        float,
    )
    first, *_, last = (frame.copy() for frame in ImageSequence.Iterator(Image.open(tmp_path / "a.gif")))
    assert len(pixels_of(last, camera.COURSE)) > len(pixels_of(first, camera.COURSE)) + 20
    assert np.linalg.norm(pixels_of(last, camera.GOAL).mean(0) - pixels_of(first, camera.GOAL).mean(0)) > 10


def test_the_stage_plays_the_episode_that_is_scored(arm_policy):
    robot = preset("arm", task={"episode_seconds": 0.4})
    with closing(Stage(robot)) as stage, closing(RobotBatch(robot, 1)) as batch:
        observation = batch.reset(0, 5)[None]
        for _ in list(stage.play(arm_policy, 5))[1:]:
            observation = batch.step(arm_policy(observation)).observation
        assert np.array_equal(stage.plant.position, batch.plant.position)


def test_a_goal_that_is_not_a_place_is_not_drawn(tmp_path):
    robot = load_robot(own_task_robot(tmp_path))
    film(constant_policy(robot, [1.0, 1.0]), robot, [0], tmp_path / "a.gif", lambda share: None)
    assert not len(pixels_of(Image.open(tmp_path / "a.gif"), camera.GOAL))


def test_what_cannot_be_shown_is_refused(arm_policy, tmp_path, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    with pytest.raises(Refusal, match="needs a display"):
        evaluate(arm_policy, gui=True)
    with pytest.raises(Refusal, match=r"end .* in \.gif"):
        evaluate(arm_policy, video=tmp_path / "a.mp4")
    with pytest.raises(Refusal, match="need a robot"):
        evaluate(arm_policy, env="Pendulum-v1", video=tmp_path / "a.gif")
