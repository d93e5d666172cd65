"""Batches that restart their own episodes, in this process or beside it on other cores."""

from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any, Self

import numpy as np

from controller.process import Child
from controller.spaces import Spaces
from firmware_bridge.motors import Array
from sim.batch import Batch, Outcome


class Episodes:
    def __init__(self, batch: Batch) -> None:
        self._batch = batch

    def spaces(self) -> Spaces:
        return self._batch.spaces

    def begin(self, seeds: Sequence[int], histories: Sequence[Array]) -> Array:
        """Bring each slot to where its seed and its actions so far lead. This is how a run resumes."""
        observation = np.array([self._batch.reset(slot, seed) for slot, seed in enumerate(seeds)])
        idle = (self._batch.spaces.low + self._batch.spaces.high) / 2
        for left in range(max(map(len, histories)), 0, -1):
            actions = np.array([history[-left] if left <= len(history) else idle for history in histories])
            observation = self.step(actions, seeds)[1]
            for slot, history in enumerate(histories):
                if len(history) == left - 1:
                    observation[slot] = self._batch.reset(slot, seeds[slot])
        return observation

    def step(self, actions: Array, next_seeds: Sequence[int]) -> tuple[Outcome, Array]:
        """Return the outcome, and what each slot sees next: a new episode where the old one ended."""
        outcome = self._batch.step(actions)
        observation = outcome.observation.copy()
        for slot in np.flatnonzero(outcome.terminated | outcome.truncated).tolist():
            observation[slot] = self._batch.reset(slot, next_seeds[slot])
        return outcome, observation

    def close(self) -> None:
        self._batch.close()


class _Local:
    """Answers like a worker process, but does the work when the answer is asked for."""

    def __init__(self, episodes: Episodes) -> None:
        self._episodes = episodes

    def send(self, message: tuple[Any, ...]) -> None:
        self._message = message

    def receive(self) -> Any:
        return getattr(self._episodes, self._message[0])(*self._message[1:])

    def close(self) -> None:
        self._episodes.close()


class Pool:
    """`count` environments, shared among `workers` processes, or in this one if that is 0.

    Between `send` and `receive` the workers simulate while the caller learns.
    """

    def __init__(
        self, make_batch: Callable[[int], Batch], count: int, workers: int, together: int = 1, own: float = 0
    ) -> None:
        """Each `together` slots share a world, and so a process. This one keeps the share `own` of them."""
        self.count, worlds = count, np.arange(count).reshape(-1, together)
        kept = int(own * len(worlds)) if workers else len(worlds)
        # NumPy rounds the products of a lone row differently, and the sharing must not change a result.
        kept *= not workers or kept * together > 1
        handed_out = np.array_split(worlds[kept:], max(min(workers, worlds[kept:].size // 2), 1))
        shares = [share.ravel() for share in (worlds[:kept], *handed_out) if share.size]
        self._shares = [slice(int(share[0]), int(share[-1]) + 1) for share in shares]
        self._parts: list[Child | _Local] = []
        for share in shares[bool(kept) :]:
            self._parts.append(Child(f"{__name__}:_work", "simulator"))
            self._parts[-1].send((make_batch, len(share)))
        self.workers = len(self._parts)
        if kept:
            # It comes first, so that its work is done while the workers do theirs.
            self._parts.insert(0, _Local(Episodes(make_batch(kept * together))))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for part in self._parts:
            part.close()

    def spaces(self) -> Spaces:
        self._parts[0].send(("spaces",))
        spaces: Spaces = self._parts[0].receive()
        return spaces

    def begin(self, seeds: Sequence[int], histories: Sequence[Array] | None = None) -> Array:
        self._ask("begin", seeds, histories or [()] * self.count)
        return np.concatenate([part.receive() for part in self._parts])

    def send(self, actions: Array, next_seeds: Sequence[int]) -> None:
        self._ask("step", actions, next_seeds)

    def receive(self) -> tuple[Outcome, Array]:
        answers: list[tuple[Outcome, Array]] = [part.receive() for part in self._parts]
        if len(answers) == 1:
            return answers[0]
        outcomes, observations = zip(*answers, strict=True)
        fields = (np.concatenate(parts) for parts in zip(*outcomes, strict=True) if parts[0] is not None)
        return Outcome(*fields), np.concatenate(observations)

    def _ask(self, method: str, *arguments: Any) -> None:
        for part, share in zip(self._parts, self._shares, strict=True):
            part.send((method, *(argument[share] for argument in arguments)))


def _work(connection: "Connection[Any, Any]") -> None:
    make_batch, count = connection.recv()
    local = _Local(Episodes(make_batch(count)))
    while True:
        local.send(connection.recv())
        connection.send(local.receive())
