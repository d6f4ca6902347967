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


def _porter_of(loop: asyncio.AbstractEventLoop) -> _Porter:
    return _porters.get(loop) or _porters.setdefault(loop, _Porter(loop))


def step(operation: Operation[T]) -> object:
    """One step of a task that is the operation itself. It gives what the task waits for."""
    loop, token = asyncio.get_running_loop(), next(_tokens)
    porter = _porter_of(loop)
    if operation._watch(porter.doorbell, token):
        raise StopIteration(operation.wait())
    sleeper = porter.sleepers[token] = loop.create_future()
    sleeper.add_done_callback(lambda _: porter.sleepers.pop(token))
    return next(sleeper.__await__())


async def wait(operation: Operation[T]) -> T:
    """The result is taken in the step that returns it, so cancelling loses no message."""
    loop, token = asyncio.get_running_loop(), next(_tokens)
    porter = _porter_of(loop)
    try:
        if token % 64 == 0:
            # A task whose operations always end at once must not keep the loop for ever.
            await asyncio.sleep(0)
        while not operation._watch(porter.doorbell, token):
            sleeper = porter.sleepers[token] = loop.create_future()
            await sleeper
    except BaseException:
        operation.cancel()
        raise
    finally:
        porter.sleepers.pop(token, None)
    return operation.wait()
