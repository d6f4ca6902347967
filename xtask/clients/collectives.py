"""A collective of `torch.distributed` on two ranks, timed on Gloo or on Selvedge.

The size is that of each rank's tensor. Both backends get the same calls, with default settings.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from datetime import timedelta

import torch
import torch.distributed as dist

BATCHES = 5


def prepare(test: str, count: int, rank: int) -> tuple[Callable[[], object], Callable[[], bool]]:
    """The call to time, and one that checks its result."""
    own, whole = torch.zeros(count), torch.zeros(2 * count if test == "allgather" else 0)

    def call() -> object:
        return dist.all_reduce(own) if test == "allreduce" else dist.all_gather_single(whole, own)

    def is_right() -> bool:
        own.fill_(rank + 1)
        call()
        if test == "allreduce":
            return bool((own == 3).all())
        return bool((whole.view(2, count) == torch.tensor([[1], [2]])).all())

    return call, is_right


def seconds_each(call: Callable[[], object], count: int) -> float:
    """The time of the slower rank, which both then know."""
    dist.barrier()
    start = time.perf_counter()
    for _ in range(count):
        call()
    seconds = torch.tensor((time.perf_counter() - start) / count)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return float(seconds)


def run(options: argparse.Namespace, rank: int, store: str) -> float:
    if options.bind:
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[-rank]])
    limit = timedelta(seconds=10)
    dist.init_process_group(options.backend, store, timeout=limit, world_size=2, rank=rank)
    call, is_right = prepare(options.test, options.size // 4, rank)
    seconds_each(call, 2)
    count = max(round(options.seconds / BATCHES / seconds_each(call, 4)), 1)
    seconds = statistics.median(seconds_each(call, count) for _ in range(BATCHES))
    if not is_right():
        raise SystemExit("a result is wrong")
    dist.destroy_process_group()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test", choices=["allreduce", "allgather"])
    parser.add_argument("--backend", choices=["gloo", "selvedge"], required=True)
    parser.add_argument("--bind", action="store_true", help="give each rank one core")
    parser.add_argument("--size", type=int, default=64 << 10)
    parser.add_argument("--seconds", type=float, default=1.0)
    options = parser.parse_args()
    if options.backend == "selvedge":
        import selvedge.torch  # noqa: F401

    with tempfile.TemporaryDirectory() as folder:
        # Importing PyTorch takes far longer than a sample, so the ranks share one import.
        child = os.fork()
        try:
            seconds = run(options, int(child == 0), f"file://{folder}/store")
        finally:
            if child == 0:
                os._exit(0)
        os.waitpid(child, 0)
    result = {"version": f"PyTorch {torch.__version__}", "latency_us": seconds * 1e6}
    print(json.dumps(result), flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
