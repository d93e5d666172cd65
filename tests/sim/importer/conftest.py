from functools import cache
from itertools import count

import pytest

from controller.rewire import Wiring
from sim.importer import import_urdf, workspace
from tests.sim.importer.urdfs import published


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Import a URDF from its text, with a coarser survey than users get."""
    for name, fewer in (("POSES", 1500), ("TRIAL_GOALS", 150), ("POSES_IN_PHYSICS", 60)):
        monkeypatch.setattr(workspace, name, fewer)
    numbers = count()

    def run(text, name="made.urdf", **options):
        source = tmp_path / name
        source.parent.mkdir(parents=True, exist_ok=True)
        source.write_bytes(text if isinstance(text, bytes) else text.encode())
        return import_urdf(source, tmp_path / "out" / f"robot{next(numbers)}.toml", **options)

    return run


@pytest.fixture(scope="session")
def real(tmp_path_factory):
    @cache
    def run(name):
        wiring = Wiring(servo="sts3215" if name == "so101" else None)
        return import_urdf(published(name), tmp_path_factory.mktemp(name) / "robot.toml", wiring=wiring)

    return run
