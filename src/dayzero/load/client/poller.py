"""Decides when the sockets are read, and gives what was read to their receivers."""

import asyncio
import os
import select
import socket
import time
from typing import Protocol

from dayzero.load.client.acknowledgements import Acknowledgements
from dayzero.load.client.clock import Clock, now_us
from dayzero.load.client.naps import Naps
from dayzero.load.client.reads import BUFFER_BYTES, Read, new_reader

_SO_TIMESTAMPNS = 35  # Linux's; the socket module has no name for it
_READS_PER_TURN = 64  # with more, one turn can outlast the gap between a first token and its second
_PROMPT_US = 20_000


class Receiver(Protocol):
    streaming: bool
    """Whether its first token has come."""
    room: int
    """How many bytes of reads that end with MORE_TO_COME may go to `put_off` without a call of `received`."""
    put_off: list[Read]

    def received(self, read: Read) -> None: ...

    def lost(self, error: Exception | None) -> None: ...


class Poller:
    """Reads many ready sockets in one callback, which takes a third less time than a callback for each.

    When it falls behind, those that wait for a first token go first, before a second can pile up on it.
    """

    def __init__(self, clock: Clock, naps: Naps, acknowledgements: Acknowledgements) -> None:
        self._clock, self._naps, self._acknowledgements = clock, naps, acknowledgements
        self._all, self._first = select.epoll(), select.epoll()
        self._firsts: set[int] = set()
        """The sockets that wait for a first token."""
        self._reader = new_reader()
        self._watched: dict[int, tuple[socket.socket, Receiver]] = {}
        self._behind_since_us: int | None = None
        self._turned_us = 0
        asyncio.get_running_loop().add_reader(self._all.fileno(), self._turn)

    def add(self, sock: socket.socket, receiver: Receiver) -> None:
        sock.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        # Edge-triggered, the kernel checks a socket once for each chunk and not twice.
        self._all.register(sock, select.EPOLLIN | select.EPOLLRDHUP | select.EPOLLET)
        self._watched[sock.fileno()] = sock, receiver
        self._reader.add(sock)

    def put_first(self, sock: socket.socket) -> None:
        """Call this when a request is sent."""
        self._naps.count_request()
        if (descriptor := sock.fileno()) not in self._firsts:
            self._firsts.add(descriptor)
            self._first.register(descriptor, select.EPOLLIN)

    def remove(self, sock: socket.socket) -> None:
        del self._watched[sock.fileno()]
        self._reader.remove(sock.fileno())
        self._all.unregister(sock)
        if sock.fileno() in self._firsts:
            self._put_back(sock.fileno())

    def close(self) -> None:
        self._all.close()
        self._first.close()

    def deliver_held(self, descriptor: int) -> None:
        """Move the reads that are held for a socket, if it is still open, to its receiver's `put_off`."""
        if descriptor in self._watched and (held := self._reader.take(descriptor)):
            sock, receiver = self._watched[descriptor]
            self._acknowledgements.observe(sock, len(held))
            receiver.put_off += held
            receiver.room -= sum([len(read[0]) for read in held])

    def _put_back(self, descriptor: int) -> None:
        self._firsts.remove(descriptor)
        self._first.unregister(descriptor)

    def _report_until_empty(self, descriptor: int) -> None:
        """Make a socket level-triggered, because one read may leave more data in it, or its end."""
        self._all.modify(descriptor, select.EPOLLIN)

    def _turn(self) -> None:
        attentive_us = self._clock.attentive_us()
        if self._behind_since_us is None and (nap_us := self._naps.length_us(now_us())):
            time.sleep(nap_us / 1e6)
        # Had any socket been left over, this turn would have come as soon as the loop was able.
        behind_us = self._behind_since_us if attentive_us - self._turned_us < _PROMPT_US else None
        since_us = min(attentive_us, behind_us or attentive_us)
        if behind_us:
            self._read(self._first.poll(0), attentive_us)  # the turn before left none of these unread
        ready = self._all.poll(0, _READS_PER_TURN)
        self._behind_since_us = since_us if len(ready) == _READS_PER_TURN else None
        for descriptor, events in ready:
            if events != select.EPOLLIN:
                self._report_until_empty(descriptor)
        if ready:
            self._naps.count_reads(len(ready), now_us() - self._reader.drained_us(ready[0][0]))
            self._read(ready, since_us)
        if self._behind_since_us and not behind_us:
            self._read(self._first.poll(0), attentive_us)
        self._turned_us = now_us()

    def _read(self, ready: list[tuple[int, int]], since_us: int) -> None:
        for descriptor, read, error in self._reader.read(ready, since_us, self._clock.epoch_us):
            sock, receiver = self._watched[descriptor]
            if receiver.streaming:
                self.deliver_held(descriptor)
            if not read[0]:
                receiver.lost(OSError(error, os.strerror(error)) if error else None)
                continue
            if len(read[0]) == BUFFER_BYTES:
                self._report_until_empty(descriptor)
            receiver.received(read)
            if receiver.streaming:  # then its socket is still open
                self._reader.set_room(descriptor, receiver.room)
                if descriptor in self._firsts:
                    self._put_back(descriptor)
                    self._acknowledgements.delay_if_safe(sock, len(self._watched))
