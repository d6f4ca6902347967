from collections.abc import Generator, Iterable, Sequence
from types import GenericAlias
from typing import Any, Generic, Protocol, Self, SupportsIndex, TypeAlias, TypeVar, final

from typing_extensions import Buffer

__all__ = [
    "VERSION",
    "Client",
    "Doorbell",
    "Endpoint",
    "Group",
    "Memory",
    "Message",
    "Operation",
    "Peer",
    "Question",
    "Region",
    "Server",
]

class _Array(Protocol):
    """A NumPy array or a tensor, whose own stubs may not call it a buffer."""

    @property
    def nbytes(self) -> int: ...

_T_co = TypeVar("_T_co", covariant=True)
_Bytes: TypeAlias = Buffer | _Array
_Pieces: TypeAlias = _Bytes | Sequence[_Bytes]
_Numbers: TypeAlias = Iterable[SupportsIndex]
_Settings: TypeAlias = list[tuple[str, str]]

VERSION: str

@final
class Peer:
    """Another endpoint, as one endpoint knows it."""

    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@final
class Message:
    """A message that has been received."""

    @property
    def peer(self) -> Peer:
        """Its sender, which can be replied to."""
    @property
    def tag(self) -> int: ...
    @property
    def size(self) -> int:
        """Its length in bytes."""
    @property
    def data(self) -> bytes:
        """Its bytes. They are empty after `receive_into`, whose buffer has them."""

@final
class Memory:
    """Zeroed bytes that peers on this host map. It is a writable buffer."""

    def __new__(cls, size: int) -> Self: ...
    def __len__(self) -> int: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

@final
class Region:
    """A buffer that peers can reach. It stays open until `close`, or until its endpoint closes."""

    @property
    def key(self) -> int: ...
    @property
    def size(self) -> int: ...
    def close(self) -> None:
        """Once this returns, no peer touches the buffer again."""
    def __enter__(self) -> Self: ...
    def __exit__(self, *_details: object) -> None: ...

@final
class Question:
    """One client's question. Dropping it without a reply fails the call."""

    @property
    def data(self) -> bytes: ...
    @property
    def peer(self) -> Peer:
        """The client, as a peer of the server's endpoint."""
    @property
    def time_left(self) -> float:
        """The seconds for which a reply is still of use."""
    def reply(self, data: _Bytes) -> None:
        """Answers with a copy of `data`. It never waits for the client."""
    def refuse(self) -> None:
        """Fails the call now, with `UnansweredError`."""

@final
class Operation(Generic[_T_co]):
    """Work that has started. Wait for it, or await it."""

    def wait(self, timeout: float | None = None) -> _T_co:
        """Returns its result, or raises its error. After a timeout, the operation goes on."""
    def done(self, timeout: float | None = 0.0) -> bool:
        """Whether it has ended, after waiting up to `timeout` seconds."""
    def cancel(self) -> bool:
        """Gives it up, and returns when its buffers are free. False if its end was known."""
    def __await__(self) -> Generator[Any, None, _T_co]: ...
    def __class_getitem__(cls, key: Any) -> GenericAlias: ...
    def _finish(self, timeout: float | None) -> _T_co: ...
    def _watch(self, doorbell: Doorbell, token: int) -> bool: ...

@final
class Doorbell:
    def __new__(cls) -> Self: ...
    def fileno(self) -> int: ...
    def take(self) -> list[int]: ...

@final
class Endpoint:
    def __new__(cls, settings: _Settings, name: str | None) -> Self: ...
    def close(self) -> None: ...
    def address(self) -> str: ...
    def add_peer(self, address: str) -> Peer: ...
    def remove_peer(self, peer: Peer) -> None: ...
    def route(self, peer: Peer) -> tuple[str, str] | None: ...
    def dump(self) -> str: ...
    def send(self, peer: Peer, data: _Pieces, tag: int) -> Operation[None]: ...
    def receive(
        self, peer: Peer | None, size: int, tag: int, ignore: int
    ) -> Operation[Message]: ...
    def receive_into(
        self, peer: Peer | None, buffer: _Pieces, tag: int, ignore: int
    ) -> Operation[Message]: ...
    def register(self, buffer: _Bytes, writable: bool) -> Region: ...
    def access(
        self, peer: Peer, key: int, offset: int, buffer: _Pieces, writes: bool
    ) -> Operation[None]: ...
    def access_ranges(
        self, peer: Peer, ranges: Iterable[Sequence[int]], buffer: _Pieces, writes: bool
    ) -> Operation[None]: ...
    def access_pages(
        self,
        peer: Peer,
        pages: tuple[int, int, _Numbers, _Numbers | None],
        buffer: _Bytes,
        writes: bool,
    ) -> Operation[None]: ...
    def atomic(
        self, peer: Peer, key: int, offset: int, value: int, expected: int | None
    ) -> Operation[int]: ...
    def open_group(self, id: int, members: Sequence[str]) -> Group: ...

@final
class Group:
    @property
    def rank(self) -> int: ...
    def barrier(self) -> Operation[None]: ...
    def broadcast(self, array: _Bytes, root: int) -> Operation[None]: ...
    def allgather(self, input: _Bytes | None, output: _Bytes) -> Operation[None]: ...
    def all_to_all(self, input: _Bytes | None, output: _Bytes) -> Operation[None]: ...
    def reduce(
        self, input: _Bytes | None, output: _Bytes, op: str, root: int
    ) -> Operation[None]: ...
    def allreduce(self, input: _Bytes | None, output: _Bytes, op: str) -> Operation[None]: ...
    def reduce_scatter(self, input: _Bytes | None, output: _Bytes, op: str) -> Operation[None]: ...
    def awaited(self) -> list[int]: ...
    def close(self) -> None: ...

@final
class Server:
    def __new__(cls, settings: _Settings, name: str | None) -> Self: ...
    def endpoint(self) -> Endpoint: ...
    def next(self) -> Operation[Question]: ...
    def close(self) -> None: ...

@final
class Client:
    def __new__(cls, settings: _Settings, server: str) -> Self: ...
    def endpoint(self) -> Endpoint: ...
    def call(self, question: _Bytes, timeout: float | None) -> Operation[bytes]: ...
    def close(self) -> None: ...
