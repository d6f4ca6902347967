"""Turning one call on tensors into operations.

Selvedge uses a tensor in place if its memory is its values in order. Any other goes through a copy.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._group import Op
from ._team import Team
from ._work import Step

_NAMES: dict[Any, Op] = {
    dist.ReduceOp.SUM: "sum",
    dist.ReduceOp.AVG: "sum",
    dist.ReduceOp.PRODUCT: "product",
    dist.ReduceOp.MIN: "min",
    dist.ReduceOp.MAX: "max",
    dist.ReduceOp.BAND: "and",
    dist.ReduceOp.BOR: "or",
    dist.ReduceOp.BXOR: "xor",
}
# PyTorch's own objects are slow to hash and to compare.
_OPS = {kind.value: (name, kind == dist.ReduceOp.AVG) for kind, name in _NAMES.items()}


def readable(tensor: Tensor) -> Tensor:
    """The tensor, or else a copy that can be used in place."""
    if type(tensor) is not Tensor and hasattr(tensor, "trigger_wait"):
        # The result of a functional collective wraps its tensor.
        tensor = tensor.trigger_wait()
    if not tensor.is_cpu or tensor.layout is not torch.strided:
        raise ValueError(
            f"selvedge takes dense CPU tensors, and this one is {tensor.layout} on "
            f"`{tensor.device}`: convert it, or use another backend for it"
        )
    if tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg():
        return tensor
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


def apart(source: Tensor, output: Tensor) -> Tensor:
    """As `readable`, and a copy too if it shares memory with a plain `output`."""
    source = readable(source)
    overlaps = -source.nbytes < source.data_ptr() - output.data_ptr() < output.nbytes
    return source.detach().clone() if overlaps else source


def _all_apart(sources: dict[int, Tensor], outputs: Iterable[Tensor]) -> dict[int, Tensor]:
    """As `apart`, for many, with outputs that do not overlap each other."""
    written = sorted(((it.data_ptr(), it) for it in outputs if it.nbytes), key=itemgetter(0))

    def one(source: Tensor) -> Tensor:
        source = readable(source)
        # Only the last output that starts before the source's end can reach into it.
        count = bisect_left(written, source.data_ptr() + source.nbytes, key=itemgetter(0))
        return apart(source, written[count - 1][1]) if count else source

    return {rank: one(source) for rank, source in sources.items()}


def require_alike(first: Tensor, others: Sequence[Tensor], count: int, what: str) -> None:
    """Requires `count` tensors of the type of `first`."""
    if len(others) != count:
        raise ValueError(f"{what} needs one tensor for each of {count} ranks, not {len(others)}")
    for other in others:
        if other.dtype is not first.dtype:
            raise ValueError(f"{what} needs one type, not {first.dtype} and {other.dtype}")


def require_blocks(block: Tensor, whole: Tensor, count: int, what: str) -> None:
    """Requires that `whole` is as `count` of `block`."""
    if whole.dtype is not block.dtype or whole.numel() != count * block.numel():
        raise ValueError(
            f"{what} needs {count} × {block.numel()} elements of {block.dtype}, "
            f"not {whole.numel()} of {whole.dtype}"
        )


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    """A new tensor with their values, end to end."""
    return torch.cat([readable(tensor).detach().view(-1) for tensor in tensors])


def _unflatten(flat: Tensor, outputs: Sequence[Tensor]) -> None:
    start = 0
    for output in outputs:
        count = output.numel()
        output.copy_(flat[start : start + count].view_as(output))
        start += count


class Plan:
    """The operations of one call, and what is left to do once they have ended."""

    __slots__ = ("finish", "steps", "team")

    def __init__(self, team: Team) -> None:
        self.team = team
        self.steps: list[Step] = []
        self.finish: list[Callable[[], object]] = []

    def writable(self, tensor: Tensor) -> Tensor:
        """As `readable`, and a copy goes back into the tensor at the end."""
        plain = readable(tensor)
        if plain is not tensor:
            self._require_distinct_elements(tensor)
            self.finish.append(partial(tensor.copy_, plain))
        return plain

    @staticmethod
    def _require_distinct_elements(tensor: Tensor) -> None:
        strides = zip(tensor.shape, tensor.stride(), strict=True)
        if any(size > 1 and stride == 0 for size, stride in strides):
            raise ValueError("an expanded tensor cannot take a result: pass `tensor.clone()`")

    def spread(self, flat: Tensor, outputs: Sequence[Tensor]) -> None:
        """Fills `outputs` from `flat` at the end."""
        for output in outputs:
            if readable(output) is not output:
                self._require_distinct_elements(output)
        self.finish.append(partial(_unflatten, flat, outputs))

    def reduction(self, op: dist.ReduceOp, result: Tensor, is_wanted: bool = True) -> Op:
        """The name of `op`. An average is a sum that is divided first of all at the end."""
        kind = getattr(op, "op", op)
        name, is_average = _OPS.get(kind.value, (None, False))
        if name is None:
            raise ValueError(f"selvedge has no reduction {kind.name}")
        if is_average:
            if not result.is_floating_point() and not result.is_complex():
                raise ValueError(f"an average needs floating point, not {result.dtype}")
            # PyTorch cannot divide the narrowest complex numbers.
            is_narrow = result.dtype is torch.complex32
            total = torch.view_as_real(result.detach()) if is_narrow else result
            if is_wanted:
                self.finish.insert(0, partial(total.div_, self.team.size))
        return name

    def exchange(self, given: dict[int, Tensor], taken: dict[int, Tensor], tag: int) -> None:
        """Sends to some ranks and receives from some, as one collective.

        A barrier goes with the messages, so that a rank that is lost fails it on all the others.
        """
        team = self.team
        taken = {rank: self.writable(tensor) for rank, tensor in taken.items()}
        given = _all_apart(given, taken.values())
        if team.rank in given:
            source, output = given.pop(team.rank), taken.pop(team.rank)
            require_blocks(source, output, 1, "a rank's own part")
            with torch.inference_mode():
                output.copy_(source.view_as(output))
        self.steps.append(Step(team.group.barrier_async()))
        for rank, tensor in taken.items():
            receive = team.endpoint.receive_into_async(tensor, peer=team.peers[rank], tag=tag)
            self.steps.append(Step(receive, rank, tensor.nbytes))
        for rank, tensor in given.items():
            self.steps.append(
                Step(team.endpoint.send_async(team.peers[rank], tensor, tag=tag), rank)
            )
