"""Building the firmware's sources."""

import shutil
import subprocess
from pathlib import Path

import pytest

import firmware_bridge

FIRMWARE = Path(firmware_bridge.__file__).with_name("firmware")
SOURCES = sorted(FIRMWARE.glob("*.c"))
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror"]


def require(program, package):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed: it is in the Debian package {package}")


def build(compiler, *words):
    done = subprocess.run([compiler, f"-I{FIRMWARE}", *map(str, words)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
