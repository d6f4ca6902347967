"""Collectives."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, Self, TypeAlias

from . import _native
from ._native import Operation

if TYPE_CHECKING:
    from ._native import _Bytes

Op: TypeAlias = Literal["sum", "product", "min", "max", "and", "or", "xor"]


class Group:
    """Endpoints that call the same collectives in the same order; see `Endpoint.open_group`.

    A collective works in place on `array`. With a `source`, it reads that and only writes `array`.
    A *block* is one of as many equal parts of an array as the group has members.

    A collective that is cancelled, by a `timeout` or otherwise, fails the group on every member.
    """

    def __init__(self, endpoint: object, native: _native.Group, size: int) -> None:
        # Holding it has it closed at exit.
        self._endpoint = endpoint
        self._native = native
        self.rank = native.rank
        self.size = size

    def close(self) -> None:
        """Frees the group, and cancels any collective that is under way."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def awaited(self) -> list[int]:
        """The ranks that this member waits for now. They may be waiting for others."""
        return self._native.awaited()

    def barrier(self, *, timeout: float | None = None) -> None:
        """Returns once every member has called it."""
        self._native.barrier()._finish(timeout)

    def barrier_async(self) -> Operation[None]:
        """Starts `barrier`."""
        return self._native.barrier()

    def broadcast(self, array: _Bytes, root: int, *, timeout: float | None = None) -> None:
        """Gives everybody the array of the member `root`."""
        self._native.broadcast(array, root)._finish(timeout)

    def broadcast_async(self, array: _Bytes, root: int) -> Operation[None]:
        """Starts `broadcast`."""
        return self._native.broadcast(array, root)

    def reduce(
        self,
        array: _Bytes,
        root: int,
        op: Op = "sum",
        *,
        source: _Bytes | None = None,
        timeout: float | None = None,
    ) -> None:
        """Gives the member `root` the combination of everybody's arrays."""
        self._native.reduce(source, array, op, root)._finish(timeout)

    def reduce_async(
        self, array: _Bytes, root: int, op: Op = "sum", *, source: _Bytes | None = None
    ) -> Operation[None]:
        """Starts `reduce`."""
        return self._native.reduce(source, array, op, root)

    def allreduce(
        self,
        array: _Bytes,
        op: Op = "sum",
        *,
        source: _Bytes | None = None,
        timeout: float | None = None,
    ) -> None:
        """Gives everybody the combination of everybody's arrays, with the same bits."""
        self._native.allreduce(source, array, op)._finish(timeout)

    def allreduce_async(
        self, array: _Bytes, op: Op = "sum", *, source: _Bytes | None = None
    ) -> Operation[None]:
        """Starts `allreduce`."""
        return self._native.allreduce(source, array, op)

    def allgather(
        self, array: _Bytes, *, source: _Bytes | None = None, timeout: float | None = None
    ) -> None:
        """Fills block `i` from member `i`: with its `source`, or else with its own block `i`."""
        self._native.allgather(source, array)._finish(timeout)

    def allgather_async(self, array: _Bytes, *, source: _Bytes | None = None) -> Operation[None]:
        """Starts `allgather`."""
        return self._native.allgather(source, array)

    def reduce_scatter(
        self,
        array: _Bytes,
        op: Op = "sum",
        *,
        source: _Bytes | None = None,
        timeout: float | None = None,
    ) -> None:
        """Gives member `i` block `i` of the combination. With a `source`, `array` is one block."""
        self._native.reduce_scatter(source, array, op)._finish(timeout)

    def reduce_scatter_async(
        self, array: _Bytes, op: Op = "sum", *, source: _Bytes | None = None
    ) -> Operation[None]:
        """Starts `reduce_scatter`."""
        return self._native.reduce_scatter(source, array, op)

    def all_to_all(
        self, array: _Bytes, *, source: _Bytes | None = None, timeout: float | None = None
    ) -> None:
        """Makes block `j` of member `i` block `i` of member `j`."""
        self._native.all_to_all(source, array)._finish(timeout)

    def all_to_all_async(self, array: _Bytes, *, source: _Bytes | None = None) -> Operation[None]:
        """Starts `all_to_all`."""
        return self._native.all_to_all(source, array)
