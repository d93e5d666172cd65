"""What a robot file says, checked for sense."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, PrivateAttr, field_validator, model_validator

from controller.validation import AnyCase, Fraction, NonNegative, Positive, Table
from firmware_bridge.errors import suggest
from firmware_bridge.motors import Array, Mode, Motor, ServoModel
from firmware_bridge.registry import driver_class, servo_model

FORMAT = 1
MAX_JOINTS = 64
MAX_RATE_HZ = 5000

Point = tuple[float, float, float]


class Bus(Table):
    name: str = "main"
    protocol: Annotated[str, AnyCase]
    baud: int = Field(gt=0)

    @field_validator("protocol")
    @classmethod
    def _known(cls, protocol: str) -> str:
        driver_class(protocol)
        return protocol


class Joint(Table):
    name: str
    bus: str = "main"
    id: int = Field(ge=0)
    servo: Annotated[str, AnyCase]
    mode: Annotated[Mode, AnyCase] = "position"
    sign: Literal[1, -1] = 1
    zero: float = math.pi
    calibrated: bool = False
    lower: float | None = None
    upper: float | None = None
    max_speed: Positive
    max_acceleration: Positive
    max_torque: Positive | None = None
    gear_ratio: Positive = 1.0
    counts_per_turn: int | None = Field(None, gt=0)
    brake: bool = False

    @field_validator("mode", mode="before")
    @classmethod
    def _current_is_torque(cls, mode: object) -> object:
        return "torque" if str(mode).strip().lower() == "current" else mode

    @model_validator(mode="after")
    def _within_the_servo(self) -> Self:
        if servo_model(self.servo).any_motor and not self.max_torque:
            raise ValueError(f"{self.servo} drives any motor, so give the joint's max_torque")
        model = self.model
        if self.mode not in model.modes:
            raise ValueError(f"{model.name} has no {self.mode} mode: use {' or '.join(model.modes)}")
        if self.lower is not None and self.upper is not None and self.lower >= self.upper:
            raise ValueError(f"lower ({self.lower}) must be less than upper ({self.upper})")
        if self.max_speed > model.no_load_speed:
            raise ValueError(f"max_speed must be at most {model.no_load_speed:.2f} rad/s on {model.name}")
        if self.torque_limit > model.stall_torque:
            raise ValueError(f"max_torque must be at most {model.stall_torque} N m on {model.name}")
        return self

    @property
    def model(self) -> ServoModel:
        model = servo_model(self.servo)
        return (
            model.driving(self.max_torque, self.max_speed) if model.any_motor and self.max_torque else model
        )

    @property
    def torque_limit(self) -> float:
        return self.max_torque or self.model.stall_torque

    @property
    def motor(self) -> Motor:
        return Motor(
            name=self.name,
            id=self.id,
            model=self.model,
            mode=self.mode,
            sign=self.sign,
            zero=self.zero,
            lower=-math.inf if self.lower is None else self.lower,
            upper=math.inf if self.upper is None else self.upper,
            max_speed=self.max_speed,
            max_torque=self.torque_limit,
            gear_ratio=self.gear_ratio,
            counts_per_turn=self.counts_per_turn,
            brake=self.brake,
        )


class Base(Table):
    """A base that steers by the difference between its left and right wheels."""

    left: tuple[str, ...] = Field(min_length=1)
    right: tuple[str, ...] = Field(min_length=1)
    wheel_radius: Positive
    track_width: Positive


class TaskTable(Table):
    """The task's name. The task itself checks the other keys."""

    model_config = ConfigDict(extra="allow")
    name: str
    """One of ours, or FILE.py:CLASS for a user's own."""

    @field_validator("name")
    @classmethod
    def _ours_in_any_case(cls, name: str) -> str:
        return name.strip() if ":" in name else name.strip().lower()


class Safety(Table):
    watchdog_s: Positive | None = None
    tracking_error: Positive = 0.4
    stall_s: Positive = 0.2
    floor: float = 0.025
    workspace: tuple[Point, Point] | None = None
    fence: tuple[tuple[float, float], tuple[float, float]] = ((-2.5, -2.5), (2.5, 2.5))
    require_realtime: bool = False
    require_log: bool = True
    accept_no_watchdog: bool = False
    start_pose: tuple[float, ...] | None = None

    @field_validator("workspace", "fence")
    @classmethod
    def _ordered(cls, box: Any) -> Any:
        if box is not None and any(low >= high for low, high in zip(*box, strict=True)):
            raise ValueError("give the lowest corner first, then the highest")
        return box


class PlantSettings(Table):
    """How the machine differs from its URDF and its servos' data sheets."""

    payload_kg: NonNegative = 0.0
    delay_ms: float = Field(10.0, ge=0, le=1000)
    gain: float = Field(1.0, gt=0, le=4)
    friction: NonNegative = 1.0
    backlash_rad: NonNegative = 0.0
    wheel_radius_scale: Positive = 1.0
    joint_gain: dict[str, Annotated[float, Field(gt=0, le=4)]] = Field(default_factory=dict)
    joint_delay_ms: dict[str, Annotated[float, Field(ge=0, le=1000)]] = Field(default_factory=dict)


class Randomisation(Table):
    """How far each training episode's plant strays, either way, from the described one."""

    mass: Fraction = 0.2
    friction: Fraction = 0.5
    gain: Fraction = 0.15
    delay_ms: float = Field(10.0, ge=0, le=1000)
    sensor_noise: NonNegative = 1.0


class RobotFile(Table):
    format: Literal[1]
    name: str
    urdf: str
    rate_hz: float = Field(50.0, ge=2, le=MAX_RATE_HZ)
    tool: str | None = None
    base: Base | None = None
    task: TaskTable
    buses: tuple[Bus, ...]
    joints: tuple[Joint, ...]
    safety: Safety = Safety()
    plant: PlantSettings = PlantSettings()
    randomisation: Randomisation = Randomisation()
    training: dict[str, Any] = Field(default_factory=dict)

    @field_validator("joints", mode="before")
    @classmethod
    def _countable(cls, joints: Any) -> Any:
        if isinstance(joints, list | tuple) and not 1 <= len(joints) <= MAX_JOINTS:
            raise ValueError(f"{len(joints)} joints are listed, and the limit is 1 to {MAX_JOINTS} joints")
        return joints

    @model_validator(mode="after")
    def _arm_or_base(self) -> Self:
        if (self.tool is None) == (self.base is None):
            raise ValueError('give either tool = "LINK" for an arm or a [base] table for a wheeled base')
        if self.base and sorted(self.base.left + self.base.right) != sorted(self.joint_names):
            raise ValueError("base.left and base.right must together name each joint once")
        for joint in self.joints:
            if self.base and joint.mode != "velocity":
                raise ValueError(f'{joint.name} is a wheel: set its mode to "velocity"')
            if not self.base and (joint.lower is None or joint.upper is None):
                raise ValueError(f"{joint.name} is an arm joint: give its lower and upper limit")
        if self.safety.start_pose and (self.base or len(self.safety.start_pose) != len(self.joints)):
            raise ValueError("safety.start_pose is for an arm: one position for each joint, base first")
        return self

    @model_validator(mode="after")
    def _plant_names_joints(self) -> Self:
        for name in (*self.plant.joint_gain, *self.plant.joint_delay_ms):
            if name not in self.joint_names:
                raise ValueError(f"the plant names unknown joint '{name}': {suggest(name, self.joint_names)}")
        return self

    @model_validator(mode="after")
    def _wired_once(self) -> Self:
        buses = {bus.name: bus for bus in self.buses}
        _unique((bus.name for bus in self.buses), "two buses are named {}")
        _unique((joint.name for joint in self.joints), "joint {} is listed twice")
        _unique(((j.id, j.bus) for j in self.joints), "id {0[0]} is used twice on bus {0[1]}")
        for joint in self.joints:
            if joint.bus not in buses:
                raise ValueError(f"{joint.name} is on unknown bus '{joint.bus}': {suggest(joint.bus, buses)}")
            if joint.model.protocol != buses[joint.bus].protocol:
                raise ValueError(f"{joint.name}: {joint.servo} does not speak {buses[joint.bus].protocol}")
        for bus in self.buses:
            if not self.joints_on(bus):
                raise ValueError(f"bus {bus.name} has no joint: remove it")
            driver_class(bus.protocol).check_settings(self.motors_on(bus), bus.baud, self.watchdog_s)
        return self

    @model_validator(mode="after")
    def _watchdog_outlasts_stale_reads(self) -> Self:
        needed = self.stale_limit_s + max(self.period_s, 0.02)
        if self.watchdog_s <= needed:
            raise ValueError(f"safety.watchdog_s must be over {needed:.3f} s at {self.rate_hz:g} Hz")
        return self

    @property
    def period_s(self) -> float:
        return 1 / self.rate_hz

    @property
    def stale_limit_s(self) -> float:
        return stale_limit_s(self.rate_hz)

    @property
    def watchdog_s(self) -> float:
        return self.safety.watchdog_s or max(0.1, 5 * self.period_s)

    @property
    def joint_names(self) -> list[str]:
        return [joint.name for joint in self.joints]

    def joints_on(self, bus: Bus) -> list[int]:
        return [index for index, joint in enumerate(self.joints) if joint.bus == bus.name]

    def motors_on(self, bus: Bus) -> list[Motor]:
        return [self.joints[index].motor for index in self.joints_on(bus)]

    def in_mode(self, mode: Mode) -> np.typing.NDArray[np.bool_]:
        return np.array([joint.mode == mode for joint in self.joints])

    @property
    def position_limits(self) -> tuple[Array, Array]:
        motors = [joint.motor for joint in self.joints]
        return np.array([motor.lower for motor in motors]), np.array([motor.upper for motor in motors])


class Robot(RobotFile):
    """A robot file with its URDF read in and its joints in the URDF's order, base first."""

    urdf_xml: str = Field(repr=False)
    _folder: Path | None = PrivateAttr(None)

    @property
    def folder(self) -> Path | None:
        """Where the robot file lay. It is never stored, so no policy, log or run can name code to load."""
        return self._folder

    def found_in(self, folder: Path | None) -> Self:
        robot = self.model_copy()
        robot._folder = folder
        return robot

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Robot) and self.__dict__ == other.__dict__


def stale_limit_s(rate_hz: float) -> float:
    """How old the newest measurement may be before the robot is stopped."""
    return max(3 / rate_hz, 0.02)


def _unique(values: Iterable[Hashable], complaint: str) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise ValueError(complaint.format(value))
