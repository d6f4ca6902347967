"""Trains one small model on Selvedge and on Gloo. As a program, it runs under `torchrun`."""

import json
import statistics
import time

import selvedge.torch  # noqa: F401
import torch
import torch.distributed as dist
from torch import nn

STEPS = 30


def model():
    torch.manual_seed(dist.get_rank())
    layers = [nn.Linear(64, 512), nn.BatchNorm1d(512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(512, 1))


def train(group, **options):
    """This rank's losses, and the median time of a step in milliseconds."""
    trained = nn.parallel.DistributedDataParallel(
        model(), process_group=group, bucket_cap_mb=0.5, **options
    )
    optimizer = torch.optim.SGD(trained.parameters(), lr=0.01)
    inputs = torch.randn(32, 64)
    targets, losses, times = inputs[:, :4].sum(1, keepdim=True), [], []
    for _ in range(STEPS):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(trained(inputs), targets)
        loss.backward()
        optimizer.step()
        times.append(time.perf_counter() - start)
        losses.append(loss.item())
    return losses, round(statistics.median(times) * 1e3, 2)


def on_both(**options):
    """With two ranks, a sum has one order, so the losses are equal to the last bit."""
    (ours, our_ms), (theirs, their_ms) = (
        train(group, **options) for group in (None, dist.new_group(backend="gloo"))
    )
    assert ours == theirs and ours[-1] < ours[0] / 2, (ours, theirs)
    return {"loss": ours[-1], "step_ms": {"selvedge": our_ms, "gloo": their_ms}}


if __name__ == "__main__":
    dist.init_process_group("selvedge")
    report = on_both()
    endpoint, addresses = dist.group.WORLD.endpoint, [None, None]
    dist.all_gather_object(addresses, endpoint.address)
    route = endpoint.route(endpoint.add_peer(addresses[1 - dist.get_rank()]))
    dist.barrier()
    if dist.get_rank() == 0:
        print(json.dumps({**report, "route": route}))
    dist.destroy_process_group()
