"""Whatever is given as a buffer gets the right result or a clear error."""

import array
import ctypes
import mmap
import sys
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import selvedge
import torch

VALUES = bytes(range(24))


def writable_buffers():
    return [
        bytearray(24),
        memoryview(bytearray(30))[3:27],
        array.array("i", [0] * 6),
        mmap.mmap(-1, 24),
        (ctypes.c_double * 3)(),
        np.zeros((2, 3), np.float32),
        np.zeros(2, [("Odd", "i4"), ("b", "f8")]),
        selvedge.Memory(24),
        torch.zeros(2, 6, dtype=torch.bfloat16),
        torch.zeros(10)[2:8],
        torch.zeros(3, dtype=torch.complex64),
        torch.nn.Parameter(torch.zeros(6)),
        torch.frombuffer(selvedge.Memory(24), dtype=torch.int64),
    ]


def test_every_kind_of_buffer_is_filled_and_sent_in_place(pair):
    alice, to_bob, bob, to_alice = pair
    for buffer in writable_buffers():
        references = sys.getrefcount(buffer)
        alice.send(to_bob, VALUES)
        assert bob.receive_into(buffer).size == 24
        bob.send(to_alice, buffer)
        assert alice.receive(99).data == VALUES, type(buffer)
        assert sys.getrefcount(buffer) == references


def test_scalars_and_empty_arrays_are_buffers_too(pair):
    alice, to_bob, bob, _ = pair
    seven = (7).to_bytes(8, sys.byteorder)
    for given, expected in [
        (np.array(7), seven),
        (np.int64(7), seven),
        (torch.tensor(7), seven),
        (ctypes.c_int64(7), seven),
        (np.zeros((0, 3)), b""),
        (torch.zeros(0), b""),
        (selvedge.Memory(0), b""),
        ([], b""),
    ]:
        alice.send(to_bob, given)
        assert bob.receive(8).data == expected


class OnGpu:
    __cuda_array_interface__ = {}


def shrunk():
    tensor = torch.zeros(100)
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize(
    "make, words",
    [
        (lambda: np.zeros(8)[::2], "not contiguous"),
        (lambda: np.zeros((2, 3)).T, "not contiguous"),
        (lambda: memoryview(bytearray(8))[::-1], "not contiguous"),
        (lambda: torch.zeros(2, 3).t(), "not contiguous"),
        (lambda: np.array([None, 1]), "Python objects"),
        (lambda: np.zeros(1, [("a", "i4"), ("b", "O")]), "Python objects"),
        (lambda: torch.zeros(3, device="meta"), "device `meta`"),
        (lambda: torch.zeros(3).to_sparse(), "not dense"),
        (lambda: torch.zeros(3, dtype=torch.complex64).conj(), "conjugate"),
        (shrunk, "no memory of its own"),
        (OnGpu, "on a GPU"),
    ],
)
def test_a_buffer_that_cannot_be_used_in_place_is_refused(pair, make, words):
    alice, to_bob, _, _ = pair
    for call in [
        lambda it: alice.send(to_bob, it),
        lambda it: alice.send(to_bob, [b"first", it]),
        alice.receive_into,
        alice.register,
    ]:
        with pytest.raises(selvedge.UsageError, match=words):
            call(make())


def test_a_read_only_buffer_is_never_written(pair):
    alice, to_bob, _, _ = pair
    frozen = np.frombuffer(b"12345678")
    group = alice.open_group([alice.address])
    for call in [
        alice.receive_into,
        lambda it: alice.read(to_bob, 1, 0, it),
        lambda it: alice.register(it, writable=True),
        group.allreduce,
    ]:
        for buffer in [b"12345678", frozen]:
            with pytest.raises(selvedge.UsageError, match="read-only"):
                call(buffer)
    with pytest.raises(TypeError, match="not str"):
        alice.send(to_bob, "text")


def test_memory_that_is_lent_cannot_move(pair):
    alice, to_bob, bob, _ = pair
    room, region, tensor = bytearray(4), torch.zeros(4), torch.arange(1 << 20)
    receive = bob.receive_into_async(room, tag=1)
    with pytest.raises(BufferError):
        room.extend(b"more")
    receive.cancel()
    with bob.register(region, writable=True), pytest.raises(RuntimeError, match="not resizable"):
        region.resize_(1000)

    send = alice.send_async(to_bob, tensor)
    with pytest.raises(RuntimeError, match="not resizable"):
        tensor.untyped_storage().resize_(0)
    tensor.set_(torch.arange(1))
    _others = [torch.full((1 << 20,), -1) for _ in range(4)]
    assert bob.receive(8 << 20).data == np.arange(1 << 20).tobytes()
    send.wait()


@pytest.mark.parametrize("share", [torch.Tensor.share_memory_, ForkingPickler.dumps])
def test_a_tensor_that_is_lent_is_not_moved_to_shared_memory(pair, share):
    alice, to_bob, bob, _ = pair
    tensor = torch.zeros(4, dtype=torch.uint8)
    with bob.register(tensor[2:], writable=True) as region:
        receive = bob.receive_into_async(tensor[:2])
        for end in [lambda: (alice.send(to_bob, b"ab"), receive.wait()), lambda: None]:
            with pytest.raises(selvedge.UsageError, match="call `share_memory_..` before"):
                share(tensor)
            end()
        alice.write(to_bob, region.key, 0, b"cd")
    assert bytes(tensor.share_memory_()) == b"abcd"
    with bob.register(tensor, writable=True) as region:
        share(tensor)
        alice.write(to_bob, region.key, 0, b"efgh")
    assert bytes(tensor) == b"efgh"
