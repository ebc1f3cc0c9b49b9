"""The client's worker processes: how many a load needs, how each is started, and what it reports."""

import math
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec
import psutil

from dayzero.errors import DayzeroError
from dayzero.load.client.batch import Batch
from dayzero.load.client.connection import Habits
from dayzero.processes import die_with_parent
from dayzero.records.timings import Request

WORKERS_VARIABLE = "DAYZERO_CLIENT_WORKERS"
# What one worker is given. Each is about half of a core, at 100 tokens a second for a stream.
_STREAMS = 256
_TOKENS_PER_S = 25_000
_REQUESTS_PER_S = 1_000
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def worker_count(batch: Batch, concurrency: int | None, schedule: Sequence[int] | None) -> int:
    """As many as the load needs, but at most half of the free cores: the server may need the others."""
    streams = min(concurrency or batch.sessions, batch.sessions)
    if stated := os.environ.get(WORKERS_VARIABLE):
        if not stated.isdecimal() or not int(stated):
            raise DayzeroError(f"{WORKERS_VARIABLE} is {stated!r}; set it to 1 or more, or unset it")
        return min(int(stated), streams)
    needed = streams / _STREAMS
    if schedule and schedule[-1]:
        work_s = max(batch.output_tokens / _TOKENS_PER_S, len(batch) / _REQUESTS_PER_S)
        needed = min(needed, work_s / (schedule[-1] / 1e6))
    return 1 if needed <= 1 else max(1, min(math.ceil(needed), round(free_cores()) // 2))


def free_cores() -> float:
    """Measure how many of the cores that this process may use are idle, within its container's quota."""
    busy = psutil.cpu_percent(0.1, percpu=True)
    allowed = os.sched_getaffinity(0) if sys.platform == "linux" else range(len(busy))
    free = sum(1 - percent / 100 for core, percent in enumerate(busy) if core in allowed)
    with suppress(OSError, ValueError):  # no quota reads "max"
        quota, period = _CPU_QUOTA.read_text().split()
        free = min(free, int(quota) / int(period))
    return free


class Ready(msgspec.Struct, tag=True):
    """The worker waits to be told when the batch begins."""


class Ended(msgspec.Struct, tag=True):
    request: Request
    answer: str | None


class GaveUp(msgspec.Struct, tag=True):
    reason: str


class Done(msgspec.Struct, tag=True):
    habits: Habits
    open_connections: int


Report = Ready | Ended | GaveUp | Done
_decode_reports = msgspec.json.Decoder(Report).decode_lines


class Parent:
    """A worker's end of the socket to its parent. A slow parent never makes the worker wait."""

    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        """After the start, it becomes readable when the worker is to send no more."""
        self._unsent = bytearray()

    def await_start(self) -> int:
        """Report as ready, and return the time at which the batch begins."""
        self.report(Ready())
        return int.from_bytes(self.socket.recv(8, socket.MSG_WAITALL))

    def report(self, report: Report) -> None:
        self._unsent += msgspec.json.encode(report) + b"\n"
        self.flush()

    def flush(self) -> None:
        if self._unsent:
            with suppress(BlockingIOError):
                del self._unsent[: self.socket.send(self._unsent, socket.MSG_DONTWAIT)]

    def leave(self, report: Done) -> NoReturn:
        self.report(report)
        self.socket.setblocking(True)  # the event loop has changed that
        self.socket.sendall(self._unsent)
        os._exit(0)


def crash(error: BaseException) -> NoReturn:
    """End a worker at a fault of its own. If it went on, its requests would time out and blame the server."""
    try:
        traceback.print_exception(error)
        sys.stderr.flush()
    finally:
        os._exit(1)


class Child:
    """A worker process, as its parent sees it. It is forked, so it has the batch without a copy."""

    def __init__(self, work: Callable[[Parent], object]) -> None:
        self.socket, theirs = socket.socketpair()
        self._unread = b""
        self.is_ready = self.is_done = self.is_gone = False
        parent = os.getpid()
        self._pid = os.fork()
        if not self._pid:
            try:
                signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stores what has ended, and ends us
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                self.socket.close()
                if sys.platform == "linux":
                    die_with_parent()
                if os.getppid() == parent:
                    work(Parent(theirs))
            except BaseException as error:
                crash(error)
            os._exit(1)
        theirs.close()

    def start_at(self, origin_us: int) -> None:
        with suppress(OSError):  # `reports` finds that it is gone
            self.socket.sendall(origin_us.to_bytes(8))

    def stop_sending(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)

    def reports(self) -> list[Report]:
        """Return what it has reported since the last call, without waiting."""
        try:
            while data := self.socket.recv(1 << 18, socket.MSG_DONTWAIT):
                self._unread += data
            self.is_gone = True
        except BlockingIOError:
            pass
        except ConnectionError:
            self.is_gone = True
        lines, _, self._unread = self._unread.rpartition(b"\n")
        return _decode_reports(lines)

    def kill(self) -> None:
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
