"""The Cortex-M3 image under `kilotick run`, judged by what the firmware prints on its second UART."""

import json
import os
import re
import signal
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import tomlkit

from controller.log_reader import read_log
from controller.rewire import rewired
from firmware_bridge.link import SerialLink
from firmware_bridge.native.codec import ONE, POSITION, VELOCITY, Phase
from firmware_bridge.native.driver import NativeDriver
from tests.firmware_bridge.firmware.tools import FIRMWARE, SOURCES, STRICT, build, require
from tests.support import command, constant_policy, kilotick, preset

pytestmark = pytest.mark.real_time

# Slow enough for a busy machine, on which QEMU may wait a long time for a core.
RATE_HZ, WATCHDOG_US, BAUD = 5, 1_000_000, 1_000_000


class Line(NamedTuple):
    now_us: int
    previous_us: int
    command: int
    phase: int
    modes: np.ndarray
    goals: np.ndarray
    positions: np.ndarray


class Machine(NamedTuple):
    port: str
    trace: Path

    def lines(self):
        rows = [np.array(line.split(), dtype=int) for line in self.trace.read_text().split("\n")[:-1]]
        return [Line(*row[:4], row[4::3], row[5::3] / ONE, row[6::3] / ONE) for row in rows]


def eventually(condition):
    give_up_at = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < give_up_at, "it never happened"
        time.sleep(0.05)
    return result


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    require("qemu-system-arm", "qemu-system-arm")
    require("arm-none-eabi-gcc", "gcc-arm-none-eabi")
    board, path = FIRMWARE / "boards/mps2_an385", tmp_path_factory.mktemp("image") / "board.elf"
    bare = ["-mcpu=cortex-m3", "-mthumb", "-Os", "-ffreestanding", "-nostdlib", "-T", board / "board.ld"]
    build("arm-none-eabi-gcc", *STRICT, *bare, *SOURCES, board / "board.c", "-lgcc", "-o", path)
    return path


@pytest.fixture
def machine(image, tmp_path):
    trace = tmp_path / "trace.txt"
    words = ["qemu-system-arm", "-M", "mps2-an385", "-nic", "none", "-display", "none", "-monitor", "none"]
    words += ["-serial", "pty", "-serial", f"file:{trace}", "-kernel", image]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as qemu:
        try:
            port = next(found[0] for line in qemu.stdout if (found := re.search(r"/dev/pts/\d+", line)))
            # QEMU takes up to a second to notice that its terminal is open, so it is opened once and kept.
            with os.fdopen(os.open(port, os.O_RDONLY | os.O_NOCTTY)):
                with closing(SerialLink(port, BAUD)) as link:
                    assert len(eventually(lambda: NativeDriver.scan(link))) == 7
                yield Machine(port, trace)
        finally:
            qemu.kill()


def run_words(name, action, machine, folder):
    safety = {"watchdog_s": WATCHDOG_US / 1e6, "stall_s": 1.0}
    robot = rewired(preset(name, rate_hz=RATE_HZ, safety=safety), "native", baud=BAUD)
    content = json.loads(robot.model_dump_json(exclude={"urdf_xml"}, exclude_none=True))
    (folder / "robot.toml").write_text(tomlkit.dumps(content))
    (folder / "policy.onnx").write_bytes(constant_policy(robot, action).content)
    files = [folder / "policy.onnx", "--robot", folder / "robot.toml", "--log", folder / "run.mcap"]
    return robot, ["run", *files, "--port", machine.port, "--random-goals", "--seed", 1, "--yes"]


def family(pid):
    """Return a process and all that descend from it, parents first."""
    children = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                children.append(int(stat.parent.name))
    return [pid, *(member for child in children for member in family(child))]


def kill_all_at_once(pid):
    """Each of the host's processes would stop the robot if it saw another die, so all are frozen first."""
    members = family(pid)
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for member in reversed(members):
            with suppress(ProcessLookupError):
                os.kill(member, number)


def test_the_firmware_follows_the_loops_commands_and_ends_holding(machine, tmp_path):
    robot, words = run_words("arm", [0.2, -0.1, 0.1, -0.1, 0.1, 0.1, 0.2], machine, tmp_path)
    kilotick(*words, "--seconds", 1.6)
    rows = read_log(tmp_path / "run.mcap").ticks
    eventually(lambda: machine.lines()[-1].phase == Phase.HOLDING)
    armed, *followed, held = machine.lines()
    signs, zeros = np.array([(joint.sign, joint.zero) for joint in robot.joints]).T
    assert (armed.goals == armed.positions).all()
    assert [line.command for line in followed] == list(range(1, len(rows) + 1))
    assert np.allclose([signs * (line.goals - zeros) for line in followed], rows["command"], atol=1 / ONE)
    assert (held.modes == POSITION).all()
    assert np.allclose(held.goals, followed[-1].goals, atol=1 / ONE)
    assert (np.abs(held.positions - armed.positions) > 0.03).all()
    assert np.allclose(rows["position"][-1], signs * (held.positions - zeros), atol=0.05)


def test_the_firmware_stops_its_wheels_within_its_watchdog_time_of_the_hosts_death(machine, tmp_path):
    _, words = run_words("agv", [0.3, 0.0], machine, tmp_path)
    with subprocess.Popen(command(*words), stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as host:
        try:
            eventually(lambda: host.poll() is not None or len(machine.lines()) > 4)
            assert host.returncode is None
        finally:
            if host.returncode is None:
                kill_all_at_once(host.pid)
    eventually(lambda: machine.lines()[-1].phase != Phase.RUNNING)
    *_, last_command, stop = machine.lines()
    assert (np.abs(last_command.goals[:2]) > 1).all()
    assert stop.phase == Phase.TRIPPED
    assert (stop.modes[:2] == VELOCITY).all()
    assert not stop.goals.any()
    # It stopped on the first pass of its main loop that found the time up, however late QEMU ran that pass.
    assert stop.previous_us - last_command.now_us < WATCHDOG_US <= stop.now_us - last_command.now_us
    print(f"stopped {stop.now_us - last_command.now_us} us after the last command")
