"""A backend of `torch.distributed` for CPU tensors. Importing this module registers it:

import selvedge.torch

torch.distributed.init_process_group("selvedge")
"""

from datetime import timedelta
from typing import Any

import torch.distributed as dist

from ._process_group import NAME, ProcessGroup

__all__ = ["ProcessGroup", "monitored_barrier"]


def monitored_barrier(
    group: Any = None, timeout: timedelta | None = None, wait_all_ranks: bool = False
) -> None:
    """`torch.distributed.monitored_barrier`, which up to PyTorch 2.13 takes only Gloo."""
    group = dist.group.WORLD if group is None else group
    if isinstance(group, ProcessGroup):
        group.monitored_barrier(timeout, wait_all_ranks)
    else:
        dist.monitored_barrier(group, timeout, wait_all_ranks)


def _create(options: Any, _backend_options: object) -> ProcessGroup:
    ranks = list(options.global_ranks_in_group or range(options.group_size))
    return ProcessGroup(options.store, options.group_rank, ranks, options.timeout)


dist.Backend.register_backend(NAME, _create, extended_api=True, devices=["cpu"])
