"""The command line, end to end, against emulated motors in real time."""

import json
import os
import pty
import resource
import select
import shutil
import subprocess
import threading
import time
import tty
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest
import serial

from kilotick import Emulator, read_log
from tests.support import command, constant_policy, kilotick, kilotick_json

RUN = ("run", "policy.onnx", "--robot", "robot.toml")
pytestmark = pytest.mark.real_time

WITHOUT_EXTRAS = """
import sys
for name in ("torch", "onnx", "pybullet", "gymnasium", "tensorboard"):
    sys.modules[name] = None
"""


def wait_for_torque(emulator):
    while not emulator.trace().powered[-1].all():
        time.sleep(0.05)
    time.sleep(0.3)


def test_eval_gives_the_same_for_a_run_and_its_policy(folder):
    scores = [kilotick_json("eval", source, "--episodes", 3, cwd=folder) for source in ("run", "policy.onnx")]
    assert scores[0] == scores[1] and scores[0]["episodes"] == 3 and scores[0]["success_rate"] == 0
    assert (
        kilotick_json("eval", "policy.onnx", "--episodes", 3, "--plant", "payload_kg=1", cwd=folder)
        != scores[0]
    )


def test_inspect_explains_the_file(folder):
    text = kilotick("inspect", "policy.onnx", cwd=folder).stdout
    assert all(words in text for words in ("task reach, at 50 Hz", "elbow.position", "learnt scale"))


def test_run_logs_every_tick_and_replays(folder, tmp_path, arm):
    log = tmp_path / "log.mcap"
    result = kilotick_json(*RUN, "--emulate", "--episodes", 2, "--log", log, cwd=folder)
    assert (result["episodes"], result["stopped_by"], result["emulated"], result["log"]) == (
        2,
        None,
        True,
        str(log),
    )
    assert len(read_log(log)) == result["ticks"] >= 52
    assert "never overwritten" in kilotick(*RUN, "--emulate", "--log", log, cwd=folder, status=2).stderr
    assert kilotick_json("replay", log, "policy.onnx", cwd=folder)["compared"] >= 50
    (tmp_path / "other.onnx").write_bytes(constant_policy(arm, [0.5] * 7).content)
    assert kilotick_json("replay", log, tmp_path / "other.onnx", status=1)["differing"] >= 50


def test_the_base_install_runs_and_times_against_an_emulator_started_elsewhere(folder, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_EXTRAS)
    base = {
        "cwd": folder,
        "env": os.environ | {"PYTHONPATH": f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}"},
    }
    with subprocess.Popen(command("emulate", "arm"), stdout=subprocess.PIPE, text=True) as emulator:
        try:
            port = ("--port", emulator.stdout.readline().strip())
            run = kilotick_json(
                *RUN,
                *port,
                "--goal",
                "0.3,0,0.3",
                "--seconds",
                1,
                "--log",
                tmp_path / "l",
                input="y\n",
                **base,
            )
            report = kilotick_json("latency", *RUN[1:], *port, "--seconds", 1, status=1, **base)
        finally:
            emulator.terminate()
    assert emulator.returncode == 0 and not run["emulated"] and run["ticks"] + run["missed"] >= 50
    assert "only" in report["failures"][0] and not report["passed"]
    for name in ("inference_us", "compute_us", "bus_us", "lateness_us"):
        assert 0 <= report[name]["p50"] <= report[name]["p99"] <= report[name]["p999"] <= report[name]["max"]
    # The request and the reply are 127 bytes at 4 Mbaud.
    assert report["bus_us"]["p50"] > 317
    assert ".[train]" in kilotick("train", "arm", "-o", tmp_path / "run", status=2, **base).stderr
    assert ".[sim]" in kilotick("emulate", "arm", status=2, **base).stderr


def test_latency_writes_nothing_and_exits_by_its_verdict(folder, emulator):
    words = ("latency", *RUN[1:], "--port", emulator.port, "--seconds", 0.5, "--rate", 100, "--budget", "1us")
    text = kilotick(*words, cwd=folder, status=1).stdout
    assert "over the budget of 1 us" in text and "Host: " in text and "#" in text
    assert not emulator.trace().by_host.any() and len(emulator.trace().heard_at) > 50
    alone = kilotick_json("latency", "policy.onnx", "--rate", 1000, "--seconds", 0.3, cwd=folder, status=1)
    assert alone["compute_us"] is None and alone["bus_us"] is None and alone["inference_us"]["p50"] > 0


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--robot", "robot.toml", "--yes"), "--goal or --random-goals"),
        (("--robot", "robot.toml", "--random-goals"), "answer y, or pass --yes"),
        (("--robot", "robot.toml", "--goal", "2,0,0", "--yes"), "outside the trained region"),
        (("--robot", "robot.toml", "--goal", "0.3,0", "--yes"), "3 finite numbers"),
        (("--robot", "arm", "--random-goals", "--yes"), "nobody has confirmed the sign and zero"),
        (("--robot", "agv", "--random-goals", "--yes"), "trained with task reach"),
    ],
)
def test_refusals_come_before_torque(folder, emulator, words, cause):
    assert cause in kilotick(*RUN[:2], "--port", emulator.port, *words, cwd=folder, status=2).stderr
    assert not emulator.trace().by_host.any() and not list(folder.glob("*.mcap"))


def test_bad_files_and_ports_exit_2_with_the_cause(folder, emulator, tmp_path):
    def refusal(policy="policy.onnx", robot="robot.toml", port=emulator.port):
        words = ("run", policy, "--robot", robot, "--port", port, "--random-goals", "--yes")
        return kilotick(*words, cwd=folder, status=2).stderr

    (tmp_path / "cut.onnx").write_bytes((folder / "policy.onnx").read_bytes()[:5000])
    (tmp_path / "bad.toml").write_text((folder / "robot.toml").read_text().replace("baud =", "buad ="))
    assert "cut short" in refusal(policy=tmp_path / "cut.onnx")
    assert "not an ONNX file" in refusal(policy="robot.toml")
    assert "did you mean 'baud'" in refusal(robot=tmp_path / "bad.toml")
    assert "no such device" in refusal(port=tmp_path / "ttyUSB0")
    assert "not a serial port" in refusal(port=tmp_path / "bad.toml")
    with serial.Serial(emulator.port, exclusive=True):
        assert "busy" in refusal()


def test_a_fault_exits_1_and_names_the_motor(folder, emulator, tmp_path):
    emulator.inject("alarm", "elbow", after_torque_s=0.3)
    words = (*RUN, "--port", emulator.port, "--random-goals", "--yes", "--log", tmp_path / "log")
    cause = kilotick_json(*words, cwd=folder, status=1)["stopped_by"]
    assert cause.startswith("servo 4 (elbow) reports a hardware alarm")
    assert read_log(tmp_path / "log").summary["stopped_by"] == cause


@pytest.mark.parametrize("how", ["key", "ctrl-c"])
def test_the_operator_stops_the_robot_from_the_terminal(folder, emulator, tmp_path, how):
    words = (*RUN, "--port", emulator.port, "--random-goals", "--yes", "--log", tmp_path / "log", "--json")
    keyboard, terminal = pty.openpty()
    options = {"stdin": terminal, "stderr": terminal, "stdout": subprocess.PIPE, "cwd": folder}
    with subprocess.Popen(["setsid", "--ctty", "--wait", *command(*words)], **options) as process:
        wait_for_torque(emulator)
        os.write(keyboard, b" " if how == "key" else b"\x03")
        result = json.loads(process.communicate(timeout=30)[0])
    assert process.returncode == 0 and result["stopped_by"] is None
    assert emulator.trace().powered[-1].all() and len(read_log(tmp_path / "log")) == result["ticks"]


def test_the_emulator_serves_a_real_port(folder, tmp_path):
    (host_master, host), (motor_master, motor) = pty.openpty(), pty.openpty()
    across, done = {host_master: motor_master, motor_master: host_master}, threading.Event()
    for terminal in (host, motor):
        tty.setraw(terminal)

    def cable():
        while not done.is_set():
            for end in select.select(list(across), (), (), 0.1)[0]:
                os.write(across[end], os.read(end, 4096))

    threading.Thread(target=cable, daemon=True).start()
    with Emulator("arm", serve=[os.ttyname(motor)], record=True) as emulator:
        words = (
            *RUN,
            "--port",
            os.ttyname(host),
            "--random-goals",
            "--yes",
            "--seconds",
            0.5,
            "--log",
            tmp_path / "log",
        )
        assert kilotick_json(*words, cwd=folder)["stopped_by"] is None
        assert emulator.trace().powered[-1].all()
    done.set()


def test_hil_prints_a_table_and_writes_junit(folder, tmp_path):
    words = ("hil", *RUN[1:], "--faults", "alarm,4", "--junit", tmp_path / "hil.xml")
    assert "2 passed, 0 failed" in kilotick(*words, cwd=folder).stdout
    assert [case.get("name") for case in ET.parse(tmp_path / "hil.xml").iter("testcase")] == [
        "alarm",
        "replies-lost",
    ]
    slack = tmp_path / "slack.toml"
    slack.write_text(
        (folder / "robot.toml")
        .read_text()
        .replace("[safety]", "[safety]\nstall_s = 2\n")
        .replace("tracking_error = 0.4", "tracking_error = 3")
    )
    assert (
        kilotick_json(
            "hil", "policy.onnx", "--robot", slack, "--faults", "frozen-sensor", cwd=folder, status=1
        )["failed"]
        == 1
    )


def test_input_past_each_limit_is_refused_under_a_memory_cap(folder, tmp_path):
    def sparse(name, megabytes):
        with (tmp_path / name).open("wb") as file:
            file.truncate(megabytes * 2**20)
        return tmp_path / name

    def robot(name, old, new):
        (tmp_path / name).write_text((folder / "robot.toml").read_text().replace(old, new))
        return tmp_path / name

    def capped():
        resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))

    for limit, policy, robot_file in (
        ("256 MB", sparse("huge.onnx", 4000), "robot.toml"),
        ("1 MB", "policy.onnx", sparse("huge.toml", 4000)),
        ("32 MB", "policy.onnx", robot("a.toml", "preset:arm", sparse("huge.urdf", 4000).name)),
        ("64 joints", "policy.onnx", robot("b.toml", "[safety]", "[[joints]]\n" * 50_000 + "[safety]")),
        ("5000", "policy.onnx", robot("c.toml", "rate_hz = 50", "rate_hz = 5001")),
    ):
        words = ("run", policy, "--robot", robot_file, "--emulate")
        assert limit in kilotick(*words, cwd=folder, status=2, preexec_fn=capped).stderr


def test_a_users_own_sim_py_is_named_and_never_run(tmp_path):
    (tmp_path / "sim.py").write_text("raise SystemExit('ran')")
    (tmp_path / "app.py").write_text("import kilotick\nkilotick.load_robot('arm')\nkilotick.make_env('arm')")
    done = subprocess.run([command()[0], "app.py"], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert f"{tmp_path / 'sim.py'} shadows" in done.stderr
    kilotick("init", "agv", cwd=tmp_path)
    assert "exists" in kilotick("init", "agv", cwd=tmp_path, status=2).stderr


def test_the_example_of_the_pytest_fixture_passes(folder, tmp_path):
    example = shutil.copy(Path(__file__).parents[2] / "examples" / "test_my_robot.py", tmp_path)
    done = subprocess.run(
        [command()[0], "-P", "-m", "pytest", example], cwd=folder, capture_output=True, text=True, check=False
    )
    assert "1 passed" in done.stdout, done.stdout
