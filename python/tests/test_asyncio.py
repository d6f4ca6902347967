"""Operations as awaitables."""

import asyncio
import gc
import os

import numpy as np
import pytest
import selvedge
from support import LIMIT, Child, until
from test_messages import echo


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, LIMIT))


def test_many_tasks_share_an_endpoint(transport):
    async def talk(tag):
        for round in range(5):
            data = bytes([tag, round]) * tag**2
            reply = endpoint.receive_async(len(data), tag=tag)
            await endpoint.send_async(peer, data, tag=tag)
            assert (await reply).data == data
        return tag

    async def main():
        return await asyncio.gather(*map(talk, range(200)))

    with Child(echo, 1000) as child, selvedge.Endpoint() as endpoint:
        peer = endpoint.add_peer(child.hear())
        assert run(main()) == list(range(200))


def stream(pipe, address, count, words):
    with selvedge.Endpoint() as endpoint:
        peer = endpoint.add_peer(address)
        for number in range(count):
            pipe.poll(0.0005 * (number % 5))
            endpoint.send(peer, np.full(words, number))


@pytest.mark.parametrize("words", [1, 200_000])
def test_receives_into_one_buffer_that_keep_being_cancelled_get_every_message(transport, words):
    async def main():
        room, numbers, cancelled = np.zeros(words, np.int64), [], 0
        while len(numbers) < 100:
            try:
                async with asyncio.timeout(0.0002):
                    await endpoint.receive_into_async(room)
                assert (room == room[0]).all()
                numbers.append(room[0])
            except TimeoutError:
                cancelled += 1
            room[:] = -1
        return numbers, cancelled

    with selvedge.Endpoint() as endpoint, Child(stream, endpoint.address, 100, words):
        numbers, cancelled = run(main())
    assert numbers == list(range(100)) and cancelled > 0


def test_closing_ends_an_await():
    async def main():
        with selvedge.Endpoint() as endpoint:
            asyncio.get_running_loop().call_later(0.01, endpoint.close)
            await endpoint.receive_async(1)

    with pytest.raises(selvedge.ClosedError):
        run(main())


def test_one_endpoint_serves_many_loops_which_leave_nothing_behind(pair):
    alice, to_bob, bob, _ = pair

    async def main():
        asyncio.get_running_loop().call_later(0.002, alice.send, to_bob, b"x")
        return (await bob.receive_async(1)).data

    def descriptors():
        gc.collect(1)
        return len(os.listdir("/proc/self/fd"))

    run(main())
    before = descriptors()
    assert [run(main()) for _ in range(20)] == [b"x"] * 20
    until(lambda: descriptors() <= before + 2)


def test_a_task_that_is_cancelled_before_its_first_step_takes_no_message(pair):
    alice, to_bob, bob, _ = pair

    async def main():
        room = bytearray(1)
        kept = [bob.receive_async(1), bob.receive_into_async(room), bob.receive_async(1)]
        for task in [asyncio.ensure_future(kept[0]), asyncio.create_task(kept[1])]:
            task.cancel()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(kept[2], 0)
        later = asyncio.create_task(bob.receive_async(1))
        await asyncio.sleep(0.01)
        await alice.send_async(to_bob, b"m")
        assert (await later).data == b"m" and room == bytes(1)

    run(main())
