"""Faults that can be played on the bench, by name. Each lasts until the bench is closed."""

from collections.abc import Callable

import numpy as np

from firmware_bridge.errors import Refusal, suggest
from firmware_bridge.motors import Array
from sim.bench import Bench

LOSS = 0.02


def _lose_frames(bench: Bench, joint: int) -> None:
    wire, random = bench.wire_of(joint)[0], np.random.default_rng(0)
    wire.on_request = wire.on_reply = lambda data: data * (random.random() >= LOSS)


def _corrupt_replies(bench: Bench, joint: int) -> None:
    random = np.random.default_rng(0)

    def spoil(data: bytes) -> bytes:
        return flipped(data, int(random.integers(8 * len(data)))) if random.random() < LOSS else data

    bench.wire_of(joint)[0].on_reply = spoil


def _lose_replies(bench: Bench, joint: int) -> None:
    bench.wire_of(joint)[0].on_reply = lambda data: b""


def _lose_commands(bench: Bench, joint: int) -> None:
    bench.wire_of(joint)[0].device.ignores_goals = True


def _echo(bench: Bench, joint: int) -> None:
    bench.wire_of(joint)[0].echoes = True


def _usb_adapter(bench: Bench, joint: int) -> None:
    bench.wire_of(joint)[0].adapter_delay_s = 0.001


def _slow_adapter(bench: Bench, joint: int) -> None:
    bench.wire_of(joint)[0].adapter_delay_s = 0.016


def _unplug(bench: Bench, joint: int) -> None:
    bench.wire_of(joint)[0].unplugged = True


def _silence(bench: Bench, joint: int) -> None:
    wire, index = bench.wire_of(joint)
    wire.device.silent.add(index)


def _alarm(bench: Bench, joint: int) -> None:
    wire, index = bench.wire_of(joint)
    wire.device.raise_alarm(index)


def _brown_out(bench: Bench, joint: int) -> None:
    wire, index = bench.wire_of(joint)
    wire.device.brown_out(index)


def _block(bench: Bench, joint: int) -> None:
    bench.block(joint, True)


def _spike(bench: Bench, joint: int) -> None:
    def shift(measured: Array) -> None:
        measured[0, joint] -= np.copysign(np.pi, measured[0, joint])

    bench.on_measure = shift


def _freeze(bench: Bench, joint: int) -> None:
    frozen = bench.plant.position[0, joint].item()

    def repeat(measured: Array) -> None:
        measured[:2, joint] = frozen, 0

    bench.on_measure = repeat


def _reverse(bench: Bench, joint: int) -> None:
    bench.plant.polarity[joint] = -1


FAULTS: dict[str, Callable[[Bench, int], None]] = {
    "sparse-loss": _lose_frames,
    "corruption": _corrupt_replies,
    "echo": _echo,
    "usb-adapter": _usb_adapter,
    "slow-adapter": _slow_adapter,
    "replies-lost": _lose_replies,
    "commands-lost": _lose_commands,
    "unplugged": _unplug,
    "silent-motor": _silence,
    "alarm": _alarm,
    "brown-out": _brown_out,
    "blocked-joint": _block,
    "impossible-value": _spike,
    "frozen-sensor": _freeze,
    "reversed-joint": _reverse,
}


def find_fault(name: str) -> Callable[[Bench, int], None]:
    if name not in FAULTS:
        raise Refusal(f"unknown fault '{name}': {suggest(name, FAULTS)}")
    return FAULTS[name]


def flipped(data: bytes, bit: int) -> bytes:
    return (int.from_bytes(data, "little") ^ 1 << bit).to_bytes(len(data), "little")
