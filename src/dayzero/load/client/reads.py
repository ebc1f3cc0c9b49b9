"""Reads many sockets at a time, each with the time at which the kernel received its bytes.

This is the only code that runs for every chunk as it comes. compiled_reads.c does the same in C, for less CPU
time, and is built when dayzero is installed on a machine that has a compiler. Change the two together.
"""

import errno
import mmap
import socket
import struct
from itertools import repeat
from typing import Protocol

from dayzero.load.client.clock import now_us

BUFFER_BYTES = 65_536
"""The most that one read brings."""
MORE_TO_COME = b"}\n\n\r\n"
"""A read that ends with a JSON event in a whole HTTP chunk cannot be the last, so parsing it can wait."""

_BUFFERS = 64
_STAMP_BYTES = 32
_unpack_timespec = struct.Struct("ll").unpack
_receive_into = socket.socket.recvmsg_into

Read = tuple[bytes, int, int, bool]
"""Bytes; the latest and the earliest time at which they may have arrived; and whether the last of them
is known to have arrived at that latest time. A plain tuple, as there may be 100,000 a second."""

UrgentRead = tuple[int, Read, int]
"""A descriptor, a read that was not held, and an errno or 0. No bytes mean that the stream has ended."""

_Received = tuple[int, list[tuple[int, int, bytes]], int, object]
"""The result of recvmsg_into: the size, the stamps, the flags and the address. A size below 0 is -errno."""


class Reader(Protocol):
    """Holds the reads that can wait, so that they are parsed many at a time."""

    def add(self, sock: socket.socket, /) -> None:
        """Begin with a socket, which has no room."""

    def remove(self, descriptor: int, /) -> None: ...

    def set_room(self, descriptor: int, room: int, /) -> None:
        """Hold reads that end with MORE_TO_COME, for as long as they total under `room` bytes."""

    def read(self, ready: list[tuple[int, int]], since_us: int, epoch_us: int, /) -> list[UrgentRead]:
        """Read each socket that epoll found `ready`, and return the reads that are not held.

        All that is read came after `since_us`. `epoch_us` is the wall time less the client's.
        """

    def take(self, descriptor: int, /) -> list[Read]:
        """Return the reads that are held for a socket, and leave it no room."""

    def drained_us(self, descriptor: int, /) -> int:
        """A time after which all that is still unread has arrived."""


def new_reader() -> Reader:
    """The reader in C if it was built, or else the one in Python."""
    try:
        from dayzero.load.client.compiled_reads import CompiledReader
    except ImportError:
        return PythonReader()
    return CompiledReader()


class _Stream:
    __slots__ = ("drained_us", "held", "room", "socket")

    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        self.room = self.drained_us = 0
        self.held: list[Read] = []


class PythonReader:
    def __init__(self) -> None:
        self._streams: dict[int, _Stream] = {}
        # recvmsg would allocate this much for every read, and the reads that wait would splinter the heap.
        self._buffers = [(mmap.mmap(-1, BUFFER_BYTES),) for _ in range(_BUFFERS)]

    def add(self, sock: socket.socket) -> None:
        self._streams[sock.fileno()] = _Stream(sock)

    def remove(self, descriptor: int) -> None:
        del self._streams[descriptor]

    def set_room(self, descriptor: int, room: int) -> None:
        self._streams[descriptor].room = room

    def take(self, descriptor: int) -> list[Read]:
        stream = self._streams[descriptor]
        held = stream.held
        stream.held, stream.room = [], 0
        return held

    def drained_us(self, descriptor: int) -> int:
        return self._streams[descriptor].drained_us

    def read(self, ready: list[tuple[int, int]], since_us: int, epoch_us: int) -> list[UrgentRead]:
        urgent: list[UrgentRead] = []
        for start in range(0, len(ready), _BUFFERS):
            streams = [self._streams[descriptor] for descriptor, _ in ready[start : start + _BUFFERS]]
            urgent += self._read_streams(streams, since_us, epoch_us)
        return urgent

    def _read_streams(self, streams: list[_Stream], since_us: int, epoch_us: int) -> list[UrgentRead]:
        began_us = now_us()
        results = self._receive([stream.socket for stream in streams])
        ended_us = now_us()
        urgent: list[UrgentRead] = []
        for stream, (buffer,), (size, stamps, _, _) in zip(streams, self._buffers, results, strict=False):
            if size <= 0:
                if size != -errno.EAGAIN:
                    urgent.append((stream.socket.fileno(), (b"", 0, 0, False), -size))
                continue
            arrived_us = ended_us
            if stamps:
                seconds, nanos = _unpack_timespec(stamps[0][2])
                arrived_us = seconds * 1_000_000 + nanos // 1000 - epoch_us
                if arrived_us > ended_us:  # the wall clock was stepped
                    arrived_us = ended_us
            data = buffer[:size]
            earliest_us = since_us if since_us > stream.drained_us else stream.drained_us
            read = data, arrived_us, earliest_us, bool(stamps)
            if size < BUFFER_BYTES:
                stream.drained_us = began_us
            if size < stream.room and data[-5:] == MORE_TO_COME:
                stream.room -= size
                stream.held.append(read)
            else:
                urgent.append((stream.socket.fileno(), read, 0))
        return urgent

    def _receive(self, sockets: list[socket.socket]) -> list[_Received]:
        """Read each socket into its buffer. All reads come first, since Python runs slower between them."""
        results: list[_Received] = []
        while (done := len(results)) < len(sockets):
            try:
                results.extend(map(_receive_into, sockets[done:], self._buffers[done:], repeat(_STAMP_BYTES)))
            except OSError as error:  # what was read before it stays in the list
                results.append((-(error.errno or errno.EIO), [], 0, None))
        return results
