"""Questions and replies."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Self

from . import _native
from ._endpoint import Endpoint
from ._errors import ClosedError
from ._exit import close_at_exit
from ._native import Operation, Question
from ._settings import Setting, spell

if TYPE_CHECKING:
    from ._native import _Bytes


class Server:
    """Takes the questions of any number of clients, in turn. The arguments are an `Endpoint`'s.

    `for` and `async for` give its questions until it is closed.
    """

    endpoint: Endpoint
    """For regions and accesses. The server takes every message."""

    def __init__(self, name: str | None = None, **settings: Setting) -> None:
        self._native = _native.Server(spell(settings), name)
        self.endpoint = Endpoint._of(self._native.endpoint())
        close_at_exit(self._native)

    @property
    def address(self) -> str:
        """Its exact address, which clients can use as well as its name."""
        return self.endpoint.address

    def close(self) -> None:
        """Fails the calls that have no reply yet, and waits a bounded time for replies to leave."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def next(self, *, timeout: float | None = None) -> Question:
        """The next question whose client still waits."""
        return self._native.next()._finish(timeout)

    def next_async(self) -> Operation[Question]:
        """Starts `next`."""
        return self._native.next()

    def __iter__(self) -> Iterator[Question]:
        return self

    def __next__(self) -> Question:
        try:
            return self.next()
        except ClosedError:
            raise StopIteration from None

    def __aiter__(self) -> AsyncIterator[Question]:
        return self

    async def __anext__(self) -> Question:
        try:
            return await self.next_async()
        except ClosedError:
            raise StopAsyncIteration from None


class Client:
    """Calls the server at an address. With a well-known one, it may start before its server."""

    endpoint: Endpoint
    """For regions and accesses. The client takes every message."""

    def __init__(self, server: str, **settings: Setting) -> None:
        self._native = _native.Client(spell(settings), server)
        self.endpoint = Endpoint._of(self._native.endpoint())
        close_at_exit(self._native)

    def close(self) -> None:
        """Ends its calls with `ClosedError`."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def call(self, question: _Bytes, *, timeout: float | None = None) -> bytes:
        """Asks with a copy of `question`, and returns the reply. Each has at most 16 MiB.

        The server sees a question at most once, and may have acted on it although the call fails.
        """
        return self._native.call(question, timeout)._finish(None)

    def call_async(self, question: _Bytes, *, timeout: float | None = None) -> Operation[bytes]:
        """Starts `call`. Calls may overlap, and keep no order."""
        return self._native.call(question, timeout)
