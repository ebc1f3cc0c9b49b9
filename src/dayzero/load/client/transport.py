"""Byte streams that say when each piece arrived.

Linux stamps every TCP packet as it comes in, so the time is right however long the client takes to get to
it. asyncio's transports drop that stamp, hence one of our own. TLS goes through asyncio's, and is stamped
when it is read.
"""

import asyncio
import mmap
import select
import socket
import ssl
import struct
import sys
import time
from collections.abc import Sequence
from itertools import repeat
from operator import itemgetter
from typing import Protocol, cast

from dayzero.load.client.acknowledgements import Acknowledgements
from dayzero.load.client.clock import Clock, now_us
from dayzero.load.client.naps import Naps

_SO_TIMESTAMPNS = 35  # Linux's; the socket module has no name for it
_READS_PER_TURN = 64  # with more, one turn can outlast the gap between a first token and its second
_BUFFER_BYTES = 65_536
_PROMPT_US = 20_000
_STAMP_BYTES = 32
_unpack_timespec = struct.Struct("ll").unpack
_socket_of = itemgetter(0)
_receive_into = socket.socket.recvmsg_into

_Received = tuple[int, list[tuple[int, int, bytes]], int, OSError | None]
"""The result of recvmsg_into: the size, the stamps and the flags. The error takes the address's place."""

Read = tuple[bytes, int, int, bool]
"""Bytes; the latest and the earliest time at which they may have arrived; and whether the last of them
is known to have arrived at that latest time. A plain tuple, as there may be 100,000 a second."""

MORE_TO_COME = b"}\n\n\r\n"
"""A read that ends with a JSON event in a whole HTTP chunk cannot be the last, so parsing it can wait."""


class Receiver(Protocol):
    streaming: bool
    """Whether its first token has come."""
    room: int
    """How many bytes of reads that end with MORE_TO_COME may go to `put_off` without a call of `received`."""
    put_off: list[Read]
    drained_us: int
    """A time after which all that is still unread has arrived."""

    def received(self, read: Read) -> None: ...

    def lost(self, error: Exception | None) -> None: ...


class Transport(Protocol):
    def write(self, data: bytes) -> None: ...

    def abort(self) -> None: ...


class _Poller:
    """Reads many ready sockets in one callback, which takes a third less time than a callback for each.

    When it falls behind, those that wait for a first token go first, before a second can pile up on it.
    """

    def __init__(self, clock: Clock, naps: Naps, acknowledgements: Acknowledgements) -> None:
        self._clock, self._naps, self._acknowledgements = clock, naps, acknowledgements
        self._all, self._first = select.epoll(), select.epoll()
        self._watched: dict[int, tuple[socket.socket, Receiver]] = {}
        self._firsts: set[int] = set()
        # recvmsg would allocate this much for every read, and the reads that wait would splinter the heap.
        self._buffers = [(mmap.mmap(-1, _BUFFER_BYTES),) for _ in range(_READS_PER_TURN)]
        self._behind_since_us: int | None = None
        self._turned_us = 0
        asyncio.get_running_loop().add_reader(self._all.fileno(), self._turn)

    def add(self, sock: socket.socket, receiver: Receiver) -> None:
        sock.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        # Edge-triggered, the kernel checks a socket once for each chunk and not twice.
        self._all.register(sock, select.EPOLLIN | select.EPOLLRDHUP | select.EPOLLET)
        self._watched[sock.fileno()] = sock, receiver

    def put_first(self, sock: socket.socket) -> None:
        self._naps.count_request()
        if (descriptor := sock.fileno()) not in self._firsts:
            self._firsts.add(descriptor)
            self._first.register(descriptor, select.EPOLLIN)

    def remove(self, sock: socket.socket) -> None:
        del self._watched[sock.fileno()]
        self._all.unregister(sock)
        if sock.fileno() in self._firsts:
            self._put_back(sock.fileno())

    def _report_until_empty(self, descriptor: int) -> None:
        """Make a socket level-triggered, because one read may leave more data in it, or its end."""
        self._all.modify(descriptor, select.EPOLLIN)

    def _put_back(self, descriptor: int) -> None:
        self._firsts.remove(descriptor)
        self._first.unregister(descriptor)

    def close(self) -> None:
        self._all.close()
        self._first.close()

    def _turn(self) -> None:
        attentive = self._clock.attentive_us()
        if self._behind_since_us is None and (nap_us := self._naps.length_us(now_us())):
            time.sleep(nap_us / 1e6)
        # Had any socket been left over, this turn would have come as soon as the loop was able.
        behind = self._behind_since_us if attentive - self._turned_us < _PROMPT_US else None
        since = min(attentive, behind or attentive)
        ready = self._all.poll(0, _READS_PER_TURN)
        self._behind_since_us = since if len(ready) == _READS_PER_TURN else None
        for descriptor, events in ready:
            if events != select.EPOLLIN:
                self._report_until_empty(descriptor)
        self._read(ready, since, attentive)
        if self._behind_since_us:
            firsts = self._first.poll(0)
            for start in range(0, len(firsts), _READS_PER_TURN):
                self._read(firsts[start : start + _READS_PER_TURN], attentive, attentive)
            self._turned_us = now_us()

    def _read(self, ready: list[tuple[int, int]], since: int, first_since: int) -> None:
        """What is read came after `since`; a first token, which no turn leaves unread, after `first_since`.

        This loop runs for every chunk, so it calls as little as it can.
        """
        if not ready:
            return
        watched, epoch, now = self._watched, self._clock.epoch_us, now_us()
        streams = [watched[descriptor] for descriptor, _ in ready]
        self._naps.count_reads(len(ready), now - streams[0][1].drained_us)
        results = self._receive(list(map(_socket_of, streams)))
        received_us, last_seconds, second_us = now_us(), 0, -epoch
        for (sock, receiver), (buffer,), result in zip(streams, self._buffers, results, strict=False):
            size, stamps, _, error = result
            if not size:
                if not isinstance(error, BlockingIOError):
                    receiver.lost(error)
                continue
            data = buffer[:size]
            earliest = since if since > receiver.drained_us else receiver.drained_us
            if size < _BUFFER_BYTES:
                receiver.drained_us = now
            else:
                self._report_until_empty(sock.fileno())
            if stamps:
                seconds, nanos = _unpack_timespec(stamps[0][2])
                if seconds != last_seconds:
                    last_seconds, second_us = seconds, seconds * 1_000_000 - epoch
                arrived = second_us + nanos // 1000
                if arrived > received_us:  # the wall clock was stepped
                    arrived = received_us
            else:
                arrived = received_us
            if size < receiver.room and stamps and data[-5:] == MORE_TO_COME:
                receiver.room -= size
                receiver.put_off.append((data, arrived, earliest, True))
            elif (descriptor := sock.fileno()) in self._firsts:
                receiver.received((data, arrived, max(earliest, first_since), bool(stamps)))
                if receiver.streaming and descriptor in self._firsts:
                    self._put_back(descriptor)
                    self._acknowledgements.delay_if_safe(sock, len(watched))
            else:
                self._acknowledgements.observe(sock, len(receiver.put_off))
                receiver.received((data, arrived, earliest, bool(stamps)))

    def _receive(self, sockets: Sequence[socket.socket]) -> list[_Received]:
        """Read each socket into its buffer. All reads come first, since Python runs slower between them."""
        results: list[_Received] = []
        while (done := len(results)) < len(sockets):
            try:
                results.extend(map(_receive_into, sockets[done:], self._buffers[done:], repeat(_STAMP_BYTES)))
            except OSError as error:  # what was read before it stays in the list
                results.append((0, [], 0, error))
        return results


class _Stamped:
    def __init__(self, sock: socket.socket, receiver: Receiver, poller: _Poller) -> None:
        self._socket, self._poller = sock, poller
        self._unsent: bytes | memoryview = b""
        self._loop = asyncio.get_running_loop()
        poller.add(sock, receiver)

    def write(self, data: bytes) -> None:
        self._unsent = data
        self._send()
        self._poller.put_first(self._socket)
        if self._unsent:
            self._loop.add_writer(self._socket.fileno(), self._resume)

    def abort(self) -> None:
        if (descriptor := self._socket.fileno()) >= 0:
            self._poller.remove(self._socket)
            self._loop.remove_writer(descriptor)
            self._socket.close()

    def _send(self) -> None:
        try:
            sent = self._socket.send(self._unsent)
            self._unsent = memoryview(self._unsent)[sent:] if sent < len(self._unsent) else b""
        except BlockingIOError:
            pass
        except OSError:  # reading finds the server's refusal, if it sent one, and then the close
            self._unsent = b""

    def _resume(self) -> None:
        self._send()
        if not self._unsent:
            self._loop.remove_writer(self._socket.fileno())


class _Unstamped(asyncio.Protocol):
    def __init__(self, receiver: Receiver, clock: Clock) -> None:
        self._receiver, self._clock = receiver, clock

    def data_received(self, data: bytes) -> None:
        self._receiver.received((data, now_us(), self._clock.attentive_us(), False))

    def connection_lost(self, exc: Exception | None) -> None:
        self._receiver.lost(exc)


class Dialer:
    """Opens connections to one server, directly: a proxy would buffer the stream."""

    def __init__(self, host: str, port: int, tls: bool, clock: Clock) -> None:
        self._host, self._port, self._clock = host, port, clock
        self._tls = ssl.create_default_context() if tls else None
        self._addresses: list[tuple[int, tuple[object, ...]]] = []
        self._poller: _Poller | None = None
        self.naps = Naps()
        self.acknowledgements = Acknowledgements()

    async def connect(self, receiver: Receiver) -> Transport:
        sock = await self._open()
        if sys.platform == "linux" and not self._tls:
            self._poller = self._poller or _Poller(self._clock, self.naps, self.acknowledgements)
            return _Stamped(sock, receiver, self._poller)
        transport, _ = await asyncio.get_running_loop().create_connection(
            lambda: _Unstamped(receiver, self._clock),
            sock=sock,
            ssl=self._tls,
            server_hostname=self._host if self._tls else None,
        )
        return cast(Transport, transport)

    def close(self) -> None:
        """After the event loop has closed."""
        if self._poller:
            self._poller.close()

    async def _open(self) -> socket.socket:
        if not self._addresses:
            found = socket.getaddrinfo(self._host, self._port, type=socket.SOCK_STREAM)
            self._addresses = [(family, address) for family, *_, address in found]
        *others, last = self._addresses
        for family, address in others:
            try:
                sock = await _connected(family, address)
            except OSError:
                continue
            self._addresses = [(family, address)]
            return sock
        sock = await _connected(*last)
        self._addresses = [last]
        return sock


async def _connected(family: int, address: tuple[object, ...]) -> socket.socket:
    sock = socket.socket(family)
    try:
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await asyncio.get_running_loop().sock_connect(sock, address)
    except BaseException:
        sock.close()
        raise
    return sock
