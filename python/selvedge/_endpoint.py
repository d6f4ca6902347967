"""An endpoint: messages, regions and accesses."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from operator import index
from typing import TYPE_CHECKING, NamedTuple, NoReturn, Self

from . import _native
from ._exit import close_at_exit
from ._group import Group
from ._native import Message, Operation, Peer, Region
from ._settings import Setting, spell

if TYPE_CHECKING:
    from ._native import _Bytes, _Numbers, _Pieces


class Route(NamedTuple):
    """How an endpoint reaches a peer."""

    transport: str
    protection: str


class Endpoint:
    """One end of any number of connections. Threads and coroutines may share it.

    With a `name`, which is `name:NAME` or `HOST:PORT`, it also answers to that. `settings` replace
    the `SELVEDGE_*` variables of the same names, as in `Endpoint(transports="shm")`.

    A buffer is anything with the buffer protocol, or a CPU tensor. It is used in place, so leave
    it alone until its operation has ended. A `timeout` is in seconds, and cancels the operation.
    """

    def __init__(self, name: str | None = None, **settings: Setting) -> None:
        self._native = _native.Endpoint(spell(settings), name)
        close_at_exit(self._native)

    @classmethod
    def _of(cls, native: _native.Endpoint) -> Self:
        this = cls.__new__(cls)
        this._native = native
        return this

    def close(self) -> None:
        """Waits a bounded time for sends, and ends all other work with `ClosedError`."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("an endpoint belongs to one process: pass its `address` instead")

    @property
    def address(self) -> str:
        """Its exact address, to pass to peers. Whoever has it can connect."""
        return self._native.address()

    def add_peer(self, address: str) -> Peer:
        """Adds a peer, at no cost: the connection is made on first use."""
        return self._native.add_peer(address)

    def remove_peer(self, peer: Peer) -> None:
        """Fails a peer's work, drops its unexpected messages, and frees its entry."""
        self._native.remove_peer(peer)

    def route(self, peer: Peer) -> Route | None:
        """The transport that a peer got, once there has been work for it."""
        route = self._native.route(peer)
        return None if route is None else Route(*route)

    def dump(self) -> str:
        """Why is this stuck? The pending work and what it waits for, for a person to read."""
        return self._native.dump()

    def send(
        self, peer: Peer, data: _Pieces, *, tag: int = 0, timeout: float | None = None
    ) -> None:
        """Sends a buffer, or a list of them end to end. A long message waits for its receive.

        Once this returns, the message would survive this process's exit.
        """
        self._native.send(peer, data, tag)._finish(timeout)

    def send_async(self, peer: Peer, data: _Pieces, *, tag: int = 0) -> Operation[None]:
        """Starts `send`."""
        return self._native.send(peer, data, tag)

    def receive(
        self,
        size: int,
        *,
        peer: Peer | None = None,
        tag: int = 0,
        ignore: int = 0,
        timeout: float | None = None,
    ) -> Message:
        """Receives a message of at most `size` bytes from `peer`, or else from anybody.

        Its tag must equal `tag` outside the bits of `ignore`.
        """
        return self._native.receive(peer, size, tag, ignore)._finish(timeout)

    def receive_async(
        self, size: int, *, peer: Peer | None = None, tag: int = 0, ignore: int = 0
    ) -> Operation[Message]:
        """Starts `receive`."""
        return self._native.receive(peer, size, tag, ignore)

    def receive_into(
        self,
        buffer: _Pieces,
        *,
        peer: Peer | None = None,
        tag: int = 0,
        ignore: int = 0,
        timeout: float | None = None,
    ) -> Message:
        """As `receive`, but into a buffer or a list of them."""
        return self._native.receive_into(peer, buffer, tag, ignore)._finish(timeout)

    def receive_into_async(
        self, buffer: _Pieces, *, peer: Peer | None = None, tag: int = 0, ignore: int = 0
    ) -> Operation[Message]:
        """Starts `receive_into`."""
        return self._native.receive_into(peer, buffer, tag, ignore)

    def register(self, buffer: _Bytes, *, writable: bool = False) -> Region:
        """Lets peers that know the region's key read `buffer`, and if `writable` write it."""
        return self._native.register(buffer, writable)

    def read(
        self, peer: Peer, key: int, offset: int, buffer: _Pieces, *, timeout: float | None = None
    ) -> None:
        """Fills a buffer, or a list of them, from the byte `offset` of a peer's region."""
        self.read_async(peer, key, offset, buffer)._finish(timeout)

    def read_async(self, peer: Peer, key: int, offset: int, buffer: _Pieces) -> Operation[None]:
        """Starts `read`."""
        return self._native.access(peer, key, offset, buffer, False)

    def write(
        self, peer: Peer, key: int, offset: int, data: _Pieces, *, timeout: float | None = None
    ) -> None:
        """Writes into a peer's region, and returns when the bytes are there."""
        self.write_async(peer, key, offset, data)._finish(timeout)

    def write_async(self, peer: Peer, key: int, offset: int, data: _Pieces) -> Operation[None]:
        """Starts `write`."""
        return self._native.access(peer, key, offset, data, True)

    def read_pages(
        self,
        peer: Peer,
        key: int,
        pages: _Numbers,
        buffer: _Bytes,
        *,
        page_size: int,
        local_pages: _Numbers | None = None,
        timeout: float | None = None,
    ) -> None:
        """Reads the numbered pages of a peer's region in one operation.

        They land on the buffer's `local_pages`, or else one after another from its start.
        """
        self.read_pages_async(
            peer, key, pages, buffer, page_size=page_size, local_pages=local_pages
        )._finish(timeout)

    def read_pages_async(
        self,
        peer: Peer,
        key: int,
        pages: _Numbers,
        buffer: _Bytes,
        *,
        page_size: int,
        local_pages: _Numbers | None = None,
    ) -> Operation[None]:
        """Starts `read_pages`."""
        return self._native.access_pages(peer, (key, page_size, pages, local_pages), buffer, False)

    def write_pages(
        self,
        peer: Peer,
        key: int,
        pages: _Numbers,
        data: _Bytes,
        *,
        page_size: int,
        local_pages: _Numbers | None = None,
        timeout: float | None = None,
    ) -> None:
        """As `read_pages`, the other way."""
        self.write_pages_async(
            peer, key, pages, data, page_size=page_size, local_pages=local_pages
        )._finish(timeout)

    def write_pages_async(
        self,
        peer: Peer,
        key: int,
        pages: _Numbers,
        data: _Bytes,
        *,
        page_size: int,
        local_pages: _Numbers | None = None,
    ) -> Operation[None]:
        """Starts `write_pages`."""
        return self._native.access_pages(peer, (key, page_size, pages, local_pages), data, True)

    def read_ranges(
        self,
        peer: Peer,
        ranges: Iterable[Sequence[int]],
        buffer: _Pieces,
        *,
        timeout: float | None = None,
    ) -> None:
        """Reads each `(key, offset, length)` of a peer's regions, end to end, in one operation."""
        self.read_ranges_async(peer, ranges, buffer)._finish(timeout)

    def read_ranges_async(
        self, peer: Peer, ranges: Iterable[Sequence[int]], buffer: _Pieces
    ) -> Operation[None]:
        """Starts `read_ranges`."""
        return self._native.access_ranges(peer, ranges, buffer, False)

    def write_ranges(
        self,
        peer: Peer,
        ranges: Iterable[Sequence[int]],
        data: _Pieces,
        *,
        timeout: float | None = None,
    ) -> None:
        """As `read_ranges`, the other way."""
        self.write_ranges_async(peer, ranges, data)._finish(timeout)

    def write_ranges_async(
        self, peer: Peer, ranges: Iterable[Sequence[int]], data: _Pieces
    ) -> Operation[None]:
        """Starts `write_ranges`."""
        return self._native.access_ranges(peer, ranges, data, True)

    def fetch_add(
        self, peer: Peer, key: int, offset: int, value: int, *, timeout: float | None = None
    ) -> int:
        """Adds to an unsigned 64-bit word of a peer's region, and returns what it was. It wraps."""
        return self.fetch_add_async(peer, key, offset, value)._finish(timeout)

    def fetch_add_async(self, peer: Peer, key: int, offset: int, value: int) -> Operation[int]:
        """Starts `fetch_add`."""
        return self._native.atomic(peer, key, offset, index(value) % 2**64, None)

    def compare_swap(
        self,
        peer: Peer,
        key: int,
        offset: int,
        expected: int,
        new: int,
        *,
        timeout: float | None = None,
    ) -> int:
        """Stores `new` in such a word if it is `expected`, and returns what it was."""
        return self.compare_swap_async(peer, key, offset, expected, new)._finish(timeout)

    def compare_swap_async(
        self, peer: Peer, key: int, offset: int, expected: int, new: int
    ) -> Operation[int]:
        """Starts `compare_swap`."""
        return self._native.atomic(peer, key, offset, new, index(expected))

    def open_group(self, members: Iterable[str], *, id: int = 0) -> Group:
        """Joins the endpoints at these addresses, its own among them. It waits for nobody.

        Every member gives the same list and `id`. Each group of an endpoint needs its own id.
        """
        members = list(members)
        return Group(self, self._native.open_group(id, members), len(members))
