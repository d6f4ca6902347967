"""Calls of `torch.distributed` that must give the same results on any two backends."""

import itertools

import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

INTEGERS = [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
COMPLEX = [torch.complex32, torch.complex64, torch.complex128]
ORDINARY = [ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX]
# Every type that Gloo takes, with its reductions.
OPS = {
    **dict.fromkeys(INTEGERS, [*ORDINARY, ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR]),
    **dict.fromkeys(FLOATS, [*ORDINARY, ReduceOp.AVG]),
    **dict.fromkeys(COMPLEX, [ReduceOp.SUM, ReduceOp.AVG]),
}


class Case:
    """Each method makes one call, and returns the tensors that hold its result on this rank."""

    MOVES = (
        "broadcast all_gather all_gather_single all_gather_coalesced gather scatter "
        "all_to_all all_to_all_single all_to_all_uneven ring"
    ).split()
    REDUCTIONS = (
        "all_reduce reduce all_reduce_coalesced reduce_scatter reduce_scatter_single "
        "reduce_scatter_uneven"
    ).split()

    def __init__(self, group, dtype, count, seed):
        self.group, self.dtype, self.count = group, dtype, count
        self.rank, self.size = dist.get_rank(group), dist.get_world_size(group)
        self.root = seed % self.size
        self.dice = torch.Generator().manual_seed(10 * seed + self.rank)

    def new(self, count=None):
        """Small whole numbers, whose sums and products are exact in every type and order."""
        count = self.count if count is None else count
        values = torch.randint(-2, 4, (count, 2), generator=self.dice)
        if self.dtype.is_complex:
            return torch.view_as_complex(values.to(self.dtype.to_real()))
        return values[:, 0].contiguous().to(self.dtype)

    def each(self, count=None):
        return [self.new(count) for _ in range(self.size)]

    def broadcast(self):
        dist.broadcast(tensor := self.new(), group=self.group, group_src=self.root)
        return [tensor]

    def all_gather(self):
        dist.all_gather(outputs := self.each(), self.new(), self.group)
        return outputs

    def all_gather_single(self):
        dist.all_gather_single(output := self.new(self.size * self.count), self.new(), self.group)
        return [output]

    def all_gather_coalesced(self):
        outputs = [[self.new(), self.new(3)] for _ in range(self.size)]
        dist.all_gather_coalesced(outputs, [self.new(), self.new(3)], self.group)
        return sum(outputs, [])

    def gather(self):
        outputs = self.each() if self.rank == self.root else []
        dist.gather(self._real(self.new()), self._reals(outputs), **self._to_root())
        return outputs

    def scatter(self):
        inputs = self.each() if self.rank == self.root else None
        dist.scatter(output := self.new(), inputs, group=self.group, group_src=self.root)
        return [output]

    def all_to_all(self):
        dist.all_to_all(outputs := self.each(), self.each(), self.group)
        return outputs

    def all_to_all_single(self):
        output, input = (self.new(self.size * self.count) for _ in range(2))
        dist.all_to_all_single(output, input, group=self.group)
        return [output]

    def all_to_all_uneven(self):
        given = [(2 * self.rank + other) % 3 * self.count for other in range(self.size)]
        taken = [(2 * other + self.rank) % 3 * self.count for other in range(self.size)]
        output, input = self.new(sum(taken)), self.new(sum(given))
        dist.all_to_all_single(output, input, taken, given, self.group)
        return [output]

    def ring(self):
        output, input = self.new(), self.new()
        if self.size > 1:
            send = dist.isend(input, group=self.group, group_dst=(self.rank + 1) % self.size, tag=3)
            dist.recv(output, group=self.group, group_src=(self.rank - 1) % self.size, tag=3)
            send.wait()
        return [output]

    def all_reduce(self, op):
        dist.all_reduce(tensor := self.new(), op, self.group)
        return [tensor]

    def reduce(self, op):
        dist.reduce(self._real(tensor := self.new(), torch.complex32), op=op, **self._to_root())
        return [tensor] if self.rank == self.root else []

    def all_reduce_coalesced(self, op):
        dist.all_reduce_coalesced(tensors := [self.new(), self.new(3)], op, self.group)
        return tensors

    def reduce_scatter(self, op):
        output, inputs = self.new(), self.each()
        self._reduce_scatter(output, inputs, op)
        return [output]

    def reduce_scatter_uneven(self, op):
        inputs = [self.new(self.count + rank) for rank in range(self.size)]
        self._reduce_scatter(output := self.new(self.count + self.rank), inputs, op)
        return [output]

    def reduce_scatter_single(self, op):
        output, input = self.new(), self.new(self.size * self.count)
        dist.reduce_scatter_single(*self._reals([output, input], torch.complex32), op, self.group)
        return [output]

    def _reduce_scatter(self, output, inputs, op):
        output, *inputs = self._reals([output, *inputs], torch.complex32)
        dist.reduce_scatter(output, inputs, op, self.group)

    def _to_root(self):
        return dict(group=self.group, group_dst=self.root)

    def _real(self, tensor, *only):
        """For the calls in which Gloo takes no complex numbers, or none of some type."""
        return torch.view_as_real(tensor) if tensor.dtype in (only or COMPLEX) else tensor

    def _reals(self, tensors, *only):
        return [self._real(tensor, *only) for tensor in tensors]


def calls():
    """Each call on each type and size, and each reduction of each type. Then long tensors."""
    for dtype, ops in OPS.items():
        turns = itertools.cycle(ops)
        for count in [0, 1, 37]:
            yield from ((name, dtype, count, ()) for name in Case.MOVES)
            yield from ((name, dtype, count, (next(turns),)) for name in Case.REDUCTIONS)
        yield from (("all_reduce", dtype, 1001, (op,)) for op in ops)
    yield from ((name, torch.float32, 300_001, ()) for name in Case.MOVES)
    yield from ((name, torch.float32, 300_001, (ReduceOp.SUM,)) for name in Case.REDUCTIONS)


def comparable(tensor):
    # Gloo's sum of two truths is a byte of 2.
    if tensor.dtype is torch.bool:
        return tensor.view(torch.uint8) != 0
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def compare(ours, theirs, chosen):
    """Makes each call on both groups, and returns how many there were."""
    chosen = list(enumerate(chosen))
    results = [
        [getattr(Case(group, *form, seed), name)(*op) for seed, (name, *form, op) in chosen]
        for group in (ours, theirs)
    ]
    for (_, call), *both in zip(chosen, *results, strict=True):
        for got, expected in zip(*both, strict=True):
            assert torch.equal(comparable(got), comparable(expected)), (call, got, expected)
    return len(chosen)
