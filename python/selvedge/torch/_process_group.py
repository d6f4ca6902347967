"""The calls of `torch.distributed.ProcessGroup`. Their names and arguments are PyTorch's."""

import atexit
import itertools
import os
import time
import weakref
from collections import deque
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .. import Endpoint
from ._background import Background
from ._plan import Plan, apart, flatten, readable, require_alike, require_blocks
from ._team import Team
from ._work import AnySourceWork, MessageWork, Step, Work

NAME = "selvedge"
# A program's tags have 32 bits. The messages of collectives count up from here.
FIRST_OWN_TAG = 1 << 32
# How long the exit of a program waits for collectives that nobody has waited for.
LINGER_SECONDS = 5.0

_groups: "weakref.WeakSet[ProcessGroup]" = weakref.WeakSet()


@atexit.register
def _shut_all_down() -> None:
    for group in list(_groups):
        group.shut_down_within(LINGER_SECONDS)


def _only(tensors: Any) -> Any:
    """PyTorch wraps most arguments in a list of one."""
    if isinstance(tensors, Tensor):
        return tensors
    if len(tensors) != 1:
        raise ValueError(f"selvedge takes one tensor from each rank, not {len(tensors)}")
    return tensors[0]


def _list_for(one: Any, tensors: Any) -> Any:
    """The list that goes with one tensor. A direct call wraps neither."""
    return tensors if isinstance(one, Tensor) else _only(tensors)


def _op(opts: Any) -> Any:
    """A direct call may give a reduction, or nothing, in place of the options."""
    return dist.ReduceOp.SUM if opts is None else getattr(opts, "reduceOp", opts)


def _split(tensor: Tensor, sizes: Sequence[int], count: int) -> Sequence[Tensor]:
    rows = tensor.shape[0] if tensor.dim() else 0
    sizes = sizes or [rows // count] * count
    if not tensor.dim() or len(sizes) != count or sum(sizes) != rows or min(sizes) < 0:
        raise ValueError(f"all_to_all cannot split {rows} rows for {count} ranks as {list(sizes)}")
    parts: Sequence[Tensor] = tensor.detach().split(list(sizes))
    return parts


class ProcessGroup(dist.ProcessGroup):
    """What `init_process_group("selvedge")` and `new_group` make."""

    # PyTorch asks a group for its devices, and for what their backends can do. This is its own.
    _device_types = [torch.device("cpu")]
    supports_coalescing = supports_splitting = supports_shrinking = False
    supports_tensor_alloc = supports_time_estimate = False

    def __init__(self, store: dist.Store, rank: int, ranks: list[int], timeout: timedelta) -> None:
        super().__init__(rank, len(ranks))
        self._team = Team(store, rank, ranks, timeout)
        self._store = store
        self._background = Background()
        self._tags = itertools.count(FIRST_OWN_TAG)
        # The steps of the latest collective, and earlier ones that the background has yet to end.
        self._latest: list[Step] = []
        self._unfinished: deque[weakref.ref[Work]] = deque()
        self._name = self._description = ""
        self._process = os.getpid()
        _groups.add(self)

    @property
    def endpoint(self) -> Endpoint:
        """The group's endpoint, for its `dump`."""
        return self._team.endpoint

    def _get_backend(self, device: torch.device) -> "ProcessGroup":
        if torch.device(device).type != "cpu":
            raise RuntimeError(f"selvedge takes CPU tensors, and has no backend for `{device}`")
        return self

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def get_group_store(self) -> dist.Store:
        return self._store

    def set_timeout(self, timeout: timedelta) -> None:
        self._team.timeout = timeout.total_seconds()

    def shutdown(self) -> None:
        self.shut_down_within(self._team.timeout)

    def shut_down_within(self, seconds: float) -> None:
        """Lets the collectives that nobody has waited for end first."""
        if self._process == os.getpid():
            deadline = time.monotonic() + seconds
            earlier = [step for it in self._unfinished if (work := it()) for step in work.steps]
            try:
                for step in earlier + self._latest:
                    step.operation.done(max(deadline - time.monotonic(), 0))
            finally:
                self.abort()

    def abort(self) -> None:
        # A forked child has no part in the group.
        if self._process == os.getpid():
            self._latest = []
            self._team.endpoint.close()
            self._background.stop()

    def _start(self, what: str, plan: Plan, outputs: list[Tensor], opts: Any) -> Work:
        steps, self._latest = plan.steps, plan.steps
        work = Work(self._team, what, steps, outputs, plan.finish, self._background.in_order)
        work.limit(getattr(opts, "timeout", None))
        # The results must come even if the caller drops the work, and waits at a barrier.
        if (plan.finish or len(steps) > 1) and getattr(opts, "asyncOp", True):
            while self._unfinished and self._unfinished[0]() is None:
                self._unfinished.popleft()
            self._unfinished.append(weakref.ref(work))
            self._background.in_order(work)
        return work

    def _root(self, opts: Any) -> int:
        root: int = getattr(opts, "rootRank", opts or 0)
        if not 0 <= root < self._team.size:
            raise ValueError(f"a group of {self._team.size} has no rank {root}")
        return root

    def barrier(self, opts: Any = None, timeout: timedelta | None = None) -> Work:
        plan = Plan(self._team)
        plan.steps.append(Step(self._team.group.barrier_async()))
        plan.finish = [work.settle for it in self._unfinished if (work := it()) is not None]
        self._unfinished.clear()
        work = self._start("barrier", plan, [], opts)
        work.limit(timeout or (opts if isinstance(opts, timedelta) else None))
        return work

    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        """The first rank hears from every other, and names each that is late."""
        team, tag = self._team, next(self._tags)
        others = range(1, team.size) if team.rank == 0 else [0]

        def hear() -> list[Step]:
            receive = team.endpoint.receive_async
            return [Step(receive(0, peer=team.peers[rank], tag=tag), rank) for rank in others]

        def tell() -> list[Step]:
            send = team.endpoint.send_async
            return [Step(send(team.peers[rank], b"", tag=tag), rank) for rank in others]

        for phase in (hear, tell) if team.rank == 0 else (tell, hear):
            work = MessageWork(team, "monitored_barrier", phase(), [], (), self._background.apart)
            work.limit(timeout)
            work.wait()

    def broadcast(self, tensors: Any, opts: Any = None, root: int = 0) -> Work:
        tensor, plan, root = _only(tensors), Plan(self._team), self._root(opts or root)
        array = readable(tensor) if root == self._team.rank else plan.writable(tensor)
        plan.steps.append(Step(self._team.group.broadcast_async(array, root)))
        return self._start("broadcast", plan, [tensor], opts)

    def allreduce(self, tensors: Any, opts: Any = None, op: Any = None) -> Work:
        tensor, plan = _only(tensors), Plan(self._team)
        self._allreduce(plan, tensor, _op(op if opts is None else opts))
        return self._start("all_reduce", plan, [tensor], opts)

    def allreduce_coalesced(self, tensors: list[Tensor], opts: Any = None) -> Work:
        plan = Plan(self._team)
        if len({tensor.dtype for tensor in tensors}) == 1 and len(tensors) > 1:
            flat = flatten(tensors)
            plan.spread(flat, tensors)
            self._allreduce(plan, flat, _op(opts))
        else:
            for tensor in tensors:
                self._allreduce(plan, tensor, _op(opts))
        return self._start("all_reduce_coalesced", plan, list(tensors), opts)

    def _allreduce(self, plan: Plan, tensor: Tensor, op: Any) -> None:
        array = plan.writable(tensor)
        plan.steps.append(Step(self._team.group.allreduce_async(array, plan.reduction(op, array))))

    def reduce(self, tensors: Any, opts: Any = None, op: Any = None, root: int = 0) -> Work:
        tensor, plan, root = _only(tensors), Plan(self._team), self._root(opts or root)
        is_root = root == self._team.rank
        array = plan.writable(tensor) if is_root else readable(tensor)
        op = plan.reduction(getattr(opts, "reduceOp", _op(op)), array, is_root)
        plan.steps.append(Step(self._team.group.reduce_async(array, root, op)))
        return self._start("reduce", plan, [tensor], opts)

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        outputs = _list_for(inputs, outputs)
        source, plan, size = _only(inputs), Plan(self._team), self._team.size
        require_alike(source, outputs, size, "all_gather")
        if len({output.numel() for output in outputs}) == 1:
            require_blocks(source, outputs[0], 1, "all_gather")
            self._gather_flat(plan, readable(source), outputs)
        else:
            given = dict.fromkeys(range(size), readable(source))
            plan.exchange(given, dict(enumerate(outputs)), next(self._tags))
        return self._start("all_gather", plan, list(outputs), opts)

    def allgather_coalesced(
        self, output_lists: list[list[Tensor]], inputs: list[Tensor], opts: Any = None
    ) -> Work:
        """Each rank has one of the lists, which is as the inputs."""
        plan, forms = Plan(self._team), [(it.dtype, it.numel()) for it in inputs]
        require_alike(inputs[0], inputs, len(inputs), "all_gather_coalesced")
        if [[(it.dtype, it.numel()) for it in one] for one in output_lists] != [
            forms
        ] * self.size():
            raise ValueError("all_gather_coalesced needs a list like the inputs for each rank")
        outputs = [output for one in output_lists for output in one]
        self._gather_flat(plan, flatten(inputs), outputs)
        return self._start("all_gather_coalesced", plan, outputs, opts)

    def _gather_flat(self, plan: Plan, source: Tensor, outputs: Sequence[Tensor]) -> None:
        flat = source.new_empty(self._team.size * source.numel())
        plan.spread(flat, outputs)
        plan.steps.append(Step(self._team.group.allgather_async(flat, source=source)))

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> Work:
        plan, group = Plan(self._team), self._team.group
        for output, source in zip(outputs, inputs, strict=True):
            require_blocks(source, output, group.size, "the output of all_gather")
            array = plan.writable(output)
            plan.steps.append(Step(group.allgather_async(array, source=apart(source, array))))
        return self._start("all_gather", plan, list(outputs), opts)

    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        output, sources, plan = _only(outputs), _list_for(outputs, inputs), Plan(self._team)
        require_alike(output, sources, self._team.size, "reduce_scatter")
        require_blocks(sources[self._team.rank], output, 1, "the output of reduce_scatter")
        flat, counts = flatten(sources), [source.numel() for source in sources]
        if len(set(counts)) == 1:
            self._reduce_scatter(plan, output, flat, _op(opts))
        else:
            plan.spread(flat[sum(counts[: self._team.rank]) :], [output])
            self._allreduce(plan, flat, _op(opts))
        return self._start("reduce_scatter", plan, [output], opts)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> Work:
        plan = Plan(self._team)
        for output, source in zip(outputs, inputs, strict=True):
            require_blocks(output, source, self._team.size, "the input of reduce_scatter")
            self._reduce_scatter(plan, output, source, _op(opts))
        return self._start("reduce_scatter", plan, list(outputs), opts)

    def _reduce_scatter(self, plan: Plan, output: Tensor, source: Tensor, op: Any) -> None:
        array, group = plan.writable(output), self._team.group
        source, name = apart(source, array), plan.reduction(op, array)
        plan.steps.append(Step(group.reduce_scatter_async(array, name, source=source)))

    def gather(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        source, plan, root = _only(inputs), Plan(self._team), self._root(opts)
        outputs = _list_for(inputs, outputs) if root == self._team.rank else []
        if root == self._team.rank:
            require_alike(source, outputs, self._team.size, "gather")
        plan.exchange({root: source}, dict(enumerate(outputs)), next(self._tags))
        return self._start("gather", plan, list(outputs), opts)

    def gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        plan, root, size = Plan(self._team), self._root(opts), self._team.size
        blocks: Sequence[Tensor] = []
        if root == self._team.rank:
            require_blocks(input, output, size, "the output of gather")
            blocks = plan.writable(output).detach().view(size, input.numel()).unbind()
        plan.exchange({root: input}, dict(enumerate(blocks)), next(self._tags))
        return self._start("gather", plan, [output], opts)

    gather_into_tensor = gather_single

    def scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        output, plan, root = _only(outputs), Plan(self._team), self._root(opts)
        sources = _list_for(outputs, inputs) if root == self._team.rank else []
        if root == self._team.rank:
            require_alike(output, sources, self._team.size, "scatter")
        plan.exchange(dict(enumerate(sources)), {root: output}, next(self._tags))
        return self._start("scatter", plan, [output], opts)

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        plan = Plan(self._team)
        for tensors in (inputs, outputs):
            require_alike(inputs[0], tensors, self._team.size, "all_to_all")
        plan.exchange(dict(enumerate(inputs)), dict(enumerate(outputs)), next(self._tags))
        return self._start("all_to_all", plan, list(outputs), opts)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: list[int],
        input_split_sizes: list[int],
        opts: Any = None,
    ) -> Work:
        """Always by messages, since no rank can tell whether the others' splits are even."""
        plan, size = Plan(self._team), self._team.size
        require_alike(input, [output], 1, "all_to_all")
        array = plan.writable(output)
        given = _split(readable(input), input_split_sizes, size)
        taken = _split(array, output_split_sizes, size)
        plan.exchange(dict(enumerate(given)), dict(enumerate(taken)), next(self._tags))
        return self._start("all_to_all", plan, [output], opts)

    # Their names before PyTorch 2.13.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def send(self, tensors: Any, dstRank: int, tag: int) -> Work:
        team, tensor = self._team, _only(tensors)
        peer = team.peers[self._root(dstRank)]
        step = Step(team.endpoint.send_async(peer, readable(tensor), tag=_tag(tag)), dstRank)
        return MessageWork(team, "send", [step], [tensor], (), self._background.apart)

    def recv(self, tensors: Any, srcRank: int | None, tag: int) -> Work:
        team, tensor, plan = self._team, _only(tensors), Plan(self._team)
        peer = None if srcRank is None else team.peers[self._root(srcRank)]
        receive = team.endpoint.receive_into_async(plan.writable(tensor), peer=peer, tag=_tag(tag))
        kind, steps = AnySourceWork if peer is None else MessageWork, [Step(receive, srcRank)]
        return kind(team, "recv", steps, [tensor], plan.finish, self._background.apart)

    def recv_anysource(self, tensors: Any, tag: int) -> Work:
        return self.recv(tensors, None, tag)


def _tag(tag: int) -> int:
    if not 0 <= tag < FIRST_OWN_TAG:
        raise ValueError(f"a tag is from 0 to {FIRST_OWN_TAG - 1}, not {tag}")
    return tag
