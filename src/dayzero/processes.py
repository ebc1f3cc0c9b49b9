"""Ties a process's life to another's, and ends families of processes."""

import ctypes
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Self

import psutil

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_KILL_WAIT = 120  # a worker stays visible while the driver frees its GPU memory


class Identity(NamedTuple):
    """A process, told apart from a later one with the same pid."""

    pid: int
    born: float

    @classmethod
    def own(cls) -> Self:
        process = psutil.Process()
        return cls(process.pid, _birth(process))

    def alive(self) -> bool:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.pid)
            return abs(_birth(process) - self.born) < 2 and _running(process)
        return False


def _birth(process: psutil.Process) -> float:
    """Counted from boot, so that setting the clock does not change it."""
    return process.create_time() - psutil.boot_time()


def _running(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    return False


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def adopt_orphans() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_all(find: Callable[[], list[psutil.Process]], grace: float) -> None:
    """SIGTERM, then SIGKILL after the grace time. Keeps looking, since a dying family may still fork."""
    deadline = time.monotonic() + grace
    asked: set[psutil.Process] = set()
    while (left := list(filter(_running, find()))) and time.monotonic() < deadline + _KILL_WAIT:
        for process in left:
            with suppress(psutil.Error):
                if time.monotonic() >= deadline:
                    process.kill()
                elif process not in asked:
                    asked.add(process)
                    process.terminate()
                    process.resume()
        time.sleep(0.05)
