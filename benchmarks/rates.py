"""The highest rate that the loop holds on emulated motors: python -m benchmarks.rates ARM_POLICY

The arm moves, with every guard and the log on. A rate is held if 99 % of slots get a fresh reply.
"""

import sys
import tempfile
from pathlib import Path

import kilotick
from benchmarks.figures import markdown
from benchmarks.policies import on_bus, retimed

SECONDS, HELD = 2, 0.99
DIRECT, BEHIND_USB = (1000, 1200, 1400, 1600, 2000, 2500), (250, 300, 350, 400, 450, 500, 600, 700)


def holds(policy: kilotick.Policy, protocol: str, adapter: bool) -> bool:
    robot = on_bus(policy.description.robot, protocol)
    with kilotick.Emulator(robot) as motors, tempfile.TemporaryDirectory() as folder:
        if adapter:
            motors.inject("usb-adapter")
        options = {"random_goals": True, "seconds": SECONDS, "log": Path(folder, "log")}
        try:
            result = kilotick.Controller(policy, robot, motors, **options).run()
        except kilotick.Refusal as refusal:
            print(protocol, refusal, file=sys.stderr)
            return False
    print(
        protocol, robot.rate_hz, result.ticks, result.missed, result.stale, result.stopped_by, file=sys.stderr
    )
    return not result.stopped_by and result.ticks - result.stale >= HELD * SECONDS * robot.rate_hz


def highest(policy: kilotick.Policy, protocol: str, adapter: bool) -> int | None:
    held = None
    for rate in BEHIND_USB if adapter else DIRECT:
        if not holds(retimed(policy, rate), protocol, adapter):
            break
        held = rate
    return held


if __name__ == "__main__":
    given = kilotick.Policy(sys.argv[1])
    rows = [(bus, highest(given, bus, False), highest(given, bus, True)) for bus in ("dynamixel", "native")]
    print(markdown(("Bus", "Direct UART, Hz", "Behind a 1 ms USB adapter, Hz"), *rows))
