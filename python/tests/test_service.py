"""Questions and replies."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import selvedge
from support import LIMIT, Child


def shout(pipe, name):
    kept = []
    with selvedge.Server(name) as server:
        pipe.send(server.address)
        for question in server:
            match question.data:
                case b"refuse":
                    question.refuse()
                case b"keep":
                    kept.append(question)
                    pipe.send(question.time_left)
                case data:
                    question.reply(data.upper())


def test_calls_end_with_their_reply_or_its_cause(transport):
    with Child(shout, None) as child, selvedge.Client(child.hear()) as client:
        assert client.call(b"") == b""
        assert client.call(b"a" * 1_000_000, timeout=LIMIT) == b"A" * 1_000_000
        with pytest.raises(selvedge.UnansweredError):
            client.call(b"refuse")
        with pytest.raises(selvedge.LimitError, match="16 MiB"):
            client.call(bytes(17 << 20))
        late = client.call_async(b"keep", timeout=0.5)
        assert 0 < child.hear() <= 0.5
        with pytest.raises(selvedge.TimedOutError):
            late.wait(LIMIT)
        orphan = client.call_async(b"keep")
        child.hear()
        child.kill()
        with pytest.raises(selvedge.PeerLostError):
            orphan.wait(LIMIT)


def test_a_client_may_start_first_and_its_calls_may_overlap():
    async def main():
        calls = [client.call_async(b"call %d" % nth, timeout=LIMIT) for nth in range(200)]
        with Child(shout, name):
            return await asyncio.gather(*calls)

    name = f"name:shout-{os.getpid()}"
    with selvedge.Client(name) as client:
        assert asyncio.run(main()) == [b"CALL %d" % nth for nth in range(200)]


def test_an_async_server_moves_bulk_data_in_its_clients_region():
    async def serve():
        async for question in server:
            key = int(question.data)
            await server.endpoint.write_async(question.peer, key, 0, b"bulk")
            question.reply(b"done")
            with pytest.raises(selvedge.UsageError, match="has had its answer"):
                question.reply(b"again")
        return "closed"

    async def main():
        serving = asyncio.create_task(serve())
        with client.endpoint.register(room, writable=True) as region:
            reply = await client.call_async(b"%d" % region.key, timeout=LIMIT)
        server.close()
        return reply, await asyncio.wait_for(serving, LIMIT)

    room = bytearray(4)
    with selvedge.Server() as server, selvedge.Client(server.address) as client:
        assert (asyncio.run(main()), room) == ((b"done", "closed"), b"bulk")


def test_a_dropped_question_fails_its_call_and_closing_ends_the_rest():
    name = f"name:brief-{os.getpid()}"
    with selvedge.Server(name) as server, selvedge.Client(name) as client:
        with pytest.raises(TimeoutError):
            server.next(timeout=0.01)
        dropped = client.call_async(b"first")
        assert server.next(timeout=LIMIT).data == b"first"
        with pytest.raises(selvedge.UnansweredError):
            dropped.wait(LIMIT)

        unanswered = client.call_async(b"second")
        question = server.next(timeout=LIMIT)
        with ThreadPoolExecutor() as pool:
            rest = pool.submit(list, server)
            client.close()
            server.close()
            assert rest.result(LIMIT) == []
        question.reply(b"too late")
        with pytest.raises(selvedge.ClosedError):
            unanswered.wait(LIMIT)
        selvedge.Server(name).close()
