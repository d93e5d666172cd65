"""The serial link on a pseudo-terminal of the test's own."""

import os
import select
import time
from contextlib import closing

import pytest

from firmware_bridge.errors import Fault
from firmware_bridge.link import SerialLink

pytestmark = pytest.mark.real_time

SECOND = 10**9


@pytest.fixture
def line():
    far_end, near_end = os.openpty()
    with (
        os.fdopen(far_end, "r+b", buffering=0) as motors,
        closing(SerialLink(os.ttyname(near_end), 115_200)) as link,
    ):
        os.close(near_end)
        yield link, motors


@pytest.mark.parametrize("spin_ns", [0, 1_000_000])
def test_a_burst_larger_than_one_read_arrives_whole(line, spin_ns):
    link, motors = line
    link.spin_ns, sent, heard = spin_ns, bytes(range(256)) * 24, b""
    motors.write(sent)
    while len(heard) < len(sent) and (data := link.read(link.now() + 5 * SECOND)):
        heard += data
    assert heard == sent and link.read(0) == b""


def test_a_wait_naps_so_that_the_kernels_worker_gets_a_turn_and_ends_at_its_deadline(line, monkeypatch):
    link, naps, now = line[0], [], [0]

    def nap(readers, writers, errors, seconds):
        naps.append(seconds)
        now[0] += round(seconds * SECOND)

    with monkeypatch.context() as patch:
        patch.setattr(select, "select", nap)
        patch.setattr(time, "monotonic_ns", lambda: now[0])
        assert link.read(850_000) == b""
    assert now == [850_000] and max(naps) <= 101e-6


def test_a_line_that_goes_away_is_a_fault_and_not_a_silence(line):
    link, motors = line
    motors.close()
    with pytest.raises(Fault, match="unplugged"):
        link.read(link.now() + 5 * SECOND)
