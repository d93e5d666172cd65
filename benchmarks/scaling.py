"""How each call's cost grows with joints, units and the length of a log: python -m benchmarks.scaling"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import kilotick
from benchmarks import log_loading
from benchmarks.figures import markdown
from controller.orders import Orders
from controller.presets import write_preset
from sim.virtual import VirtualRig

STEPS, WARM_UP = 600, 200
LINK = """<link name="link{n}"><inertial><origin xyz="0 0 {half}"/><mass value="{mass}"/>
<inertia ixx="1e-3" iyy="1e-3" izz="1e-3" ixy="0" ixz="0" iyz="0"/></inertial></link>"""
JOINT = """<joint name="joint{n}" type="{kind}"><parent link="link{before}"/><child link="link{n}"/>
<origin xyz="0 0 {length}"/><axis xyz="{axis}"/>
<limit lower="-{span}" upper="{span}" effort="30" velocity="2"/></joint>"""


def snake(joints: int) -> str:
    """An arm 0.8 m long, whose joints turn about z and y in turn."""
    length, span = 0.8 / (joints + 1), min(2, 8 / joints**0.75)
    parts = [LINK.format(n=n, half=length / 2, mass=2 / joints) for n in range(joints + 2)]
    for n in range(1, joints + 2):
        kind, axis = "revolute" if n <= joints else "fixed", ("0 1 0", "0 0 1")[n % 2]
        parts.append(JOINT.format(n=n, before=n - 1, kind=kind, length=length, axis=axis, span=span))
    return f'<robot name="snake">{"".join(parts)}</robot>'


def timed(work: Callable[[], object], repeats: int = 1) -> float:
    """Return the processor's seconds, which other work on the machine disturbs less than the clock's."""
    started = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - started) / repeats


def costs(name: str, create: Callable[[Path], object], units: int = 64) -> tuple:
    with tempfile.TemporaryDirectory() as folder:
        file, run, exported = (Path(folder, part) for part in ("robot.toml", "run", "policy.onnx"))
        settings = {"hidden": (units, units), "envs": 6, "random_steps": WARM_UP, "eval_episodes": 1}
        seconds = [
            timed(lambda: create(file)),
            timed(lambda: kilotick.check_robot(file)),
            timed(lambda: kilotick.train(file, out=run, steps=STEPS, settings=settings, workers=0)),
            timed(lambda: kilotick.export_policy(run, exported)),
            timed(lambda: kilotick.evaluate(exported, 3, workers=0)),
        ]
        rig = VirtualRig(kilotick.load_robot(file))
        rig.run(kilotick.Policy(exported), Orders(random_goals=True, seed=0, seconds=0.2))
        loop = rig.loop

        def next_limits() -> None:
            loop.guard.commit(0 * loop.guard.applied, loop.state)
            loop.guard.prepare()

        tick = timed(loop._rehearse, 300), timed(next_limits, 300)
        rig.bench.plant.close()
    row = name, units, *(f"{each * 1e6:.0f}" for each in tick), *(f"{each:.2f}" for each in seconds)
    print(*row, file=sys.stderr)
    return row


def snake_costs(joints: int) -> tuple:
    def create(file: Path) -> None:
        (urdf := file.with_name("snake.urdf")).write_text(snake(joints))
        kilotick.import_urdf(urdf, file)

    return costs(f"{joints} joints, native", create)


def preset_costs(name: str, task: str, units: int = 64) -> tuple:
    return costs(f"`{name}`, `{task}`", lambda file: write_preset(name, file, task), units)


def log_costs(seconds: int) -> tuple:
    with tempfile.TemporaryDirectory() as folder:
        log_loading.write(path := Path(folder, "log.mcap"), "arm", seconds / 3600)
        log = kilotick.read_log(path)
        calls = (
            lambda: kilotick.read_log(path),
            log.transitions,
            lambda: kilotick.write_report(path, Path(folder, "log.html")),
            lambda: kilotick.write_npz(path, Path(folder, "log.npz")),
            lambda: kilotick.write_csv(path, Path(folder, "log.csv")),
        )
        return f"{len(log):,}", *(f"{seconds:.2f}" for seconds in map(timed, calls))


if __name__ == "__main__":
    preset_costs("agv", "dock")  # Pays for the imports.
    rows = [snake_costs(joints) for joints in (2, 16, 64)]
    rows += [preset_costs("arm", "reach", units) for units in (32, 256, 1024)]
    rows += [
        preset_costs(*pair)
        for pair in (("arm", "track"), ("so101", "reach"), ("hub-agv", "dock"), ("agv", "fleet"))
    ]
    titles = (
        "Robot",
        "Units",
        "Reply to command, µs",
        "Next limits, µs",
        "`init`",
        "`check`",
        "`train`",
        "`export`",
        "`eval`",
    )
    print(markdown(titles, *rows), end="\n\n", flush=True)
    print(
        markdown(
            ("Ticks", "`read_log`", "`transitions`", "`report`", "To NPZ", "To CSV"),
            *map(log_costs, (20, 200)),
        )
    )
