"""From a state reply written to the next goals received, timed at the servos' side.

Seven DYNAMIXELs on a pseudo-terminal with no wire time. Every contender runs the same policy and task
functions, at real-time priority on a core of its own. kilotick also guards, watches and logs each tick.
"""

import os
import select
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import dynamixel_sdk
import numpy as np
import onnxruntime
import rustypot

import kilotick
from benchmarks.figures import Figure
from benchmarks.policies import briefly_trained, retimed
from controller.process import Child
from controller.realtime import LOOP_PRIORITY, enter_realtime, pin, raise_priority
from controller.tasks import make_task
from firmware_bridge.device import Shaft
from firmware_bridge.dynamixel import codec, table
from firmware_bridge.dynamixel.device import DynamixelDevice
from firmware_bridge.link import open_port

BAUD = 4_000_000
IDS = list(range(1, 8))
STATE = np.dtype([("current", "<i2"), ("velocity", "<i4"), ("position", "<i4")])
STATE_ADDRESS, GOAL_ADDRESS, TICK = table.PRESENT_CURRENT.address, table.GOAL_POSITION.address, np.pi / 2048
ROUNDS = 3


def servos(connection) -> None:
    """Servos that are at their goal at once. Any message ends them, and is answered with the timings."""
    robot = kilotick.load_robot("arm")
    shafts = [Shaft(np.pi) for _ in IDS]
    device = DynamixelDevice(robot.motors_on(robot.buses[0]), shafts, BAUD)
    master, client = os.openpty()
    pin(min(os.sched_getaffinity(0)))
    raise_priority(LOOP_PRIORITY - 1)
    connection.send(os.ttyname(client))
    reactions, replied_at = [], 0
    while master in select.select([master, connection], (), ())[0]:
        data, now = os.read(master, 4096), time.monotonic_ns()
        if replied_at and data[7:9] == bytes([codec.Instruction.SYNC_WRITE, GOAL_ADDRESS]):
            reactions.append((now - replied_at) / 1000)
        reply = b"".join(reply.data for reply in device.receive(data, now / 1e9))
        for shaft in shafts:
            shaft.position = shaft.goal if shaft.mode else shaft.position
        replied_at = time.monotonic_ns() if data[8] == STATE_ADDRESS else 0
        os.write(master, reply)
    connection.send(reactions)


def with_rustypot(port: str):
    client = rustypot.Xl430PyController(port, BAUD, 0.1)

    def read() -> bytes:
        return b"".join(map(bytes, client.sync_read_raw_data(IDS, STATE_ADDRESS, STATE.itemsize)))

    return read, lambda goals: client.sync_write_goal_position(IDS, goals)


def with_sdk(port: str):
    handler, packets = dynamixel_sdk.PortHandler(port), dynamixel_sdk.PacketHandler(2.0)
    handler.setBaudRate(BAUD)
    reader = dynamixel_sdk.GroupSyncRead(handler, packets, STATE_ADDRESS, STATE.itemsize)
    for servo_id in IDS:
        reader.addParam(servo_id)

    def read() -> bytes:
        reader.fastSyncRead()
        return b"".join(bytes(reader.data_dict[servo_id]) for servo_id in IDS)

    def write(goals: list[int]) -> None:
        entries = b"".join(
            bytes([i]) + goal.to_bytes(4, "little") for i, goal in zip(IDS, goals, strict=True)
        )
        packets.syncWriteTxOnly(handler, GOAL_ADDRESS, 4, entries, len(entries))

    return read, write


def peer_step(client, policy: kilotick.Policy, port: str):
    read, write = client(port)
    robot = policy.description.robot
    task, options = make_task(robot), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(policy.content, options)
    (lower, upper), goal, period = robot.position_limits, np.array([0.3, 0.1, 0.2]), robot.period_s
    setpoint, speed = np.zeros(7), np.zeros(7)

    def step() -> None:
        nonlocal setpoint, speed
        state = np.frombuffer(read(), STATE)
        position, velocity = state["position"] * TICK - np.pi, state["velocity"] * 0.024
        observation = task.observe(
            kilotick.State(position, velocity, velocity, speed, task.body.chain.tool(position)), goal
        )
        action = session.run(None, {"observation": observation[None].astype(np.float32)})[0][0]
        speed = np.minimum(np.maximum(action, speed - 10 * period), speed + 10 * period)
        setpoint = np.minimum(np.maximum(setpoint + speed * period, lower), upper)
        write(np.rint(setpoint / TICK + 2048).astype(int).tolist())

    return step


def floor_step(port: str):
    """No work at all, which leaves the terminal's own delay."""
    link, goals = open_port(port, BAUD), dict.fromkeys(IDS, (2048).to_bytes(4, "little"))
    request = codec.CODEC.sync_read(IDS, STATE_ADDRESS, STATE.itemsize, codec.Instruction.FAST_SYNC_READ)
    frame = codec.CODEC.sync_write(GOAL_ADDRESS, 4, goals)

    def step() -> None:
        os.write(link.fd, request)
        select.select([link.fd], (), ())
        os.read(link.fd, 4096)
        os.write(link.fd, frame)

    return step


def peer_loop(connection) -> None:
    name, policy, port, seconds = connection.recv()
    clients = {"rustypot": with_rustypot, "dynamixel-sdk": with_sdk}
    step = peer_step(clients[name], policy, port) if name in clients else floor_step(port)
    enter_realtime()
    started, period = time.monotonic(), policy.description.robot.period_s
    for tick in range(round(seconds / period)):
        time.sleep(max(started + tick * period - time.monotonic(), 0))
        step()
    connection.send("done")


def reactions(name: str, policy: kilotick.Policy, seconds: float) -> list[float]:
    with closing(Child(f"{__name__}:servos", "servos")) as far_end, tempfile.TemporaryDirectory() as folder:
        port = far_end.receive()
        if name == "kilotick":
            robot = policy.description.robot
            joints = tuple(joint.model_copy(update={"calibrated": True}) for joint in robot.joints)
            robot = robot.model_copy(update={"joints": joints})
            options = {"goal": [0.3, 0.1, 0.2], "seconds": seconds, "log": Path(folder, "log")}
            if cause := kilotick.Controller(policy, robot, port, **options).run().stopped_by:
                raise RuntimeError(cause)
        else:
            with closing(Child(f"{__name__}:peer_loop", name)) as host:
                host.send((name, policy, port, seconds))
                host.receive()
        far_end.send("end")
        return far_end.receive()[10:]


def measure() -> Iterator[Figure]:
    """The contenders take turns. The terminal's own median is taken off each figure."""
    for rate, seconds, aim in ((1000, 1.5, 2), (50, 4, 3)):
        policy = retimed(briefly_trained(), rate)
        samples = {name: [] for name in ("kilotick", "rustypot", "dynamixel-sdk", "terminal alone")}
        for _ in range(ROUNDS):
            for name, timings in samples.items():
                timings += reactions(name, policy, seconds)
        floor, tail = np.quantile(samples.pop("terminal alone"), [0.5, 0.99])
        print(f"The terminal alone at {rate} Hz: median {floor:.0f} µs, p99 {tail:.0f} µs", file=sys.stderr)
        for label, quantile in (("median", 0.5), ("p99", 0.99)):
            spent = {name: np.quantile(timings, quantile) - floor for name, timings in samples.items()}
            ours, faster = spent.pop("kilotick"), min(spent, key=spent.get)
            yield Figure(f"Reaction at {rate} Hz, {label}", "µs", ours, f"`{faster}`", spent[faster], aim)
