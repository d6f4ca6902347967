"""Messages, and the life of an operation."""

import gc
import os
import pickle
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest
import selvedge
from support import LIMIT, ROOT, Child, hear, until

LONG = 8 << 20


def echo(pipe, count):
    with selvedge.Endpoint() as endpoint:
        pipe.send(endpoint.address)
        for _ in range(count):
            message = endpoint.receive(LONG + 1, ignore=2**64 - 1)
            endpoint.send(message.peer, message.data, tag=message.tag)


def test_the_package_is_installed_outside_the_checkout_with_its_types():
    folder = os.path.dirname(selvedge.__file__)
    assert not folder.startswith(str(ROOT / "python"))
    assert {"py.typed", "_native.pyi", "_native.abi3.so"} <= set(os.listdir(folder))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_messages_of_every_size_come_back_from_another_process(transport, method):
    sizes = [0, 1, 33, 4097, 70_001, LONG + 1]
    # The parent's endpoint is open at the fork.
    with selvedge.Endpoint() as endpoint, Child(echo, len(sizes), method=method) as child:
        peer = endpoint.add_peer(child.hear())
        for size in sizes:
            data, room = os.urandom(size), bytearray(size + 3)
            endpoint.send(peer, data, tag=2**63 + size, timeout=LIMIT)
            route = endpoint.route(peer)
            message = endpoint.receive_into(room, peer=peer, tag=2**63 + size, timeout=LIMIT)
            assert (message.size, message.peer, room) == (size, peer, data + bytes(3))
        assert route.transport == transport
        assert (route.protection == "encrypted") == (transport == "tcp")


def test_receives_match_by_tag_mask_and_order(pair):
    alice, to_bob, bob, to_alice = pair
    for tag in [0x21, 0x17, 0x12]:
        alice.send(to_bob, bytes([tag]), tag=tag)
    assert [bob.receive(1, tag=0x10, ignore=0xF).tag for _ in range(2)] == [0x17, 0x12]
    assert bob.receive(9, peer=to_alice, tag=0x21).data == b"\x21"


def test_lists_of_buffers_are_laid_end_to_end(pair):
    alice, to_bob, bob, _ = pair
    head, body = bytearray(3), np.zeros(37, np.uint8)
    alice.send(to_bob, [bytes([nth, nth]) for nth in range(20)] + [b""])
    assert bob.receive_into((head, body)).size == 40
    assert head + body.tobytes() == np.arange(20, dtype=np.uint8).repeat(2).tobytes()


def test_a_message_that_does_not_fit_says_how_much_was_cut_off(pair):
    alice, to_bob, bob, _ = pair
    alice.send(to_bob, b"hello")
    with pytest.raises(selvedge.TruncatedError, match="3 bytes were cut off"):
        bob.receive(2)


def test_a_receive_that_times_out_or_is_cancelled_loses_no_message(transport, pair):
    alice, to_bob, bob, _ = pair
    with pytest.raises(TimeoutError, match="within 0.01 s"):
        bob.receive(1, timeout=0.01)
    for size in [1, LONG]:
        data, room = os.urandom(size), bytearray(size)
        first = bob.receive_into_async(room)
        send = alice.send_async(to_bob, data)
        # The first has matched once the message behind it is here.
        alice.send(to_bob, b"", tag=1)
        bob.receive(0, tag=1)
        assert first.cancel() and not first.cancel()
        with pytest.raises(selvedge.CancelledError):
            first.wait()
        # It can be resized only if nothing has it.
        room.clear()
        assert bob.receive(size, timeout=LIMIT).data == data
        send.wait(LIMIT)


def test_a_wait_that_times_out_leaves_its_operation_running(pair):
    alice, to_bob, bob, _ = pair
    receive = bob.receive_async(5)
    with pytest.raises(selvedge.TimedOutError):
        receive.wait(0)
    assert not receive.done()
    alice.send(to_bob, b"later")
    assert receive.wait(LIMIT).data == receive.wait().data == b"later"


def test_a_long_send_that_times_out_is_never_received(transport, pair):
    alice, to_bob, bob, _ = pair
    data = bytearray(LONG)
    with pytest.raises(TimeoutError):
        alice.send(to_bob, data, timeout=0.05)
    data.clear()
    alice.send(to_bob, b"next")
    assert bob.receive(LONG).data == b"next"


def test_a_dropped_send_keeps_its_array_until_it_has_ended(transport, pair):
    alice, to_bob, bob, _ = pair
    array = np.arange(LONG // 8)
    alive = weakref.ref(array)
    alice.send_async(to_bob, array)
    del array
    gc.collect()
    assert alive() is not None
    room = np.empty(LONG // 8, np.int64)
    bob.receive_into(room, timeout=LIMIT)
    assert (room == np.arange(LONG // 8)).all()
    until(lambda: alice.address and alive() is None)


def test_a_dropped_receive_lets_go_of_its_array_and_takes_nothing(pair):
    alice, to_bob, bob, _ = pair
    array = np.zeros(4, np.uint8)
    alive = weakref.ref(array)
    receive = bob.receive_into_async(array)
    del array
    assert alive() is not None
    del receive
    assert alive() is None
    alice.send(to_bob, b"kept")
    assert bob.receive(4).data == b"kept"


def test_threads_share_an_endpoint_and_wait_without_the_interpreter(transport):
    def talk(tag):
        for round in range(100):
            data = bytes([tag, round])
            endpoint.send(peer, data, tag=tag)
            assert endpoint.receive(2, tag=tag, timeout=LIMIT).data == data

    with Child(echo, 401) as child, selvedge.Endpoint() as endpoint, ThreadPoolExecutor() as pool:
        peer = endpoint.add_peer(child.hear())
        last = endpoint.receive_async(4, tag=9)
        waiters = [pool.submit(last.wait, LIMIT) for _ in range(2)]
        list(pool.map(talk, range(4)))
        endpoint.send(peer, b"last", tag=9)
        assert [waiter.result().data for waiter in waiters] == [b"last"] * 2


def test_a_long_wait_sleeps(pair):
    start = time.process_time()
    assert not pair[0].receive_async(1).done(0.5)
    assert time.process_time() - start < 0.1


def test_closing_ends_other_threads_waits_and_frees_their_buffers():
    endpoint, room, is_posted = selvedge.Endpoint(), bytearray(8), threading.Event()

    def wait():
        receive = endpoint.receive_into_async(room)
        is_posted.set()
        receive.wait(LIMIT)

    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(wait)
        assert is_posted.wait(LIMIT)
        endpoint.close()
        assert isinstance(waiter.exception(), selvedge.ClosedError)
    room.clear()
    endpoint.close()
    with pytest.raises(selvedge.ClosedError):
        endpoint.receive(1)


def test_endpoints_that_are_dropped_leave_no_descriptor_or_thread():
    def use():
        endpoint = selvedge.Endpoint()
        endpoint.send(endpoint.add_peer(endpoint.address), b"x")
        assert not endpoint.receive_async(1, tag=1).done(0.002)

    def count():
        return [len(os.listdir(f"/proc/self/{what}")) for what in ["fd", "task"]]

    use()
    gc.collect()
    before = count()
    for _ in range(20):
        use()
    until(lambda: all(now <= then for now, then in zip(count(), before, strict=True)))


def greet_and_wait(pipe, address):
    endpoint = selvedge.Endpoint()
    endpoint.send(endpoint.add_peer(address), b"hello")
    hear(pipe)


def test_a_killed_peer_fails_the_receives_that_name_it(transport):
    with selvedge.Endpoint() as endpoint, Child(greet_and_wait, endpoint.address) as child:
        receive = endpoint.receive_async(1, peer=endpoint.receive(5, timeout=LIMIT).peer)
        child.kill()
        with pytest.raises(selvedge.PeerLostError, match="died.*endpoint") as caught:
            receive.wait(LIMIT)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, ConnectionError) and str(copy) == str(caught.value)


def offer_in_vain(pipe, address):
    with selvedge.Endpoint() as endpoint:
        peer = endpoint.add_peer(address)
        send = endpoint.send_async(peer, b"x" * LONG)
        endpoint.send(peer, b"", tag=1)
        with pytest.raises(selvedge.CancelledError, match="gave the message up"):
            send.wait(LIMIT)
        endpoint.send(peer, b"next")


def test_a_stopped_peer_cannot_outlast_a_timeout():
    with (
        selvedge.Endpoint(transports="tcp") as endpoint,
        Child(offer_in_vain, endpoint.address) as child,
    ):
        peer, room = endpoint.receive(0, tag=1, timeout=LIMIT).peer, bytearray(LONG)
        child.stop()
        with pytest.raises(TimeoutError):
            endpoint.receive_into(room, timeout=0.05)
        room.clear()
        with pytest.raises(TimeoutError):
            endpoint.send(peer, bytes(LONG), timeout=0.05)
        child.signal(signal.SIGCONT)
        assert (endpoint.receive(LONG, timeout=LIMIT).data, child.hear()) == (b"next", None)


def test_settings_and_arguments_are_checked_by_name(pair):
    alice, to_bob, bob, _ = pair
    good = dict(spin=5e-05, linger=timedelta(seconds=1), progress_thread=False, key=None)
    name = f"name:taken-{os.getpid()}"
    with selvedge.Endpoint(name, transports=["shm"], **good):
        with pytest.raises(selvedge.NameTakenError):
            selvedge.Endpoint(name, transports="shm")
    for call, words in [
        (lambda: selvedge.Endpoint(transprts="shm"), "nearest is `transports`"),
        (lambda: selvedge.Endpoint(spin="soon"), "SELVEDGE_SPIN=soon"),
        (lambda: alice.add_peer("nowhere"), "malformed address"),
        (lambda: bob.send(to_bob, b""), "add it first"),
        (lambda: alice.receive(-1), "cannot set -1 bytes aside"),
        (lambda: alice.receive(2**62), "cannot set"),
        (lambda: alice.receive(1, timeout=-1), "a timeout is 0 s or more"),
        (lambda: selvedge.Memory(-1), "negative"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
    with pytest.raises(TypeError, match="pass its `address`"):
        pickle.dumps(alice)
