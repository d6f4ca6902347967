"""`selvedge bench pages`, from Python: on NIXL, Mooncake or Selvedge's own package.

Each is given its best: memory is registered, and lists are prepared as far as it allows, before the
clock starts.
"""

import argparse
import json
import multiprocessing
import os
import time
from collections.abc import Callable
from importlib.metadata import version
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

Pull = Callable[[], None]
PACKAGES = {
    "nixl": "nixl-cu12",
    "mooncake": "mooncake-transfer-engine-non-cuda",
    "selvedge": "selvedge",
}
# Its TCP transport fails on one batch of 20,000.
MOONCAKE_BATCH = 1000


class Nixl:
    def __init__(self, name: str, memory: Any, sleeps: bool) -> None:
        from nixl_cu12 import nixl_agent, nixl_agent_config

        self.agent = nixl_agent(name, nixl_agent_config(enable_prog_thread=sleeps))
        self.agent.register_memory([(memory.ctypes.data, memory.nbytes, 0, "")], "DRAM")

    def card(self) -> Any:
        return self.agent.get_agent_metadata()

    def prepare(self, card: Any, here: list[int], there: list[int], size: int) -> Pull:
        agent, peer = self.agent, self.agent.add_remote_agent(card)
        local, remote = (
            agent.get_xfer_descs([(address, size, 0) for address in side], "DRAM")
            for side in (here, there)
        )
        handle = agent.initialize_xfer("READ", local, remote, peer)

        def pull() -> None:
            state = agent.transfer(handle)
            while state == "PROC":
                state = agent.check_xfer_state(handle)
            if state != "DONE":
                raise SystemExit(f"a transfer ended as {state}")

        return pull


class Mooncake:
    def __init__(self, name: str, memory: Any, sleeps: bool) -> None:
        from mooncake.engine import TransferEngine

        self.engine = TransferEngine()
        if self.engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", "") != 0:
            raise SystemExit("Mooncake did not start")
        self.engine.register_memory(memory.ctypes.data, memory.nbytes)

    def card(self) -> Any:
        return f"127.0.0.1:{self.engine.get_rpc_port()}"

    def prepare(self, card: Any, here: list[int], there: list[int], size: int) -> Pull:
        cuts = [slice(at, at + MOONCAKE_BATCH) for at in range(0, len(here), MOONCAKE_BATCH)]
        batches = [(here[cut], there[cut], [size] * len(here[cut])) for cut in cuts]

        def pull() -> None:
            for batch in batches:
                if self.engine.batch_transfer_sync_read(card, *batch) != 0:
                    raise SystemExit("a transfer failed")

        return pull


class Selvedge:
    def __init__(self, name: str, memory: Any, sleeps: bool) -> None:
        import selvedge

        self.endpoint, self.memory = selvedge.Endpoint(), memory
        self.region = self.endpoint.register(memory) if sleeps else None

    def card(self) -> Any:
        return self.endpoint.address, self.region and self.region.key, self.memory.ctypes.data

    def prepare(self, card: Any, here: list[int], there: list[int], size: int) -> Pull:
        address, key, base = card
        peer, pages = self.endpoint.add_peer(address), (np.array(there) - base) // size
        return lambda: self.endpoint.read_pages(peer, key, pages, self.memory, page_size=size)


def open_side(options: argparse.Namespace, memory: Any, sleeps: bool) -> Nixl | Mooncake | Selvedge:
    sides: dict[str, type[Nixl | Mooncake | Selvedge]]
    sides = {"nixl": Nixl, "mooncake": Mooncake, "selvedge": Selvedge}
    kind = sides[options.provider]
    return kind("cache" if sleeps else "client", memory, sleeps)


def serve(options: argparse.Namespace, client: Connection) -> None:
    """Fills each page with its number, and sleeps until the client has gone."""
    cache = np.repeat(np.arange(1, 2 * options.pages + 1, dtype=np.uint64), options.size // 8)
    if options.provider == "selvedge":
        import selvedge

        values, cache = cache, np.frombuffer(selvedge.Memory(cache.nbytes), dtype=np.uint64)
        cache[:] = values
    side = open_side(options, cache, sleeps=True)
    client.send((side.card(), cache.ctypes.data))
    client.poll(60 + 10 * options.seconds)
    os._exit(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test", choices=["pages"])
    parser.add_argument("--provider", choices=PACKAGES, required=True)
    parser.add_argument("--size", type=int, default=64 << 10)
    parser.add_argument("--pages", type=int, default=500)
    parser.add_argument("--seconds", type=float, default=1.0)
    options = parser.parse_args()
    size, count = options.size, options.pages

    processes = multiprocessing.get_context("spawn")
    server, theirs = processes.Pipe()
    processes.Process(target=serve, args=(options, theirs), daemon=True).start()
    theirs.close()
    room = np.zeros((count, size // 8), dtype=np.uint64)
    side, (card, base) = open_side(options, room, sleeps=False), server.recv()
    pages = range(2 * count - 2, -1, -2)
    here = [room.ctypes.data + nth * size for nth in range(count)]
    pull = side.prepare(card, here, [base + page * size for page in pages], size)

    pull()
    room.fill(0)
    start, pulls, seconds = time.perf_counter(), 0, 0.0
    while seconds < options.seconds:
        pull()
        pulls, seconds = pulls + 1, time.perf_counter() - start
    if not (room == np.array(pages, dtype=np.uint64)[:, None] + 1).all():
        raise SystemExit("a page arrived wrong")
    package = PACKAGES[options.provider]
    result = {
        "version": f"{package} {version(package)}",
        "bytes_per_s": pulls * room.nbytes / seconds,
    }
    print(json.dumps(result), flush=True)
    # NIXL and Mooncake take seconds to shut down.
    os._exit(0)


if __name__ == "__main__":
    main()
