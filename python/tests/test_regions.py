"""Reads, writes, atomics and page lists, on another process's memory."""

import signal
import weakref

import numpy as np
import pytest
import selvedge
from support import LIMIT, Child, hear

PAGES, WORDS = 4000, 64
PAGE = 8 * WORDS


def lend(pipe, is_shareable):
    """Each page holds its number. The process makes no calls while it waits."""
    memory = (selvedge.Memory if is_shareable else bytearray)(PAGES * PAGE)
    cache = np.frombuffer(memory, np.int64).reshape(PAGES, WORDS)
    cache[:] = np.arange(PAGES)[:, None]
    endpoint = selvedge.Endpoint()
    pipe.send((endpoint.address, endpoint.register(cache, writable=True).key))
    hear(pipe)
    return cache[:, 0].tolist()


@pytest.fixture(params=[True, False], ids=["shareable", "private"])
def cache(request, transport):
    with Child(lend, request.param) as child, selvedge.Endpoint(linger=0) as endpoint:
        address, key = child.hear()
        yield endpoint, endpoint.add_peer(address), key, child


def test_pages_go_where_their_lists_say(cache):
    endpoint, peer, key, child = cache
    dice = np.random.default_rng(1)
    there, here = dice.permutation(PAGES)[:3000], dice.permutation(3000)
    room = np.zeros((3001, WORDS), np.int64)
    for pages in [there, there.tolist(), there.astype(np.int32), iter(there), there.repeat(2)[::2]]:
        room[:] = -1
        endpoint.read_pages(peer, key, pages, room, page_size=PAGE, timeout=LIMIT)
        assert (room[:3000] == there[:, None]).all() and (room[3000] == -1).all()
    endpoint.read_pages(peer, key, there, room, page_size=PAGE, local_pages=here)
    assert (room[here] == there[:, None]).all()
    endpoint.read_pages(peer, key, [], room, page_size=PAGE)

    room[:3] = [[-10], [-11], [-12]]
    endpoint.write_pages(peer, key, range(5, 0, -2), room, page_size=PAGE, local_pages=[1, 2, 0])
    child.pipe.send(None)
    assert child.hear()[:7] == [0, -10, 2, -12, 4, -11, 6]


def test_ranges_and_atomics_reach_single_words(cache):
    endpoint, peer, key, _ = cache
    words = np.zeros(3, np.int64)
    endpoint.write(peer, key, 8, np.array([40]))
    assert endpoint.fetch_add(peer, key, 8, 3) == 40
    assert endpoint.fetch_add(peer, key, 8, np.int64(-1)) == 43
    assert endpoint.compare_swap(peer, key, 8, 7, 1) == 42
    assert endpoint.compare_swap(peer, key, 8, 42, 99) == 42
    endpoint.write_ranges(peer, [(key, 16, 8)], np.array([5]))
    endpoint.read_ranges(peer, [(key, 9 * PAGE, 8), [key, 8, 16]], [words[:2], words[2:]])
    assert words.tolist() == [9, 99, 5]
    endpoint.read(peer, key, 3 * PAGE - 8, words)
    assert words.tolist() == [2, 3, 3]


def test_a_bad_list_moves_nothing_and_names_its_fault(pair):
    alice, to_bob, bob, _ = pair
    key, room = bob.register(b"x" * 100).key, bytearray(30)

    def read(pages, size=10, **more):
        alice.read_pages(to_bob, key, pages, room, page_size=size, **more)

    for call, error, words in [
        (lambda: read([0, 10, 1]), selvedge.AccessError, "range 1 of the list"),
        (lambda: read([2**62]), selvedge.AccessError, "bounds"),
        (lambda: read([0, -1]), ValueError, "no page -1"),
        (lambda: read([0.5]), TypeError, "integer"),
        (lambda: read(range(4)), ValueError, "30 bytes, and so no page 3"),
        (lambda: read([0], local_pages=[3]), ValueError, "no page 3"),
        (lambda: read([0], local_pages=[0, 1]), ValueError, "2 local pages for 1 remote"),
        (lambda: read([0], size=0), ValueError, "at least one byte"),
        (lambda: alice.read_ranges(to_bob, [(key, 0, 5)], room), ValueError, "must add up"),
        (lambda: alice.read(to_bob, key + 1, 0, room), selvedge.AccessError, "no region"),
        (lambda: alice.write(to_bob, key, 0, b"y"), selvedge.AccessError, "rights"),
    ]:
        with pytest.raises(error, match=words):
            call()
        assert room == bytes(30)


def test_a_region_keeps_its_array_until_it_or_its_endpoint_closes(pair):
    alice, to_bob, bob, _ = pair
    arrays = [np.arange(2), np.arange(2)]
    alive = [weakref.ref(array) for array in arrays]
    first, second_key = bob.register(arrays.pop(0)), bob.register(arrays.pop()).key
    first.close()
    first.close()
    assert alive[0]() is None and alive[1]() is not None
    with pytest.raises(selvedge.AccessError):
        alice.read(to_bob, first.key, 0, bytearray(8))
    alice.read(to_bob, second_key, 0, bytearray(8))
    bob.close()
    assert alive[1]() is None


def test_a_read_from_a_stopped_peer_times_out_and_writes_no_more(transport):
    with Child(lend, False) as child, selvedge.Endpoint() as endpoint:
        address, key = child.hear()
        peer, room = endpoint.add_peer(address), np.zeros((PAGES, WORDS), np.int64)
        endpoint.read(peer, key, 0, room)
        child.stop()
        with pytest.raises(TimeoutError):
            endpoint.read(peer, key, 0, room, timeout=0.05)
        room[:] = -1
        child.signal(signal.SIGCONT)
        assert endpoint.fetch_add(peer, key, PAGE, 0, timeout=LIMIT) == 1
        assert (room == -1).all()
