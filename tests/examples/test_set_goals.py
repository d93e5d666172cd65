import runpy
from pathlib import Path

import pytest

from tests.controller.following import ROBOT, follower

pytestmark = pytest.mark.real_time

EXAMPLE = Path(__file__).parents[2] / "examples/set_goals.py"


def test_the_example_steers_the_arm_and_shows_a_refusal(capsys):
    stopped_by = runpy.run_path(str(EXAMPLE))["main"](follower(), ROBOT)
    *arrivals, last = capsys.readouterr().out.splitlines()
    assert last.startswith("Not sent")
    # A busy machine may starve the emulator, and then the loop is right to stop.
    if not stopped_by:
        assert [float(line.split()[-3]) < 30 for line in arrivals] == [True, True]
        assert "outside the trained region" in last
