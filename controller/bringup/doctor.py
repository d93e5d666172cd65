"""Measuring the link and the host, and saying what would make them better."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from controller.bringup.connection import identified
from controller.loop import REPLY_SHARE
from controller.preflight import PROBE_PATIENCE_NS
from controller.realtime import LOOP_PRIORITY, Rights
from controller.robot import MAX_RATE_HZ, Robot
from firmware_bridge.driver import Driver
from firmware_bridge.errors import Refusal
from firmware_bridge.link import Link
from firmware_bridge.servos.keeper import ServoKeeper

EXCHANGES = 100
USB_SERIAL = Path("/sys/bus/usb-serial/devices")
COMPUTE_ALLOWANCE_S = 0.0002
LARGEST_LOSS = 0.05
LIMITS_FILE = "to /etc/security/limits.conf, with your login name for USER, and log in again"


@dataclass(frozen=True)
class Finding:
    problem: str
    remedy: str
    blocking: bool = False
    """Whether the motors, the link or the host are unfit for the robot file."""


@dataclass(frozen=True)
class BusReport:
    name: str
    port: str
    round_trip_us: dict[str, float]
    lost: int
    echo: bool
    latency_timer_ms: int | None
    return_delay_us: float | None
    """Of all the servos together."""
    max_rate_hz: int


@dataclass(frozen=True)
class Diagnosis:
    passed: bool
    rate_hz: float
    max_rate_hz: int
    buses: list[BusReport]
    realtime: Rights
    findings: list[Finding]


class _Tap:
    """A link that notices whether what it writes comes back."""

    def __init__(self, link: Link) -> None:
        self.name, self.baud, self.spin_ns = link.name, link.baud, 0
        self.now, self.drop_output, self.close = link.now, link.drop_output, link.close
        self._link, self._written, self._heard = link, b"", b""

    @property
    def echoed(self) -> bool:
        return bool(self._written) and self._written in self._heard

    def write(self, frame: bytes) -> None:
        self._link.write(frame)
        self._written, self._heard = frame, b""

    def read(self, deadline: int) -> bytes:
        data = self._link.read(deadline)
        self._heard += data
        return data


def diagnose(robot: Robot, links: Sequence[Link], rights: Rights, write_eeprom: bool = False) -> Diagnosis:
    """Sends no goal and leaves torque alone. With `write_eeprom`, poor servo settings are mended first."""
    taps = [_Tap(link) for link in links]
    buses, findings = [], []
    for bus, driver, tap in zip(robot.buses, identified(robot, taps).drivers, taps, strict=True):
        if write_eeprom and isinstance(driver, ServoKeeper):
            driver.store(driver.poor_settings())
        buses.append(report := _measure(bus.name, driver, tap))
        findings += [*_link_findings(robot, driver, report), *_motor_findings(driver)]
    findings += _host_findings(robot, rights)
    findings.sort(key=lambda finding: not finding.blocking)
    passed = not any(finding.blocking for finding in findings)
    return Diagnosis(passed, robot.rate_hz, min(bus.max_rate_hz for bus in buses), buses, rights, findings)


def _measure(name: str, driver: Driver, tap: _Tap) -> BusReport:
    seconds, echoes = [], 0
    for number in range(1, EXCHANGES + 1):
        asked_at = tap.now()
        driver.request()
        if driver.receive(asked_at + PROBE_PATIENCE_NS) is not None:
            seconds.append((driver.received_at - asked_at) * 1e-9)
            echoes += tap.echoed
        if not seconds and number == 10:
            raise Refusal(
                f"the motors on {tap.name} do not report their state: check the cable, and for repeated ids"
            )
    median, slow, worst = np.percentile(seconds, [50, 95, 100]).tolist()
    busy = max(driver.round_trips * slow, driver.cycle_seconds(driver.motors, tap.baud))
    period = max(busy + COMPUTE_ALLOWANCE_S, slow / REPLY_SHARE)
    timer = _timer_file(tap.name)
    delay = sum(map(driver.return_delay_s, driver.motors)) if isinstance(driver, ServoKeeper) else None
    return BusReport(
        name=name,
        port=tap.name,
        round_trip_us={key: round(s * 1e6, 1) for key, s in (("p50", median), ("p95", slow), ("max", worst))},
        lost=EXCHANGES - len(seconds),
        echo=echoes > len(seconds) / 2,
        latency_timer_ms=int(timer.read_text()) if timer.is_file() else None,
        return_delay_us=None if delay is None else round(delay * 1e6, 1),
        max_rate_hz=min(int(1 / period), MAX_RATE_HZ),
    )


def _timer_file(port: str) -> Path:
    return USB_SERIAL / Path(port).resolve().name / "latency_timer"


def _link_findings(robot: Robot, driver: Driver, bus: BusReport) -> Iterator[Finding]:
    if robot.rate_hz > bus.max_rate_hz:
        top = max(driver.bauds)
        faster = f", or set the motors and baud to {top}" if top > driver.link.baud else ""
        yield Finding(
            f"{robot.rate_hz:g} Hz is more than bus {bus.name} can carry",
            f"mend any delay named below, or train and run with rate_hz = {bus.max_rate_hz} or less{faster}",
            blocking=True,
        )
    if bus.lost:
        yield Finding(
            f"{bus.lost} of {EXCHANGES} replies on {bus.port} were lost or corrupt",
            "reseat the connectors, check the motors' supply and ground, or lower the baud rate",
            blocking=bus.lost > LARGEST_LOSS * EXCHANGES,
        )
    if (bus.latency_timer_ms or 0) > 1:
        rule = 'ACTION=="add", SUBSYSTEM=="usb-serial", DRIVER=="ftdi_sio", ATTR{latency_timer}="1"'
        yield Finding(
            f"the adapter on {bus.port} holds replies back for up to {bus.latency_timer_ms} ms",
            f"run `echo 1 | sudo tee {_timer_file(bus.port)}`. To keep it, put this line in "
            f"/etc/udev/rules.d/99-latency.rules: {rule}",
        )
    if bus.echo:
        yield Finding(
            f"the adapter on {bus.port} returns every byte that is sent",
            "none is needed for kilotick. Other programs may take the echo for a reply",
        )


def _motor_findings(driver: Driver) -> Iterator[Finding]:
    if not driver.has_watchdog:
        yield Finding(
            f"the motors on {driver.link.name} have no watchdog, and keep their last goal if the host dies",
            "use position mode, and keep a switch in their supply within reach",
        )
    if not isinstance(driver, ServoKeeper):
        return
    try:
        driver.connect()
    except Refusal as refusal:
        problem, _, remedy = str(refusal).partition(": ")
        yield Finding(problem, remedy, blocking=True)
    alike: dict[tuple[str, str, int], list[str]] = {}
    for setting in driver.poor_settings():
        alike.setdefault((setting.name, setting.effect, setting.wanted), []).append(setting.motor.name)
    for (name, effect, wanted), joints in alike.items():
        yield Finding(
            f"{', '.join(joints)}: the servo's {name} {effect}",
            f"with torque off, run this command again with --write-eeprom, which sets it to {wanted}",
        )


def _host_findings(robot: Robot, rights: Rights) -> Iterator[Finding]:
    if not rights.priority:
        yield Finding(
            "this user may not use real-time priority, so other programs can delay the loop",
            f"add the line `USER - rtprio {LOOP_PRIORITY + 10}` {LIMITS_FILE}",
            blocking=robot.safety.require_realtime,
        )
    if not rights.memory_locked:
        yield Finding(
            "this user may not lock memory, so a page fault can delay the loop",
            f"add the line `USER - memlock unlimited` {LIMITS_FILE}",
        )
    if unconfirmed := [joint.name for joint in robot.joints if not joint.calibrated]:
        yield Finding(
            f"nobody has confirmed the sign and zero of {', '.join(unconfirmed)}",
            "run `kilotick calibrate` before `kilotick run`",
        )
