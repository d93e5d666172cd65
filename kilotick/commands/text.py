"""Results in words."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kilotick.commands.output import scores

if TYPE_CHECKING:
    from controller.controller import RunResult, Status
    from controller.latency import Distribution, LatencyReport
    from controller.policy import Policy
    from training.trainer import TrainResult

BAR_WIDTH = 40


def trained(result: TrainResult) -> str:
    line = f"{result.run}: {result.steps} steps in {result.seconds:.0f} s. "
    line += f"Best snapshot: {scores(result.mean_return, result.success_rate)}."
    return line + (" Interrupted with nothing lost: go on with --resume." if result.interrupted else "")


def status(now: Status) -> str:
    pose = " ".join(f"{value:+.3f}" for value in now.state.pose)
    timing = f"missed {now.missed}  compute {now.compute_us:.0f} us"
    return f"{now.successes}/{now.episodes} episodes  pose {pose}  {timing}"


def ran(result: RunResult) -> str:
    motors, judge = (
        ("emulated motors", "the emulator") if result.emulated else ("the serial port", "its own sensors")
    )
    lines = [
        f"{result.ticks} ticks on {motors}: {result.missed} missed, {result.stale} without a fresh reply."
    ]
    if result.success_rate is not None:
        lines.append(f"{result.episodes} episodes, {result.success_rate:.1%} successful, judged by {judge}.")
    lines.append(f"Real time: {result.realtime}.")
    lines.append(
        f"Log: {result.log}" + (f" ({result.dropped_rows} rows lost)" if result.dropped_rows else "")
    )
    if result.stopped_by:
        lines.append(f"STOPPED: {result.stopped_by}")
    return "\n".join(lines)


def timed(report: LatencyReport) -> str:
    spreads = {
        "inference": report.inference_us,
        "compute": report.compute_us,
        "bus": report.bus_us,
        "lateness": report.lateness_us,
    }
    judged = "compute" if report.compute_us else "inference"
    lines = [
        f"Host: {report.host}",
        f"Real time: {report.realtime}",
        f"{report.ticks} ticks at {report.rate_hz:g} Hz{' on emulated motors' * report.emulated}: "
        f"{report.missed} missed, {report.stale} stale, worst gap {report.worst_gap_ms:.1f} ms",
        "",
        f"{'microseconds':12}{'p50':>10}{'p99':>10}{'p99.9':>10}{'max':>10}",
        *(
            f"{name:12}{s.p50:10.1f}{s.p99:10.1f}{s.p999:10.1f}{s.max:10.1f}"
            for name, s in spreads.items()
            if s
        ),
    ]
    if spread := spreads[judged]:
        lines += ["", f"{judged}, ticks by microseconds", *_histogram(spread), ""]
    verdict = f"PASS: {judged} p99.9 is within {report.budget_us:g} us"
    return "\n".join(lines + ([f"FAIL: {failure}" for failure in report.failures] or [verdict]))


def described(policy: Policy) -> str:
    from controller.urdf import Urdf

    description = policy.description
    robot, origin = description.robot, description.provenance
    sizes = (len(description.observations), *description.hidden, len(description.actions))
    trainer = f"kilotick {origin.get('kilotick')} ({origin.get('algorithm')})"
    if "stable_baselines3" in origin:
        trainer = f"Stable-Baselines3 {origin['stable_baselines3']} ({origin.get('algorithm')})"
    lines = [
        f"{policy.name}: a {'-'.join(map(str, sizes))} network, sha256 {policy.sha256[:16]}",
        f"Trained for {origin.get('steps')} steps by {trainer}",
    ]
    if evaluation := origin.get("evaluation"):
        lines.append(f"In simulation: {scores(evaluation['mean_return'], evaluation['success_rate'])}")
    if robot:
        lines += [f"Robot {robot.name}, task {robot.task.name}, at {robot.rate_hz:g} Hz", "", "Joints"]
        urdf = Urdf(robot.urdf_xml)
        for joint in robot.joints:
            unit = urdf.units(joint.name)["position"]
            span = "" if joint.lower is None else f", {joint.lower} to {joint.upper} {unit}"
            lines.append(
                f"  {joint.name:28}{joint.servo}, {joint.mode} mode, {joint.max_speed:g} {unit}/s{span}"
            )
    else:
        lines.append(f"Environment {description.env or 'unknown'}")
    lines += ["", "Input `observation`: float32 (batch, n), raw. The graph normalises it"]
    lines += [
        f"  {index:<4}{signal.name:32}{signal.unit}" for index, signal in enumerate(description.observations)
    ]
    commands = origin.get("commands", [])
    rule = f"one of {len(commands)} commands" if commands else "centre + action_scale * tanh(z)"
    lines += ["", f"Output `action`: float32 (batch, m) = {rule}"]
    bounds = zip(description.actions, description.action_low, description.action_high, strict=True)
    for index, (signal, low, high) in enumerate(bounds):
        use = ", ".join(f"{command[index]:.3g}" for command in commands)
        use = f"in turn {use}" if use else f"learnt scale {description.action_scale[index]:.4g}"
        lines.append(f"  {index:<4}{signal.name:32}{low:g} to {high:g} {signal.unit}, {use}")
    return "\n".join(lines)


def _histogram(spread: Distribution) -> list[str]:
    from controller.latency import HISTOGRAM_EDGES_US as edges

    used = [index for index, count in enumerate(spread.histogram) if count]
    lines = []
    for index in range(used[0], used[-1] + 1):
        count = spread.histogram[index]
        label = f"{edges[index]} - {edges[index + 1]}" if index + 1 < len(edges) else f"over {edges[index]}"
        lines.append(f"{label:>12} {count:8} {'#' * -(-BAR_WIDTH * count // max(spread.histogram))}")
    return lines
