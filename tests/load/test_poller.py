"""Each read of a socket has the kernel's time of its arrival."""

import asyncio
import random
import socket
import struct
import time
from contextlib import suppress

import pytest

from dayzero.load.client.clock import Clock, now_us
from dayzero.load.client.poller import BUFFER_BYTES, Poller


class Stream:
    """A connection on loopback. Its poller reads only while `read` runs the event loop."""

    streaming = False

    def __init__(self, runner, listener):
        self.runner, self.clock, self.events = runner, Clock(), []
        self.socket = socket.create_connection(listener.getsockname())
        self.socket.setblocking(False)
        self.server, _ = listener.accept()
        self.server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        runner.run(self._watch())

    async def _watch(self):
        self.transport = Poller(self.clock).add(self.socket, self)

    def received(self, read):
        self.events.append(read)

    def connection_lost(self, error):
        self.transport.abort()
        self.events.append(error)

    def read(self, data=b""):
        if data:
            self.server.sendall(data)
        while not self.events:
            self.runner.run(asyncio.sleep(0.001))
        return self.events.pop(0)


@pytest.fixture
def stream():
    with socket.create_server(("127.0.0.1", 0)) as listener, asyncio.Runner() as runner:
        stream = Stream(runner, listener)
        with stream.socket, stream.server:
            # Linux begins to stamp packets a moment after the first socket asks for it.
            assert any(stream.read(b".")[3] for _ in range(5000))
            yield stream


def test_a_read_has_the_time_of_its_arrival_and_not_that_of_the_reading(stream):
    before_us = now_us()
    stream.server.sendall(b"hello")
    after_us = now_us()
    time.sleep(0.2)
    data, arrived_us, _, is_stamped = stream.read()
    assert (data, is_stamped) == (b"hello", True)
    assert before_us - 50_000 < arrived_us < after_us + 50_000


def test_a_step_of_the_wall_clock_puts_no_read_in_the_future(stream):
    stream.clock.epoch_us -= 3600 * 10**6
    assert now_us() <= stream.read(b"hello")[1] <= now_us()


def test_a_read_came_after_the_socket_was_last_empty(stream):
    before_us = now_us()
    stream.read(b"a")
    after_us = now_us()
    assert before_us <= stream.read(b"b")[2] <= after_us


def test_a_read_that_fills_the_buffer_does_not_count_as_emptying_the_socket(stream):
    stream.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, BUFFER_BYTES + 1)
    full = stream.read(b"x" * (BUFFER_BYTES + 1))
    stream.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)
    rest = stream.read()
    assert (len(full[0]), rest[0], rest[2]) == (BUFFER_BYTES, b"x", full[2])


@pytest.mark.parametrize("is_reset", [False, True])
def test_a_close_and_a_reset_are_told_apart(stream, is_reset):
    stream.server.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", is_reset, 0))
    stream.server.close()
    assert isinstance(stream.read(), ConnectionResetError if is_reset else type(None))


def test_a_request_that_is_larger_than_the_socket_s_buffer_is_written_whole(stream):
    data, arrived = random.Random(0).randbytes(2**23), bytearray()
    stream.transport.write(data)
    stream.server.setblocking(False)
    deadline = time.monotonic() + 60
    while len(arrived) < len(data) and time.monotonic() < deadline:
        stream.runner.run(asyncio.sleep(0))
        with suppress(BlockingIOError):
            arrived += stream.server.recv(2**20)
    assert arrived == data
    assert not stream.runner.get_loop().remove_writer(stream.socket.fileno())
