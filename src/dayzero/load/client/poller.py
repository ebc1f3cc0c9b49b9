"""Reads the sockets that have data, each with the time at which the kernel received it.

Linux stamps every TCP packet as it comes in, so the time is right however long the client takes to get to
it. asyncio's transports drop that stamp, hence one of our own.
"""

import asyncio
import mmap
import select
import socket
import struct
from dataclasses import dataclass
from typing import Protocol

from dayzero.load.client.clock import Clock, now_us

BUFFER_BYTES = 65_536
_SO_TIMESTAMPNS = 35  # Linux's; the socket module has no name for it
_STAMP_BYTES = 32
_READS_PER_TURN = 16  # with more, one turn can outlast the gap between a first token and its second
_PROMPT_US = 20_000
_unpack_timespec = struct.Struct("ll").unpack

Read = tuple[bytes, int, int, bool]
"""Bytes; the latest and the earliest time at which they may have arrived; and whether the last of them
is known to have arrived at that latest time. A plain tuple, as there may be 100,000 a second."""


class Receiver(Protocol):
    streaming: bool
    """Whether its first token has come."""

    def received(self, read: Read) -> None: ...

    def connection_lost(self, error: Exception | None) -> None: ...


@dataclass(slots=True)
class Stream:
    """A socket that a poller reads. It is written and closed like one of asyncio's transports."""

    socket: socket.socket
    receiver: Receiver
    poller: "Poller"
    drained_us: int = 0
    """All that is still unread has arrived after this time."""
    is_first: bool = False

    def write(self, data: bytes) -> None:
        self._send(data, is_resumed=False)
        if not self.is_first:
            self.is_first = True
            self.poller.first.register(self.socket, select.EPOLLIN)

    def _send(self, data: bytes | memoryview, is_resumed: bool) -> None:
        try:
            sent = self.socket.send(data)
        except BlockingIOError:
            sent = 0
        except OSError:  # reading finds the server's refusal, if it sent one, and then the close
            sent = len(data)
        if sent < len(data):
            self.poller.loop.add_writer(self.socket.fileno(), self._send, memoryview(data)[sent:], True)
        elif is_resumed:
            self.poller.loop.remove_writer(self.socket.fileno())

    def abort(self) -> None:
        if (descriptor := self.socket.fileno()) >= 0:
            del self.poller.streams[descriptor]
            self.poller.all.unregister(descriptor)
            if self.is_first:
                self.poller.first.unregister(descriptor)
            self.poller.loop.remove_writer(descriptor)
            self.socket.close()


class Poller:
    """Reads many ready sockets in one callback.

    When it falls behind, those that wait for a first token go first, before a second can pile up on it.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock, self.loop = clock, asyncio.get_running_loop()
        self.all, self.first = select.epoll(), select.epoll()
        """Every socket, and those that wait for a first token."""
        self.streams: dict[int, Stream] = {}
        self._buffer = mmap.mmap(-1, BUFFER_BYTES)  # recvmsg would allocate this much for every read
        self._behind_since_us: int | None = None
        self._turned_us = 0
        self.loop.add_reader(self.all.fileno(), self._turn)

    def add(self, sock: socket.socket, receiver: Receiver) -> Stream:
        sock.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        self.all.register(sock, select.EPOLLIN)
        stream = self.streams[sock.fileno()] = Stream(sock, receiver, self)
        return stream

    def _turn(self) -> None:
        attentive_us = self._clock.attentive_us()
        # Had any socket been left over, this turn would have come as soon as the loop was able.
        behind_us = self._behind_since_us if attentive_us - self._turned_us < _PROMPT_US else None
        since_us = min(attentive_us, behind_us or attentive_us)
        if behind_us:
            self._read(self.first.poll(0), attentive_us)  # the turn before left none of these unread
        ready = self.all.poll(0, _READS_PER_TURN)
        self._behind_since_us = since_us if len(ready) == _READS_PER_TURN else None
        self._read(ready, since_us)
        if self._behind_since_us and not behind_us:
            self._read(self.first.poll(0), attentive_us)
        self._turned_us = now_us()

    def _read(self, ready: list[tuple[int, int]], since_us: int) -> None:
        """All that is read came after `since_us`."""
        buffer, epoch_us, read_us = self._buffer, self._clock.epoch_us, now_us()
        for descriptor, _ in ready:
            stream = self.streams[descriptor]
            try:
                size, stamps, _, _ = stream.socket.recvmsg_into((buffer,), _STAMP_BYTES)
            except BlockingIOError:
                continue
            except OSError as error:
                stream.receiver.connection_lost(error)
                continue
            if not size:
                stream.receiver.connection_lost(None)
                continue
            earliest_us = since_us if since_us > stream.drained_us else stream.drained_us
            if size < BUFFER_BYTES:
                stream.drained_us = read_us
            arrived_us = read_us = now_us()
            if stamps:
                seconds, nanos = _unpack_timespec(stamps[0][2])
                stamp_us = seconds * 1_000_000 + nanos // 1000 - epoch_us
                if stamp_us < read_us:  # or else the wall clock was stepped
                    arrived_us = stamp_us
            stream.receiver.received((buffer[:size], arrived_us, earliest_us, bool(stamps)))
            if stream.is_first and stream.receiver.streaming:  # then its socket is still open
                stream.is_first = False
                self.first.unregister(descriptor)
