"""The control loop. It is handed its clock and its links, and never knows whether they are real."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass

import numpy as np

from controller import preflight
from controller.body import State
from controller.clock import REHEARSAL_NS, Clock, Schedule
from controller.drives import Drives
from controller.episodes import Episodes
from controller.excitation import Excitation
from controller.feeds import PoseFeed
from controller.guard import Guard
from controller.orders import Orders as Orders
from controller.policy import Policy
from controller.robot import Robot
from controller.rows import Ending, row_type, state_of
from controller.stop import Approach, Stop, explain
from controller.tasks import Task, make_task
from controller.urdf import Urdf
from controller.watch import Freshness, NoState, Overruns, Tracking
from firmware_bridge.errors import Fault, Refusal
from firmware_bridge.link import Link
from firmware_bridge.motors import Array

REPLY_SHARE, FAST_REPLY_SHARE = 0.7, 0.85
"""The part of a period for which a reply is awaited. From FAST_HZ up, wake-up jitter needs more of it."""
FAST_HZ = 500
HEALTH_EVERY_NS = 18_000_000
WIND_UP_NS = 150_000
"""What a tick still needs once it has stopped waiting for a health poll."""


@dataclass(frozen=True)
class Summary:
    ticks: int
    missed: int
    stale: int
    saturated: float
    """The share of the policy's ticks in which the guard changed its command."""
    stopped_by: str | None
    """The first fault, followed by any motor that did not confirm the stop."""


def tick_type(task: Task) -> np.dtype[np.void]:
    return row_type(len(task.robot.joints), len(task.goals), len(task.observations), len(task.actions))


class Witness:
    """What the loop tells the world. Each method must return at once, and may raise Fault."""

    def armed(self) -> None:
        """Torque is on."""

    def beat(self, slow_work: bool = False) -> None:
        """The loop is alive. After `slow_work` the next beat may be long in coming."""

    def listen(self) -> None:
        """A tick is about to decide. This is the moment to pass on a stop or a new goal."""

    def record(self, row: bytes) -> None:
        """One tick's row, sent after its command."""


class Loop:
    """Call `connect`, then `run`."""

    def __init__(
        self, robot: Robot, policy: Policy | None, links: Sequence[Link], clock: Clock, orders: Orders
    ) -> None:
        self._robot, self._clock, self._orders = robot, clock, orders
        self.task = make_task(robot)
        self._policy = orders.pilot(
            policy, self.task, lambda: self._schedule.slot, lambda: self.episodes.number
        )
        self.drives = Drives(robot, links)
        self.pose_feed = None if orders.pose is None else PoseFeed(self.task.body, orders.age_limit_s)
        self._row = np.zeros(1, tick_type(self.task))
        self._at_rest = np.zeros(len(robot.joints))
        urdf = Urdf(robot.urdf_xml)
        self._units = [urdf.units(name)["position"] for name in robot.joint_names]
        self._stop_asked = False
        self._inference_ns = self._read_at = self._decided = self._clamped = 0
        self._fresh_replies: list[bytes] | None = None
        self._schedule = Schedule(clock, robot.rate_hz, self._rehearse)
        self._sent_in_slot = self._schedule.slot
        share = FAST_REPLY_SHARE if robot.rate_hz >= FAST_HZ else REPLY_SHARE
        self._reply_patience = int(self._schedule.period * share)

    def connect(self, as_it_will_run: Callable[[], AbstractContextManager[None]] = nullcontext) -> None:
        """Check everything that can be checked without torque, and warm up."""
        robot, orders = self._robot, self._orders
        for driver in self.drives.drivers:
            driver.connect()
        with as_it_will_run():
            self._replies, self._round_trip, bus_s = preflight.probe(self.drives, self._clock)
        self.state = self.task.body.first_state(self.drives.decode(self._replies)[0])
        if orders.pose is not None:
            self.state = self.state._replace(pose=np.array(orders.pose, dtype=float))
        self.episodes = Episodes(
            self.task, self.state, orders.source(self.task, self.state), orders.age_limit_s
        )
        self.guard = Guard(robot, self.task.body, self.state, orders.speed)
        self._freshness = Freshness(robot, self.state.position, self._clock.now())
        self._schedule.quickest_rehearsal = preflight.quickest_ns(self._clock, self._rehearse)
        if not orders.shadow:
            preflight.check_pose(robot, self.state.position)
            preflight.check_budget(robot, bus_s, self._schedule.quickest_rehearsal * 1e-9)

    def stop(self) -> None:
        self._stop_asked = True

    def run(self, witness: Witness) -> Summary:
        """Switch torque on and control until done. Every way out of here stops the robot."""
        self._witness = witness
        if self._stop_asked:
            raise Refusal("the robot was told to stop before torque came on")
        self._arm()
        fault: Exception | None = None
        try:
            witness.armed()
            self._control()
        except Exception as error:
            fault = error
        finally:
            summary = self._halt(fault)
        return summary

    def take_over(self, witness: Witness, row: np.void | None, ticks: int, fault: Fault) -> Summary:
        """Stop a robot that another process's loop left moving after sending `row`."""
        self._witness = witness
        if row is None:
            with suppress(Fault):
                self._adopt_held_goals()
        else:
            sent_at, slot = int(row["time_ns"]), int(row["slot"])
            self.state, self.episodes.goal, self.episodes.number = (
                state_of(row),
                row["goal"],
                int(row["episode"]),
            )
            self.guard.resume(row["command"], row["applied"], self.state)
            self._freshness.note_fresh(self.state.position, sent_at)
            self._schedule.resume(sent_at - slot * self._schedule.period, slot, ticks)
            self._sent_in_slot = slot
            # The motors' watchdogs may be about to run out.
            self._schedule.wait(rehearse=False)
            self._go_without_a_sample()
        return self._halt(fault)

    def _arm(self) -> None:
        if self._orders.shadow:
            return
        enabled = []
        try:
            for driver in self.drives.drivers:
                driver.enable(self._robot.watchdog_s)
                enabled.append(driver)
            self._adopt_held_goals()
        except (Refusal, Fault):
            for driver in enabled:
                with suppress(Fault):
                    driver.hold(driver.goals())
            raise

    def _adopt_held_goals(self) -> None:
        self.guard.resume(self.drives.goals(), self._at_rest, self.state)

    def _control(self) -> None:
        schedule, orders, episodes = self._schedule, self._orders, self.episodes
        last_slot = math.inf if orders.seconds is None else orders.seconds * self._robot.rate_hz - 1
        polled_at = self._clock.now()
        # Arming may take longer than a loop may be blind, and nothing moved meanwhile.
        self._freshness.note_fresh(self.state.position, polled_at)
        tracking, overruns = Tracking(self._robot, self.state, polled_at, self._units), Overruns(self._robot)
        approach: Approach | Excitation = Approach(self._robot, self.guard)
        if orders.excite:
            approach = Excitation(self.task, self.guard, lambda: self.state, orders.noise_seed)
        self._witness.beat()
        while schedule.slot < last_slot and episodes.finished != orders.episodes and not episodes.over:
            schedule.wait(rehearse=self._round_trip < REHEARSAL_NS // 2)
            self._witness.listen()
            if not self._stop_asked:
                self._follow_feeds()
            self._sense(self._rehearse_until_the_reply)
            if self._stop_asked:
                return
            if approach.ticks_left and (episodes.active or orders.excite) and not orders.shadow:
                self._act(approach.next())
                self._log(False, Ending.NONE)
                episodes.postpone(self.state)
            else:
                self._act(self._decide(self.state))
                self._decided += episodes.active
                self._clamped += episodes.active and bool((self._applied != self._requested).any())
                ending = episodes.ending(self.state)
                self._log(episodes.active, ending)
                episodes.advance(self.state, ending)
            schedule.if_time_allows(self.guard.prepare)
            if orders.shadow:
                continue
            # Health goes first: a motor that has restarted does not follow either, and that is the cause.
            if schedule.woke_at - polled_at >= HEALTH_EVERY_NS:
                polled_at = schedule.woke_at
                for driver in self.drives.drivers:
                    driver.check_health(schedule.next_deadline - max(schedule.period // 20, WIND_UP_NS))
            if not self._freshness.age(schedule.woke_at + schedule.period):
                tracking.check(self.state, self.guard.setpoint, schedule.woke_at)
            overruns.check(schedule)

    def _follow_feeds(self) -> None:
        try:
            self.episodes.move_goal(self._schedule.woke_at)
            if self.pose_feed:
                self.state = self.pose_feed.correct(self.state, self._schedule.woke_at)
                if self.task.fleet_size > 1:
                    goal, others = self.episodes.goal, self.pose_feed.others
                    self.episodes.goal = self.task.among(goal, self.state.pose, others)
        except Exception:
            self._go_without_a_sample()
            raise

    def _go_without_a_sample(self) -> None:
        """Braking does not wait for a round trip, so this tick's row repeats the last sample."""
        self._read_at, self.state = self._schedule.woke_at, self.state._replace(applied=self.guard.applied)
        self._freshness.note_miss(self._read_at)

    def _sense(self, meanwhile: Callable[[], object] = lambda: None) -> None:
        """Bring `state` up to date, or leave the last sample in it and note that it has aged."""
        drives, freshness, schedule = self.drives, self._freshness, self._schedule
        deadline = schedule.woke_at + self._reply_patience
        freshness.prepare(deadline)
        self._read_at, self._fresh_replies = schedule.woke_at, None
        replies = drives.exchange(deadline, meanwhile)
        self._read_at = drives.received_at if replies else self._clock.now()
        state = self._estimate(replies) if replies else None
        self._fresh_replies = replies if state else None
        self.state = state or self.state._replace(applied=self.guard.applied)
        if not state and freshness.note_miss(self._read_at):
            raise NoState("impossible sensor values" if replies else "no valid reply")

    def _estimate(self, replies: list[bytes]) -> State | None:
        sample = self.drives.decode(replies)
        if not self._freshness.believable(sample):
            return None
        return self.task.body.next_state(self.state, sample[0], sample[1], sample[2], self.guard.applied)

    def _decide(self, state: State) -> Array:
        if not self.episodes.active:
            return self.guard.braking()
        policy, now = self._policy, self._clock.now
        observation = policy.observation
        observation[:] = self.task.observe(state, self.episodes.goal)
        if not math.isfinite(observation.dot(observation)):
            raise Fault("the task's observation is not finite")
        started = now()
        policy.infer()
        self._inference_ns = now() - started
        self._requested = self.task.command(policy.action)
        return self.guard.limit(self._requested)

    def _rehearse_until_the_reply(self) -> None:
        self.guard.prepare()
        self._schedule.rehearse_before(self._schedule.woke_at + self._round_trip, passes=5)

    def _rehearse(self) -> None:
        """Go through the motions on the last reply, sending and keeping nothing, to warm the caches."""
        with suppress(Exception):  # The tick itself will meet, and report, whatever goes wrong here.
            state = self._estimate(self._replies) or self.state
            self.drives.encode(self.guard.command(self._decide(state)), self._orders.shadow)

    def _act(self, applied: Array) -> None:
        self._command = self.guard.command(applied)
        try:
            self.drives.send(self.drives.encode(self._command, self._orders.shadow))
        finally:
            self._sent_at, self._sent_in_slot, self._applied = self._clock.now(), self._schedule.slot, applied
            # The motors' watchdogs count from the command, so the guardian must too.
            self._witness.beat()
            if self._fresh_replies:
                self._replies = self._fresh_replies
                self._freshness.note_fresh(self.state.position, self._schedule.woke_at)
            # In shadow the robot does not move, so neither does the guard's idea of it.
            self.guard.commit(self._at_rest if self._orders.shadow else applied, self.state)

    def _log(self, acting: bool, ending: Ending) -> None:
        schedule, policy = self._schedule, self._policy
        waited = self.drives.send_waited
        timings = (
            self._inference_ns * acting,
            self._sent_at - self._read_at - waited,
            self._read_at - schedule.woke_at + waited,
            schedule.lateness,
            self._freshness.age(self._read_at),
        )
        self._row[0] = (
            *(schedule.woke_at, schedule.slot, *self.state, self.episodes.goal, self._applied, self._command),
            *(policy.observation, policy.action, *[nanoseconds / 1000 for nanoseconds in timings]),
            *(self.episodes.number, acting, ending),
        )
        self._witness.record(self._row.tobytes())

    def _halt(self, fault: Exception | None) -> Summary:
        complaints = []
        if not self._orders.shadow:
            stop = Stop(self._robot, self.guard, self.drives, fault, self.state.position)
            stop.brake(self._sense_in_a_free_slot, self._act, lambda ending: self._log(False, ending))
            self._witness.beat(slow_work=True)
            complaints = stop.hold()
        causes = [explain(fault, self._robot, self.drives), *complaints] if fault else complaints
        counts = self._schedule.ticks, self._schedule.missed, self._freshness.stale_ticks
        return Summary(*counts, self._clamped / max(self._decided, 1), "; ".join(causes) or None)

    def _sense_in_a_free_slot(self) -> bool:
        """Go on to the next slot if this one has had its command. Return whether the sample is fresh."""
        if self._sent_in_slot == self._schedule.slot:
            # The policy may be what crashed or hung.
            self._schedule.wait(rehearse=False)
            with suppress(Exception):
                self._sense()
        return bool(self._fresh_replies)
