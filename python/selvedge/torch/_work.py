"""Work that has started, as PyTorch waits for it."""

import threading
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from .. import Error, Operation
from ._team import Team


class Step(NamedTuple):
    """One operation of a work."""

    operation: Operation[Any]
    rank: int | None = None
    """The other side of a message. A collective has none."""
    size: int | None = None
    """The bytes that a receive must get."""


class Work(dist.Work):
    """Ends when its steps have, in order, and `finish` has then run once.

    Any number of threads may wait for it. A wait that reaches the group's timeout, or that a signal
    interrupts, gives the work up. One that reaches a timeout of its own leaves the work running.
    """

    def __init__(
        self,
        team: Team,
        what: str,
        steps: list[Step],
        outputs: list[torch.Tensor],
        finish: Sequence[Callable[[], object]],
        background: Callable[["Work"], None],
    ) -> None:
        super().__init__()
        self._team = team
        self._timeout = team.timeout
        self._what = what
        self.steps = steps
        self._outputs = outputs
        self._finish = finish
        self._background = background
        self._lock = threading.Lock()
        self.has_ended = False
        self._error: Exception | None = None
        # The caller's future follows from another, which is here until it is completed.
        self._future: Any = None
        self._ended: Any = None
        self._polled_since: float | None = None

    def limit(self, timeout: timedelta | None) -> None:
        """Replaces the group's timeout. PyTorch's options have a negative one for none."""
        if timeout is not None and timeout > timedelta(0):
            self._timeout = timeout.total_seconds()

    def wait(self, timeout: timedelta | None = None) -> bool:
        # PyTorch passes zero for no timeout.
        if not timeout:
            self.settle()
        elif not self._run(timeout.total_seconds()):
            raise self._lateness(timeout.total_seconds())
        if self._error is not None:
            raise self._error
        return True

    def settle(self) -> None:
        """Waits for its end, whatever that is."""
        if not self._run(self._timeout):
            self._end(self._lateness(self._timeout))

    def is_completed(self) -> bool:
        if not self._run(0):
            now = time.monotonic()
            self._polled_since = self._polled_since or now
            if self._is_collective() and now - self._polled_since > self._timeout:
                self._end(self._lateness(self._timeout))
        return self.has_ended

    def is_success(self) -> bool:
        return self.is_completed() and self._error is None

    def exception(self) -> Exception | None:
        return self._error if self.is_completed() else None

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._outputs

    def get_future(self) -> Any:
        """An error must come from a callback: C++ takes one that Python sets for a value."""
        with self._lock:
            if self._future is not None:
                return self._future
            self._ended = torch.futures.Future()
            self._future = self._ended.then(_outputs_or_raise)
        self._background(self)
        return self._future

    def fulfil(self) -> None:
        """Settles it, and completes its future if it has one, which runs its callbacks."""
        self.settle()
        with self._lock:
            ended, self._ended = self._ended, None
        if ended is not None:
            ended.set_result(self._error or self._outputs)

    def _is_collective(self) -> bool:
        return True

    def _run(self, seconds: float) -> bool:
        """Waits up to that long for its end, and says whether it has come."""
        if self.has_ended:
            return True
        deadline, error = time.monotonic() + seconds, None
        try:
            for step in self.steps:
                if not self._ends(step, seconds):
                    return False
                if (error := self._fault(step)) is not None:
                    break
                seconds = max(deadline - time.monotonic(), 0)
        except BaseException:
            self._end(self._team.failure(self._what, "a wait for it was interrupted"))
            raise
        self._end(error)
        return True

    def _ends(self, step: Step, seconds: float) -> bool:
        return step.operation.done(seconds)

    def _fault(self, step: Step) -> Exception | None:
        try:
            message = step.operation.wait()
        except Error as error:
            return self._team.explain(self._what, error, step.rank)
        if step.size is None or step.rank is None or message.size == step.size:
            return None
        cause = f"{self._team.name(step.rank)} sent {message.size} bytes, not {step.size}"
        return self._team.failure(self._what, cause)

    def _end(self, error: Exception | None) -> None:
        with self._lock:
            if self.has_ended:
                return
            try:
                if error is not None:
                    for step in self.steps:
                        step.operation.cancel()
                elif self._finish:
                    # The tensors may need gradients, or have been made in inference mode.
                    with torch.inference_mode():
                        for action in self._finish:
                            action()
            except BaseException as cause:
                error = error or self._team.failure(self._what, f"storing its result: {cause!r}")
                if not isinstance(cause, Exception):
                    raise
            finally:
                self._error, self._finish, self.has_ended = error, (), True

    def _lateness(self, seconds: float) -> Exception:
        late = [step.rank for step in self.steps if not step.operation.done()]
        ranks = {rank for rank in late if rank is not None}
        if None in late and self._is_collective():
            ranks = set(self._team.group.awaited())
        whom = f", waiting for {self._team.name(*sorted(ranks))}" if ranks else ""
        return self._team.failure(self._what, f"it timed out after {seconds:g} s{whom}")


def _outputs_or_raise(ended: Any) -> Any:
    outcome = ended.value()
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


class MessageWork(Work):
    """One send or receive."""

    def source_rank(self) -> int:
        self.wait()
        step = self.steps[0]
        return (
            self._team.peers.index(step.operation.wait().peer) if step.rank is None else step.rank
        )

    _source_rank = source_rank

    def _is_collective(self) -> bool:
        return False


class AnySourceWork(MessageWork):
    """A receive from anybody. It fails once every other rank is gone.

    Until then a rank that is gone may just have finished, and another may still send.
    """

    NEVER_SENT = 1 << 63
    LOOK_EVERY = 0.2

    def _ends(self, step: Step, seconds: float) -> bool:
        team, deadline = self._team, time.monotonic() + seconds
        others = [rank for rank in range(team.size) if rank != team.rank]
        watches: list[Operation[Any]] = []
        while not step.operation.done(min(seconds, self.LOOK_EVERY)):
            if (seconds := deadline - time.monotonic()) <= 0:
                return False
            # A receive that names a peer ends when that peer is lost.
            watches = watches or [
                team.endpoint.receive_async(0, peer=team.peers[rank], tag=self.NEVER_SENT)
                for rank in others
            ]
            if others and all(watch.done() for watch in watches) and not step.operation.done():
                self._end(team.failure(self._what, f"nobody can send: {team.name(*others)} lost"))
        return True
