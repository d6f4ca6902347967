"""One rank's side of a process group: its endpoint, and how it finds the others."""

import os
from datetime import timedelta

import torch.distributed as dist

from .. import CancelledError, Endpoint, Error, MismatchError


class Team:
    """Each process group has an endpoint of its own, so groups share no tags and no failures."""

    def __init__(self, store: dist.Store, rank: int, ranks: list[int], timeout: timedelta) -> None:
        self.rank = rank
        self.size = len(ranks)
        self.global_ranks = ranks
        self.timeout = timeout.total_seconds()
        self.endpoint = Endpoint()
        try:
            self._meet(store)
        except BaseException:
            self.endpoint.close()
            raise

    def _meet(self, store: dist.Store) -> None:
        """An exact address holds a token that admits whoever has it, so no key is needed.

        The store may outlive this group and serve another of the same name, so no address stays.
        """
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        keys = [f"selvedge/{attempt}/{rank}" for rank in range(self.size)]
        store.set(keys[self.rank], self.endpoint.address)
        try:
            store.wait(keys, timedelta(seconds=self.timeout))
        except RuntimeError as error:
            absent = [rank for rank, key in enumerate(keys) if not store.check([key])]
            store.delete_key(keys[self.rank])
            raise dist.DistBackendError(
                f"selvedge: {self.name(*absent)} did not join within {self.timeout:g} s"
            ) from error
        addresses = [address.decode() for address in store.multi_get(keys)]
        self.peers = [self.endpoint.add_peer(address) for address in addresses]
        self.group = self.endpoint.open_group(addresses)
        try:
            self.group.barrier(timeout=self.timeout)
            store.delete_key(keys[self.rank])
            self.group.barrier(timeout=self.timeout)
        except Error as error:
            raise self.explain("joining the group", error, None) from error

    def name(self, *ranks: int) -> str:
        """Names members by their global ranks, as `torchrun` does."""
        numbers = ", ".join(str(self.global_ranks[rank]) for rank in ranks)
        return f"rank {numbers}" if len(ranks) == 1 else f"ranks {numbers}"

    def explain(self, what: str, error: Error, rank: int | None) -> Exception:
        """The exception for `error`, of work with `rank` unless the error names a member."""
        rank = rank if error.member is None else error.member
        if rank is None:
            cause = str(error)
        elif isinstance(error, CancelledError) and error.member is not None:
            cause = f"{self.name(rank)} gave the group up: it timed out, was interrupted or left"
        elif isinstance(error, ConnectionError):
            cause = f"{self.name(rank)} is lost: {error}"
        elif isinstance(error, MismatchError):
            cause = f"{self.name(rank)} disagrees with another rank: {error}"
        else:
            cause = f"with {self.name(rank)}: {error}"
        return self.failure(what, cause)

    def failure(self, what: str, cause: str) -> Exception:
        error: Exception = dist.DistBackendError(f"selvedge: {what} failed: {cause}")
        return error
