"""Ctrl-C, forks, and the end of the interpreter."""

import asyncio
import gc
import multiprocessing
import signal
import threading
import time

import numpy as np
import pytest
import selvedge
from support import LIMIT, Child, hear, script


def interrupted(pipe):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    endpoint, silent, room = selvedge.Endpoint(), selvedge.Endpoint(), bytearray(8 << 20)
    peer, server = endpoint.add_peer(silent.address), selvedge.Server()
    group = endpoint.open_group([endpoint.address, silent.address])

    async def receive():
        await endpoint.receive_into_async(room)

    for wait in [
        lambda: endpoint.receive_into(room),
        lambda: endpoint.send(peer, room),
        lambda: group.allreduce(room),
        server.next,
        lambda: selvedge.Client(server.address).call(room),
        lambda: asyncio.run(receive()),
    ]:
        with pytest.raises(KeyboardInterrupt):
            pipe.send("waiting")
            wait()
        # It can be resized only if nothing has it.
        room.append(0)
    endpoint.send(peer, b"still works")
    return silent.receive(99).data


def test_ctrl_c_ends_every_wait_and_frees_its_buffer():
    with Child(interrupted) as child:
        for _ in range(6):
            assert child.hear() == "waiting"
            time.sleep(0.2)
            child.signal(signal.SIGINT)
        assert child.hear() == b"still works"


def use_and_close(endpoint, peer, receive, region, group, client):
    for call in [
        lambda: endpoint.send(peer, b"x"),
        receive.wait,
        group.barrier,
        lambda: client.call(b"x"),
    ]:
        with pytest.raises(selvedge.UsageError, match="forked child"):
            call()
    for thing in [region, group, client, endpoint]:
        thing.close()


def misuse_inheritance(pipe, things, memory):
    use_and_close(*things)
    things.clear()
    gc.collect()
    own = selvedge.Endpoint()
    own.send(own.add_peer(hear(pipe)), memory[:4])


def test_a_forked_child_gets_errors_and_leaves_its_busy_parent_alone(pair):
    alice, to_bob, bob, _ = pair
    memory, is_over = np.frombuffer(selvedge.Memory(4096), np.uint8), threading.Event()
    memory[:4] = list(b"mine")
    region = alice.register(memory)

    def chatter():
        while not is_over.is_set():
            alice.send(to_bob, b"x", tag=5)
            bob.receive(1, tag=5, timeout=LIMIT)

    thread = threading.Thread(target=chatter)
    thread.start()
    try:
        with selvedge.Server() as server, selvedge.Client(server.address) as client:
            for id in range(10):
                # In the child, this list has the last references to a receive and a group.
                things = [alice, to_bob, alice.receive_async(4), region]
                things += [alice.open_group([alice.address], id=id), client]
                with Child(misuse_inheritance, things, memory) as child:
                    child.pipe.send(alice.address)
                    assert (child.hear(), things[2].wait(LIMIT).data) == (None, b"mine")
        assert thread.is_alive()
    finally:
        is_over.set()
        thread.join(LIMIT)


def send_and_die(pipe, address):
    endpoint = selvedge.Endpoint()
    endpoint.send(endpoint.add_peer(address), b"last words")
    signal.raise_signal(signal.SIGKILL)


def test_a_send_that_has_returned_survives_its_process(transport):
    with selvedge.Endpoint() as endpoint, Child(send_and_die, endpoint.address) as child:
        child.process.join(LIMIT)
        assert endpoint.receive(99, timeout=LIMIT).data == b"last words"


def test_exit_sends_what_was_started_and_ends_quietly(transport):
    with selvedge.Endpoint() as endpoint:
        receive = endpoint.receive_async(32 << 20)
        ended = script(
            """
            import sys, threading, time, selvedge

            endpoint, server = selvedge.Endpoint(), selvedge.Server()
            region = endpoint.register(bytearray(100), writable=True)
            pending = endpoint.receive_into_async(bytearray(100))
            for wait in [lambda: endpoint.receive(1), lambda: list(server)]:
                threading.Thread(target=wait, daemon=True).start()
            time.sleep(0.05)
            endpoint.send_async(endpoint.add_peer(sys.argv[1]), bytearray(b"x") * (32 << 20))
            """,
            endpoint.address,
        )
        assert ended.stderr == ""
        assert receive.wait(LIMIT).data == b"x" * (32 << 20)


KEPT = []


def send_and_return(address, has_thread):
    KEPT.append(endpoint := selvedge.Endpoint(linger=LIMIT))

    def send():
        time.sleep(0.1 * has_thread)
        endpoint.send_async(endpoint.add_peer(address), bytes(1 << 20))

    threading.Thread(target=send).start() if has_thread else send()


@pytest.mark.parametrize("has_thread", [False, True])
def test_a_forked_child_that_returns_delivers_its_sends(has_thread):
    with selvedge.Endpoint() as endpoint:
        fork = multiprocessing.get_context("fork")
        child = fork.Process(target=send_and_return, args=(endpoint.address, has_thread))
        child.start()
        try:
            child.join(0.5)
            assert endpoint.receive(1 << 20, timeout=30).size == 1 << 20
            child.join(LIMIT)
            assert child.exitcode == 0
        finally:
            child.kill()
