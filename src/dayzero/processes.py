"""Identifies and finds processes, makes one end with another, and stops groups of processes."""

import ctypes
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, Self

import psutil

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_KILL_WAIT_S = 120  # a worker stays visible while the driver frees its GPU memory
_REPEAT_EXIT_S = 3


class Identity(NamedTuple):
    """Identifies a process by its pid and start time, because a pid can be reused."""

    pid: int
    born: float

    @classmethod
    def own(cls) -> Self:
        return cls(os.getpid(), _start_time(os.getpid()))

    def alive(self) -> bool:
        with suppress(psutil.NoSuchProcess):
            return abs(_start_time(self.pid) - self.born) < 2 and is_running(self.pid)
        return False


def _start_time(pid: int) -> float:
    """The start time in seconds since boot, which does not change when the clock is set."""
    return psutil.Process(pid).create_time() - psutil.boot_time()


def is_running(pid: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    return False


def listeners(port: int) -> set[int | None]:
    """Return the pids that listen on a port. None stands for a process of another user."""
    listening = (entry for entry in psutil.net_connections("tcp") if entry.status == psutil.CONN_LISTEN)
    return {entry.pid for entry in listening if entry.laddr and entry.laddr.port == port}


def die_with_parent() -> None:
    """Ask the kernel to kill this process when its parent ends."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def adopt_orphans() -> None:
    """Ask the kernel to make this process the parent of any descendant whose own parent ends."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


@contextmanager
def exit_on_sigterm(repeat_s: float = _REPEAT_EXIT_S) -> Iterator[None]:
    """Leave the block with SystemExit at SIGTERM. Clean up after the block, where SIGTERM is ignored.

    An exception from a signal handler can be lost in a finalizer. It can also leave a library's lock held,
    so that the thread blocks on it. So SystemExit is raised every `repeat_s` until the block has ended.
    """

    def ignore(*_: object) -> None:
        pass

    def leave(*_: object) -> None:
        signal.signal(signal.SIGTERM, ignore)
        signal.signal(signal.SIGALRM, leave)
        signal.setitimer(signal.ITIMER_REAL, repeat_s)
        raise SystemExit

    signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, ignore)
        signal.setitimer(signal.ITIMER_REAL, 0)


def wait_until(is_reached: Callable[[], object], seconds: float) -> bool:
    """Ask `is_reached` until it says yes. Return False if it has not after that many seconds."""
    deadline = time.monotonic() + seconds
    while not (reached := is_reached()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return bool(reached)


def end_all(find: Callable[[], list[psutil.Process]], grace: float) -> None:
    """Stop the processes that `find` returns: with SIGTERM, and with SIGKILL after `grace` seconds.

    `find` is called repeatedly, because a process that is ending may still start new ones.
    """
    deadline = time.monotonic() + grace
    terminated: set[psutil.Process] = set()
    while True:
        remaining = [process for process in find() if is_running(process.pid)]
        if not remaining or time.monotonic() >= deadline + _KILL_WAIT_S:
            return
        for process in remaining:
            with suppress(psutil.Error):
                if time.monotonic() >= deadline:
                    process.kill()
                elif process not in terminated:
                    terminated.add(process)
                    process.terminate()
                    process.resume()
        time.sleep(0.05)
