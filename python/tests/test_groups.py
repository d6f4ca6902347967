"""Collectives on NumPy arrays."""

import asyncio

import numpy as np
import pytest
import selvedge
from support import LIMIT, children, hear

OPS = {
    "sum": np.add,
    "product": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
TYPES = "i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16 ?".split()


def member(pipe, rank, job):
    with selvedge.Endpoint() as endpoint:
        pipe.send(endpoint.address)
        with endpoint.open_group(hear(pipe)) as group:
            assert (group.rank, group.size) == (rank, 3)
            return job(pipe, group)


def introduce(members):
    addresses = [it.hear() for it in members]
    for it in members:
        it.pipe.send(addresses)


def reduce_every_type(pipe, group):
    for dtype in map(np.dtype, TYPES):
        lowest = 0 if dtype.kind in "ub" else -3
        arrays = np.random.default_rng(1).integers(lowest, 4, (3, 21)).astype(dtype)
        arrays = arrays * dtype.type(1 + 2j) if dtype.kind == "c" else arrays
        for op in list(OPS)[: {"f": 4, "c": 1}.get(dtype.kind)]:
            own, expected = arrays[group.rank].copy(), OPS[op].reduce(arrays, dtype=dtype)
            group.allreduce(own, op)
            assert own.tobytes() == expected.tobytes(), (dtype, op)


def call_every_collective(pipe, group):
    rank, arrays = group.rank, np.arange(3 * 3 * 50_001).reshape(3, 3, -1)
    for collective, arguments, expected in [
        (group.allreduce, (), arrays.sum(0)),
        (group.reduce, (1, "max"), arrays[2] if rank == 1 else None),
        (group.all_to_all, (), arrays[:, rank]),
    ]:
        in_place, apart = arrays[rank].copy(), np.zeros_like(arrays[rank])
        collective(in_place, *arguments)
        collective(apart, *arguments, source=arrays[rank])
        assert expected is None or ((in_place == expected).all() and (apart == expected).all())

    own, block, whole = arrays[rank].copy(), np.zeros(50_001, np.int64), np.zeros_like(arrays)
    group.reduce_scatter(block, source=own)
    group.reduce_scatter(own)
    assert (block == arrays.sum(0)[rank]).all() and (own[rank] == block).all()
    group.allgather(whole, source=arrays[rank])
    group.allgather(own)
    assert (whole == arrays).all() and (own == arrays.sum(0)).all()

    async def overlap():
        text, count = bytearray(b"root" if rank == 2 else 4), np.ones(1)
        await asyncio.gather(group.broadcast_async(text, 2), group.allreduce_async(count))
        return text, count[0]

    assert asyncio.run(overlap()) == (b"root", 3)
    # It goes on though nobody waits for it.
    group.allreduce_async(np.ones(100_000))
    group.barrier(timeout=LIMIT)


@pytest.mark.parametrize("job", [reduce_every_type, call_every_collective])
def test_results_are_those_of_numpy(transport, job):
    with children(3, member, job) as members:
        introduce(members)
        assert [it.hear() for it in members] == [None] * 3


def wait_for_the_last(pipe, group):
    group.barrier()
    if group.rank == 2:
        pipe.send("idle")
        return hear(pipe)
    with pytest.raises(selvedge.PeerLostError, match="member 2") as caught:
        group.allreduce(np.ones(10), timeout=LIMIT)
    return caught.value.member


def test_a_killed_member_is_named():
    with children(3, member, wait_for_the_last) as members:
        introduce(members)
        members[2].hear()
        members[2].kill()
        assert [it.hear() for it in members[:2]] == [2, 2]


def test_a_timeout_fails_the_group_for_all_and_frees_the_array(pair):
    alice, _, bob, _ = pair
    first, second = (it.open_group([alice.address, bob.address]) for it in (alice, bob))
    for barrier in [first.barrier_async(), second.barrier_async()]:
        barrier.wait(LIMIT)
    array = bytearray(8)
    late = first.allreduce_async(array)
    assert not late.done(0.05) and first.awaited() == [1]
    late.cancel()
    array.clear()
    with pytest.raises(selvedge.CancelledError) as caught:
        second.allreduce(bytearray(8), timeout=LIMIT)
        second.barrier(timeout=LIMIT)
    assert caught.value.member == 0


def test_bad_calls_are_refused_and_different_ones_fail(pair):
    alice, _, bob, _ = pair
    first, second = (it.open_group([alice.address, bob.address]) for it in (alice, bob))
    floats = np.zeros(4)
    for call, words in [
        (lambda: first.allreduce(floats, "mean"), "no reduction `mean`"),
        (lambda: first.allreduce(floats, "xor"), "not defined for elements of float64"),
        (lambda: first.allreduce(floats.astype(">f8")), "format `>d`"),
        (lambda: first.allreduce(floats.astype(np.longdouble)), "format `g`"),
        (lambda: first.allreduce(floats.astype(complex), "product"), "complex128"),
        (lambda: first.allreduce(floats, source=np.zeros(4, int)), "input has int64"),
        (lambda: first.allreduce(floats[:2], source=floats[1:3]), "apart from it"),
        (lambda: first.allgather(floats, source=np.zeros(3)), "one block"),
        (lambda: first.broadcast(floats, 2), "root"),
        (lambda: alice.open_group([bob.address], id=1), "not among the members"),
        (lambda: alice.open_group([alice.address]), "the id 0"),
    ]:
        with pytest.raises(selvedge.UsageError, match=words):
            call()
    for operation in [first.allreduce_async(floats), second.allreduce_async(np.zeros(5))]:
        with pytest.raises(selvedge.MismatchError):
            operation.wait(LIMIT)
    first.close()
    with pytest.raises(selvedge.UsageError, match="the group is closed"):
        first.barrier()
