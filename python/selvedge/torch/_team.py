"""One rank's side of a process group: its endpoint, and how it finds the others."""

import hashlib
import time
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
        self.endpoint._native.trust_tensors()
        try:
            self._meet(store)
        except BaseException:
            self.endpoint.close()
            raise

    def _meet(self, store: dist.Store) -> None:
        """An exact address holds a token that admits whoever has it, so no key is needed.

        The store may outlive this group and serve another of the same name, so no address stays.
        """
        keys = [f"selvedge/{rank}" for rank in range(self.size)]
        addresses = self._agree(store, keys)
        self.peers = [self.endpoint.add_peer(address) for address in addresses]
        self.group = self.endpoint.open_group(addresses)
        try:
            self.group.barrier(timeout=self.timeout)
            store.delete_key(keys[self.rank])
            self.group.barrier(timeout=self.timeout)
        except Error as error:
            raise self.explain("joining the group", error, None) from error

    def _agree(self, store: dist.Store, keys: list[str]) -> list[str]:
        """The ranks' addresses, once each has posted a digest of the same ones.

        A rank that was killed as it joined has left an entry, but its digest lacks this address.
        """
        own, address, told = keys[self.rank], self.endpoint.address, ""
        deadline, pause = time.monotonic() + self.timeout, 0.001
        store.set(own, address)
        try:
            store.wait(keys, timedelta(seconds=self.timeout))
        except RuntimeError:
            absent = [rank for rank, key in enumerate(keys) if not store.check([key])]
        else:
            while True:
                entries = [entry.decode().partition(" ") for entry in store.multi_get(keys)]
                addresses = [entry[0] for entry in entries]
                digest = hashlib.sha256(" ".join(addresses).encode()).hexdigest()[:32]
                if digest != told:
                    store.set(own, f"{address} {(told := digest)}")
                others = (rank for rank in range(self.size) if rank != self.rank)
                if not (absent := [rank for rank in others if entries[rank][2] != digest]):
                    return addresses
                if time.monotonic() >= deadline:
                    break
                time.sleep(pause := min(1.5 * pause, 0.25))
        # Not deleted, since another rank's read would then wait for it.
        store.set(own, "")
        raise dist.DistBackendError(
            f"selvedge: {self.name(*absent)} did not join within {self.timeout:g} s"
        )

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
