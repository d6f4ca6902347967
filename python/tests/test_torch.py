"""The backend of `torch.distributed`. The ranks are forks of a process that has imported it."""

import json
import os
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path

import cases
import numpy as np
import pytest
import selvedge.torch
import torch
import torch._dynamo  # DistributedDataParallel would import it in every rank.
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import train
from support import LIMIT, ROOT, children, hear, run, script, until
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor

AMPLE, BRIEF = timedelta(seconds=LIMIT / 2), timedelta(seconds=0.3)


def join(pipe, rank, size, store, job):
    dist.init_process_group("selvedge", store, timeout=AMPLE, world_size=size, rank=rank)
    try:
        return job(pipe, rank, size)
    finally:
        dist.destroy_process_group()


@pytest.fixture
def start(tmp_path):
    return lambda size, job: children(size, join, size, f"file://{tmp_path}/store", job)


@pytest.fixture
def results(start):
    def results(size, job):
        with start(size, job) as ranks:
            return [rank.hear() for rank in ranks]

    return results


def compare_with_gloo(pipe, rank, size):
    return cases.compare(None, dist.new_group(backend="gloo"), cases.calls())


@pytest.mark.parametrize("size, transports", [*((size, "shm") for size in range(1, 6)), (3, "tcp")])
def test_every_collective_gives_gloos_result_for_every_type(results, monkeypatch, size, transports):
    monkeypatch.setenv("SELVEDGE_TRANSPORTS", transports)
    assert results(size, compare_with_gloo) == [len(list(cases.calls()))] * size


def use_subgroups(pipe, rank, size):
    some = [call for call in cases.calls() if call[1:3] == (torch.int32, 37)]
    for ranks in [[0, 2], [1, 2, 3], [3]]:
        ours, theirs = dist.new_group(ranks), dist.new_group(ranks, backend="gloo")
        if rank in ranks:
            assert dist.get_backend(ours) == ours.name() == "selvedge"
            cases.compare(ours, theirs, some)
            dist.destroy_process_group(ours)
    half, _ = dist.new_subgroups(2)
    dist.all_reduce(total := torch.tensor(rank), group=half)
    return int(total)


def test_subgroups_overlap_and_end_by_themselves(results):
    assert results(4, use_subgroups) == [1, 1, 5, 5]


def pass_objects(pipe, rank, size):
    everybodys, roots, told, mine = [None] * 3, [None] * 3, [{"from": rank}], [None]
    dist.all_gather_object(everybodys, "x" * rank)
    dist.gather_object({rank}, roots if rank == 1 else None, dst=1)
    dist.broadcast_object_list(told, src=2)
    dist.scatter_object_list(mine, ["a", "bb", None], src=0)
    assert everybodys == ["", "x", "xx"] and roots == ([{0}, {1}, {2}] if rank == 1 else [None] * 3)
    assert (told, mine) == ([{"from": 2}], [["a", "bb", None][rank]])
    if rank == 0:
        dist.send_object_list(["note"], dst=2)
    elif rank == 2:
        assert dist.recv_object_list(told, src=0) == 0 and told == ["note"]


def send_and_receive(pipe, rank, size):
    if rank == 0:
        assert dist.recv(tensor := torch.zeros(1), 2, tag=2) == 2 and tensor == 22
        sources = {dist.recv(tensor, tag=1): int(tensor) for _ in range(2)}
        assert sources == {1: 11, 2: 21}
    else:
        sends = [dist.isend(torch.tensor([10.0 * rank + tag]), 0, tag=tag) for tag in [1, 2][:rank]]
        assert all(send.wait() for send in sends)
    given, taken = torch.full((500_000,), rank), torch.zeros(500_000, 2, dtype=torch.int64)
    both = [
        dist.P2POp(dist.isend, given, (rank + 1) % 3),
        dist.P2POp(dist.irecv, taken[:, 1], (rank - 1) % 3),
    ]
    for work in dist.batch_isend_irecv(both):
        work.get_future().wait()
    assert (taken == torch.tensor([0, (rank - 1) % 3])).all()


def overlap(pipe, rank, size):
    tensors = [torch.full((100_000,), float(rank + nth)) for nth in range(20)]
    works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
    doubled = works[5].get_future().then(lambda future: 2 * future.value()[0])
    until(works[7].is_completed)
    assert (tensors[7] == 24).all() and (doubled.wait() == 36).all()
    assert all(work.wait(AMPLE) for work in reversed(works))
    assert [tensor[-1] for tensor in tensors] == [3 + 3 * nth for nth in range(20)]

    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    # Rank 0 adds its callback before the collective can end, so it runs in the background.
    if rank:
        dist.recv(torch.zeros(1), 0)
    chain = dist.all_reduce(torch.ones(1), async_op=True).get_future().then(again)
    for other in [] if rank else [1, 2]:
        dist.send(torch.zeros(1), other)
    assert chain.wait() == 9

    # This callback waits for a future that is queued behind it.
    if rank:
        dist.recv(torch.zeros(1), 0)
    first, second = (dist.all_reduce(torch.ones(1), async_op=True).get_future() for _ in range(2))
    chain = first.then(lambda _: second.wait()[0])
    for other in [] if rank else [1, 2]:
        dist.send(torch.zeros(1), other)
    assert chain.wait() == 3

    # Nobody waits for these, but a barrier does.
    gathered, average = [torch.zeros(1) for _ in range(3)], torch.tensor([3.0 * rank])
    dist.all_gather(gathered, torch.tensor([float(rank)]), async_op=True)
    dist.all_reduce(average, dist.ReduceOp.AVG, async_op=True)
    dist.barrier()
    assert (gathered, average) == ([0, 1, 2], 3)

    outputs, sums = [torch.zeros(3), torch.zeros(6)], [torch.zeros(1), torch.zeros(2)]
    with dist._coalescing_manager():
        for output in outputs:
            dist.all_gather_into_tensor(output, torch.full((len(output) // 3,), float(rank)))
    with dist._coalescing_manager(async_ops=True) as manager:
        for total, output in zip(sums, outputs, strict=True):
            dist.reduce_scatter_tensor(total, output)
    manager.wait()
    assert torch.cat(sums).tolist() == [3 * rank] * 3
    selvedge.torch.monitored_barrier(timeout=AMPLE)


def use_awkward_tensors(pipe, rank, size):
    matrix = torch.arange(6.0).view(2, 3)
    dist.all_reduce(matrix[:, 1])
    assert matrix.tolist() == [[0, 3, 2], [3, 12, 5]]
    image = torch.arange(24.0).view(1, 2, 3, 4)
    own = image.contiguous(memory_format=torch.channels_last) if rank else image.clone()
    dist.all_reduce(own)
    assert torch.equal(own, 3 * image)
    number = torch.tensor([1 + 2j * rank])
    dist.reduce(number.conj(), 0)
    assert rank or number == 3 + 6j

    parameter = torch.nn.Parameter(torch.full((2, 2), float(rank)))
    dist.all_reduce(parameter.t(), dist.ReduceOp.AVG)
    with torch.inference_mode():
        outputs = [torch.zeros(2, 2) for _ in range(3)]
    dist.all_gather(outputs, parameter, async_op=True).get_future().wait()
    assert (torch.stack(outputs) == 1).all()

    whole = torch.full((3,), rank)
    dist.all_gather_into_tensor(whole, whole[rank : rank + 1])
    dist.all_to_all_single(whole, whole)
    dist.reduce_scatter_tensor(whole[:1], whole)
    assert whole.tolist() == [3, rank, rank]
    values = np.arange(10.0 * rank, 10 * rank + 4)
    dist.all_to_all_single(torch.from_numpy(values[1:]), torch.from_numpy(values[:3]))
    assert values[1:].tolist() == [rank, 10 + rank, 20 + rank]
    dist.all_reduce(wrapped := functional.all_reduce(torch.ones(1), "sum", dist.group.WORLD))
    assert wrapped == 9
    dist.all_gather(uneven := [torch.zeros(nth) for nth in range(3)], torch.ones(rank))
    assert torch.cat(uneven).tolist() == [1, 1, 1]
    # PyTorch 2.14 has a function for this.
    columns = torch.zeros(2, 3, dtype=torch.int64)
    dist.group.WORLD.gather_single(columns.t(), torch.tensor([rank, 7])).wait()
    assert rank or columns.tolist() == [[0, 1, 2], [7, 7, 7]]
    for dtype in [torch.int16, torch.float8_e4m3fn]:
        dist.broadcast(beyond_gloo := torch.tensor([rank]).to(dtype), 2)
        assert beyond_gloo.float() == 2


def reduce_special_values(pipe, rank, size):
    inf, nan = float("inf"), float("nan")
    for dtype in [torch.float16, torch.bfloat16, torch.float32, torch.float64]:
        most, least = torch.finfo(dtype).max, torch.finfo(dtype).tiny / 4
        columns = [[inf, 1, 2], [inf, -inf, 0], [1, nan, 2], [most] * 3, [least] * 3, [0.1, 0.7, 9]]
        everybodys = torch.tensor(columns, dtype=dtype)
        for op, model in [
            (dist.ReduceOp.SUM, torch.sum),
            (dist.ReduceOp.PRODUCT, torch.prod),
            (dist.ReduceOp.MAX, torch.amax),
            (dist.ReduceOp.MIN, torch.amin),
        ]:
            dist.all_reduce(own := everybodys[:, rank].clone(), op)
            tolerance = {"atol": 0, "rtol": 2 * torch.finfo(dtype).eps, "equal_nan": True}
            torch.testing.assert_close(own, model(everybodys, 1), **tolerance)


def call_the_group_itself(pipe, rank, size):
    group, own, three = dist.group.WORLD, torch.tensor([rank]), list(torch.arange(3)[:, None])
    group.broadcast(own, root=2).wait()
    group.reduce(own, 1, dist.ReduceOp.PRODUCT).wait()
    assert own == (8 if rank == 1 else 2)
    group.reduce_scatter(own, three).wait()
    assert own == 3 * rank
    group.scatter(own, three, 1).wait()
    group.gather(three, 2 * own, 1).wait()
    assert own == rank and (rank != 1 or three == [0, 2, 4])
    options, lonely = dist.AllreduceOptions(), dist.new_group()
    options.timeout = BRIEF
    if rank == 0:
        with pytest.raises(dist.DistBackendError, match="timed out after 0.3 s"):
            lonely.allreduce([own], options).wait()
    dist.barrier()


def make_mistakes(pipe, rank, size):
    floats = torch.zeros(4)
    for call, words in [
        (lambda: dist.all_reduce(torch.zeros(2, device="meta")), "on `meta`"),
        (lambda: dist.all_reduce(floats.to_sparse()), "dense CPU"),
        (lambda: dist.all_reduce(floats, dist.ReduceOp.BOR), "not defined for elements of float32"),
        (lambda: dist.all_reduce(floats.int(), dist.ReduceOp.AVG), "floating point"),
        (lambda: dist.all_reduce(floats[:1].expand(3)), "expanded"),
        (lambda: dist.all_gather([floats], floats), "each of 3 ranks"),
        (lambda: dist.all_gather_into_tensor(floats, floats), "3 × 4 elements"),
        (lambda: dist.all_to_all_single(floats, floats), "cannot split 4 rows"),
        (lambda: dist.broadcast(floats, group_src=3), "no rank 3"),
        (lambda: dist.send(floats, (rank + 1) % 3, tag=-1), "a tag is from 0"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
    dist.barrier()
    with pytest.raises(dist.DistBackendError, match="rank . disagrees"):
        dist.all_reduce(torch.zeros(4 + (rank == 1)), group=dist.new_group())
    # The other group's failure is its own.
    outputs = [torch.zeros(2) for _ in range(3)] if rank == 0 else None
    work = dist.gather(torch.zeros(1 if rank == 2 else 2), outputs, async_op=True)
    if rank == 0:
        with pytest.raises(dist.DistBackendError, match="rank 2 sent 4 bytes, not 8"):
            work.wait()
    dist.barrier()


@pytest.mark.parametrize(
    "job",
    [
        pass_objects,
        send_and_receive,
        overlap,
        use_awkward_tensors,
        reduce_special_values,
        call_the_group_itself,
        make_mistakes,
    ],
)
def test_three_ranks(results, job):
    assert results(3, job) == [None] * 3


def train_in_several_ways(pipe, rank, size):
    report = train.on_both()
    train.on_both(find_unused_parameters=True, gradient_as_bucket_view=True)
    layer = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1, bias=False))
    layer.register_comm_hook(None, fp16_compress_hook)
    with layer.join():
        for _ in range(1 + rank):
            layer.zero_grad()
            layer(torch.full((2,), 4.0)).backward()
    assert layer.module.weight.grad.tolist() == [[4.0 / (1 + rank)] * 2]
    return report


def test_ddp_trains_to_gloos_loss_on_one_host(results):
    print("DDP on one host:", results(2, train_in_several_ways)[0])


def shard(pipe, rank, size):
    mesh, values = init_device_mesh("cpu", (2,)), torch.arange(16.0).view(4, 4)
    rows = distribute_tensor(values, mesh, [Shard(0)])
    assert torch.equal((rows @ rows).full_tensor(), values @ values)
    assert torch.equal(rows.redistribute(mesh, [Shard(1)]).to_local(), values.chunk(2, 1)[rank])
    assert torch.equal(functional.all_reduce(values, "sum", mesh), 2 * values)
    layer = fully_shard(torch.nn.Linear(4, 2, bias=False), mesh=mesh)
    layer(torch.full((4,), 2.0 * rank)).sum().backward()
    return layer.weight.grad.full_tensor().tolist()


def test_dtensor_and_fsdp_run_on_it(results):
    assert results(2, shard) == [[[1.0] * 4] * 2] * 2


def test_ddp_trains_to_gloos_loss_under_torchrun_on_two_hosts():
    node = (
        f"timeout --foreground {LIMIT - 20} {sys.executable} -m torch.distributed.run --nnodes 2 "
        f"--master-addr 10.0.1.1 --node-rank %d {Path(__file__).with_name('train.py')}"
    )
    far = f"nsenter --target $FAR_HOST --net --uts {node % 1}"
    both = f"{far} & {node % 0}; near=$?; wait $! && exit $near"
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "eth0"}
    del environment["SELVEDGE_IFACE"]
    hosts = ROOT / "xtask/src/stages/provider/two_hosts.sh"
    apart = ["unshare", "--net", "--uts", "sh", hosts, "plain"]
    ended = run(*apart, "sh", "-c", both, env=environment)
    report = json.loads(ended.stdout.splitlines()[-1])
    assert report["route"] == ["tcp", "encrypted"]
    print("DDP on two hosts:", report)


def outlive_the_last(pipe, rank, size):
    """Each call has a group of its own. In `pair`, the last rank has another number."""
    layer = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
    tensor, pair = torch.zeros(3), dist.new_group([1, 2])
    calls = [
        lambda group: dist.all_reduce(tensor, group=group),
        lambda group: dist.all_reduce(tensor, group=group, async_op=True).get_future().wait(),
        lambda group: dist.scatter(tensor, [tensor] * 3 if rank == 0 else None, group=group),
        lambda group: dist.recv(tensor, 2, group),
        lambda group: dist.send(torch.zeros(1 << 20), 2, group),
        lambda group: layer(torch.zeros(2)).backward(),
    ]
    groups, errors = [dist.new_group() for _ in calls], []
    if rank == 1:
        calls += [lambda group: dist.recv(tensor, group=group), dist.barrier]
        groups += [pair, pair]
    pipe.send("ready")
    if rank == 2:
        return hear(pipe)
    for call, group in zip(calls, groups, strict=True):
        with pytest.raises(RuntimeError) as caught:
            call(group)
        errors.append(str(caught.value))
    pipe.send(errors)
    hear(pipe)


def test_a_killed_rank_raises_on_the_others_and_is_named(start, transport):
    with start(3, outlive_the_last) as ranks:
        assert [rank.hear() for rank in ranks] == ["ready"] * 3
        ranks[2].kill()
        for error in ranks[0].hear() + ranks[1].hear():
            assert "rank 2" in error and "lost" in error, error


def wait_for_the_last(pipe, rank, size):
    groups = [dist.new_group() for _ in range(3)]
    for group in groups:
        group.set_timeout(BRIEF)
    tensor = torch.ones(3)
    pipe.send("ready")
    hear(pipe)
    if rank == 0:
        for call in [
            lambda: dist.all_reduce(tensor, group=groups[0]),
            lambda: dist.all_reduce(tensor, group=groups[1], async_op=True).get_future().wait(),
            lambda: dist.recv(tensor, 1, groups[2]),
            lambda: selvedge.torch.monitored_barrier(groups[2], BRIEF),
        ]:
            with pytest.raises(RuntimeError, match="timed out after 0.3 s, waiting for rank 1"):
                call()
    else:
        with pytest.raises(dist.DistBackendError, match="rank 0 gave the group up"):
            dist.all_reduce(torch.ones(3), group=groups[0])
            dist.barrier(groups[0])
    work = dist.all_reduce(tensor.fill_(1), async_op=True)
    if rank == 0:
        with pytest.raises(dist.DistBackendError, match="waiting for rank 1"):
            work.wait(BRIEF)
        pipe.send("timed out")
    work.wait()
    return tensor.tolist()


def test_a_stopped_rank_is_named_at_the_timeout_and_may_go_on(start):
    with start(2, wait_for_the_last) as ranks:
        assert [rank.hear() for rank in ranks] == ["ready"] * 2
        ranks[1].stop()
        for rank in ranks:
            rank.pipe.send("go")
        assert ranks[0].hear() == "timed out"
        ranks[1].signal(signal.SIGCONT)
        assert [rank.hear() for rank in ranks] == [[2.0] * 3] * 2


def be_interrupted(pipe, rank, size):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if rank == 1:
        hear(pipe)
    with pytest.raises(dist.DistBackendError if rank else KeyboardInterrupt) as caught:
        pipe.send("waiting")
        dist.barrier()
        dist.barrier()
    return str(caught.value)


def test_ctrl_c_ends_a_collective_and_the_others_hear_of_it(start):
    with start(2, be_interrupted) as ranks:
        ranks[0].hear()
        time.sleep(0.2)
        ranks[0].signal(signal.SIGINT)
        assert ranks[0].hear() == ""
        ranks[1].pipe.send("go")
        ranks[1].hear()
        assert "rank 0" in ranks[1].hear()


def join_again_and_again(pipe, rank, path):
    store, totals = dist.FileStore(path, 2), []
    for round in range(5):
        dist.init_process_group("selvedge", store=store, world_size=2, rank=rank, timeout=AMPLE)
        dist.all_reduce(total := torch.tensor(round))
        totals.append(int(total))
        dist.destroy_process_group()
    if rank == 0:
        with pytest.raises(dist.DistBackendError, match="rank 1 did not join"):
            dist.init_process_group("selvedge", store=store, world_size=2, rank=0, timeout=BRIEF)
    return totals


def test_one_store_serves_one_group_after_another(tmp_path):
    with children(2, join_again_and_again, str(tmp_path / "store")) as ranks:
        assert [rank.hear() for rank in ranks] == [[0, 2, 4, 6, 8]] * 2


def join_after_a_restart(pipe, rank, path):
    """Each agent of `torchrun` has a count of its own. The last attempt has left its addresses."""
    os.environ["TORCHELASTIC_RESTART_COUNT"] = str(rank)
    store = dist.FileStore(path, 2)
    if rank == 0:
        with selvedge.Endpoint() as dead:
            store.set("selvedge/1", f"{dead.address} {'0' * 32}")
    else:
        store.wait(["selvedge/0"], AMPLE)
        time.sleep(0.2)
    group = selvedge.torch.ProcessGroup(store, rank, [0, 1], AMPLE)
    group.allreduce(total := torch.ones(1)).wait()
    return int(total)


def test_ranks_join_though_a_killed_attempt_has_left_its_addresses(tmp_path):
    with children(2, join_after_a_restart, str(tmp_path / "store")) as ranks:
        assert [rank.hear() for rank in ranks] == [2, 2]


def destroy_early(pipe, rank, size):
    selvedge.torch._process_group.LINGER_SECONDS = 0
    group, totals = dist.new_group(), torch.ones(2, 2)
    time.sleep(0.5 * rank)
    for column in range(2):
        dist.all_reduce(totals[:, column], group=group, async_op=True)
    dist.destroy_process_group(group)
    return totals.tolist()


def test_destroying_a_group_waits_for_its_collectives(results):
    assert results(2, destroy_early) == [[[2, 2]] * 2] * 2


def test_a_program_that_destroys_nothing_exits_quietly():
    ended = script(
        """
        import torch, torch.distributed as dist, selvedge.torch

        dist.init_process_group("selvedge", store=dist.HashStore(), world_size=1, rank=0)
        print(dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()[0].item())
        never = dist.irecv(torch.ones(1)).get_future()
        """
    )
    assert (ended.stdout, ended.stderr) == ("1.0\n", "")
