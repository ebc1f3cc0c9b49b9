"""Byte streams that say when each piece arrived.

Over plain TCP the kernel stamps every packet as it comes in, so the time is right however long the client
takes to get to it. asyncio's transports drop that stamp, hence one of our own. TLS goes through asyncio's,
and is stamped when it is read.
"""

import asyncio
import socket
import ssl
import struct
import sys
from typing import Protocol, cast

from dayzero.load.clock import Clock, now_us

_SO_TIMESTAMPNS = 35  # Linux's; the socket module has no name for it
_unpack_timespec = struct.Struct("ll").unpack


class Receiver(Protocol):
    def received(self, data: bytes, arrived_us: int, exact: bool) -> None:
        """With `exact`, the time is when the last of these bytes reached this host."""

    def lost(self, error: Exception | None) -> None: ...


class Transport(Protocol):
    def write(self, data: bytes) -> None: ...

    def abort(self) -> None: ...


class Stamped:
    def __init__(self, sock: socket.socket, receiver: Receiver, clock: Clock) -> None:
        if sys.platform == "linux":
            sock.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        self._socket, self._receiver, self._clock = sock, receiver, clock
        self._unsent = memoryview(b"")
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(sock.fileno(), self._read)

    def write(self, data: bytes) -> None:
        self._unsent = memoryview(data)
        self._send()
        if self._unsent:
            self._loop.add_writer(self._socket.fileno(), self._resume)

    def abort(self) -> None:
        if (descriptor := self._socket.fileno()) >= 0:
            self._loop.remove_reader(descriptor)
            self._loop.remove_writer(descriptor)
            self._socket.close()

    def _send(self) -> None:
        try:
            self._unsent = self._unsent[self._socket.send(self._unsent) :] or memoryview(b"")
        except BlockingIOError:
            pass
        except OSError:  # reading finds the server's refusal, if it sent one, and then the close
            self._unsent = memoryview(b"")

    def _resume(self) -> None:
        self._send()
        if not self._unsent:
            self._loop.remove_writer(self._socket.fileno())

    def _read(self) -> None:
        try:
            data, stamps, _, _ = self._socket.recvmsg(65_536, 32)
        except BlockingIOError:
            return
        except OSError as error:
            self._receiver.lost(error)
            return
        if not data:
            self._receiver.lost(None)
        elif stamps:
            seconds, nanos = _unpack_timespec(stamps[0][2])
            self._receiver.received(data, seconds * 1_000_000 + nanos // 1000 - self._clock.epoch_us, True)
        else:
            self._receiver.received(data, now_us(), False)


class _Decrypted(asyncio.Protocol):
    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver

    def data_received(self, data: bytes) -> None:
        self._receiver.received(data, now_us(), False)

    def connection_lost(self, exc: Exception | None) -> None:
        self._receiver.lost(exc)


class Dialer:
    """Opens connections to one server, directly: a proxy would buffer the stream."""

    def __init__(self, host: str, port: int, tls: bool, clock: Clock) -> None:
        self._host, self._port, self._clock = host, port, clock
        self._tls = ssl.create_default_context() if tls else None
        self._addresses: list[tuple[int, tuple[object, ...]]] = []

    async def connect(self, receiver: Receiver) -> Transport:
        sock = await self._open()
        if not self._tls:
            return Stamped(sock, receiver, self._clock)
        transport, _ = await asyncio.get_running_loop().create_connection(
            lambda: _Decrypted(receiver), sock=sock, ssl=self._tls, server_hostname=self._host
        )
        return cast(Transport, transport)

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
