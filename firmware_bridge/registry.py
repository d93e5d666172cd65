"""Drivers by the protocol name that robot files use: ours, and those that other packages declare."""

from collections.abc import Iterator
from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name

from firmware_bridge.driver import Driver
from firmware_bridge.errors import Refusal, suggest
from firmware_bridge.motors import ServoModel

ENTRY_POINT_GROUP = "kilotick.drivers"
BUILT_IN = {
    "dynamixel": "firmware_bridge.dynamixel.driver:DynamixelDriver",
    "feetech": "firmware_bridge.feetech.driver:FeetechDriver",
    "native": "firmware_bridge.native.driver:NativeDriver",
    "odrive": "firmware_bridge.odrive.driver:OdriveDriver",
    "zlac8015d": "firmware_bridge.zlac8015d.driver:Zlac8015dDriver",
}


def protocols() -> Iterator[str]:
    """Ours come first, so most robots never pay for a search of the installed packages."""
    yield from BUILT_IN
    yield from entry_points(group=ENTRY_POINT_GROUP).names - BUILT_IN.keys()


@cache
def driver_class(protocol: str) -> type[Driver]:
    if protocol not in protocols():
        raise Refusal(f"unknown protocol '{protocol}': {suggest(protocol, protocols())}")
    driver: type[Driver] = resolve_name(
        BUILT_IN.get(protocol) or entry_points(group=ENTRY_POINT_GROUP)[protocol].value
    )
    return driver


@cache
def servo_model(name: str) -> ServoModel:
    names = []
    for protocol in protocols():
        for model in driver_class(protocol).models:
            if model.name == name:
                return model
            names.append(model.name)
    raise Refusal(f"unknown servo '{name}': {suggest(name, names)}")
