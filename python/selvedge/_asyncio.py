"""Awaiting an operation. Each loop has one doorbell, which the library's threads ring."""

import asyncio
import itertools
import weakref
from typing import TypeVar

from ._native import Doorbell, Operation

T = TypeVar("T")


class _Porter:
    """Wakes one loop's coroutines. Its loop alone keeps it alive."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.doorbell = Doorbell()
        self.sleepers: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.doorbell.fileno(), self._answer)

    def _answer(self) -> None:
        for token in self.doorbell.take():
            sleeper = self.sleepers.get(token)
            if sleeper is not None and not sleeper.done():
                sleeper.set_result(None)


_porters: weakref.WeakValueDictionary[asyncio.AbstractEventLoop, _Porter]
_porters = weakref.WeakValueDictionary()
_tokens = itertools.count()
_awaits = itertools.count()


def _next_wake(operation: Operation[T]) -> asyncio.Future[None] | None:
    """A future that is set when the operation may have ended, or None if it has."""
    loop, token = asyncio.get_running_loop(), next(_tokens)
    porter = _porters.get(loop) or _porters.setdefault(loop, _Porter(loop))
    if operation._watch(porter.doorbell, token):
        return None
    sleeper = porter.sleepers[token] = loop.create_future()
    sleeper.add_done_callback(lambda _: porter.sleepers.pop(token))
    return sleeper


def step(operation: Operation[T]) -> object:
    """One step of a task that is the operation itself. It gives what the task waits for."""
    if (sleeper := _next_wake(operation)) is None:
        raise StopIteration(operation.wait())
    return next(sleeper.__await__())


async def wait(operation: Operation[T]) -> T:
    """The result is taken in the step that returns it, so cancelling loses no message."""
    try:
        if next(_awaits) % 64 == 0:
            # A task whose operations always end at once must not keep the loop for ever.
            await asyncio.sleep(0)
        while (sleeper := _next_wake(operation)) is not None:
            await sleeper
    except BaseException:
        operation.cancel()
        raise
    return operation.wait()
