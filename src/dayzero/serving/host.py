"""The lock that keeps two studies from sharing a host's devices, and the ports of this host."""

import os
import random
import socket
from contextlib import suppress
from pathlib import Path

import psutil

from dayzero.errors import DayzeroError
from dayzero.files import try_lock
from dayzero.processes import end_all, wait_until
from dayzero.progress import Say

PORTS = range(20_000, 32_000)
"""Below the ephemeral range: there, an outgoing connection could take the port during a long load."""
_OWNER = "DAYZERO_OWNER"


def _lock_path() -> Path:
    return Path(os.environ.get("DAYZERO_HOST_LOCK") or "/tmp/dayzero-host.lock")


def owner() -> str:
    """The mark on what is started under the host lock.

    The holder of the lock may remove anything with this mark, because nobody else can be using it.
    """
    return f"{socket.gethostname()}:{os.getuid()}:{_lock_path()}"


def owner_marks() -> dict[str, str]:
    """The variables by which the next start finds what a killed one left on this host."""
    # Without SPT_NOENV, setproctitle (which vLLM and SGLang use) would overwrite the mark.
    return {_OWNER: owner(), "SPT_NOENV": "1"}


def lock_host(patience: float, say: Say) -> int:
    """Wait up to `patience` seconds for the host lock, and return its descriptor.

    The lock is held until every copy of the descriptor is closed.
    """
    path = _lock_path()
    with suppress(FileExistsError):
        path.touch(exist_ok=False)
        path.chmod(0o644)
    # Read-only and without O_CREAT, so that another user's lock file in a sticky folder opens too.
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    busy_message = f"another dayzero run, or `dayzero up`, has a server on this host (it holds {path})"
    if not try_lock(descriptor):
        say(f"waiting up to {patience:g} s: {busy_message}")
        if not wait_until(lambda: try_lock(descriptor), patience):
            os.close(descriptor)
            raise DayzeroError(f"{busy_message}; let it finish, or run `dayzero down` in its folder")
    return descriptor


def end_strays() -> None:
    """Kill the processes that an earlier holder of the host lock left when it and its reaper were killed."""
    mark, own_pid = owner(), os.getpid()

    def marked_processes() -> list[psutil.Process]:
        return [
            process
            for process in psutil.process_iter(["environ"], ad_value=None)
            if (process.info["environ"] or {}).get(_OWNER) == mark and process.pid != own_pid
        ]

    end_all(marked_processes, grace=0)


def is_free(port: int) -> bool:
    with socket.socket() as probe, suppress(OSError):
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind(("127.0.0.1", port))
        return True
    return False


def choose_port(stated: int | None) -> int:
    """Return the stated port if it is free. With none stated, return a random free port."""
    if stated and not is_free(stated):
        raise DayzeroError(f"port {stated} is already in use; stop what listens there, or use --port $PORT")
    return stated or next(filter(is_free, random.sample(PORTS, 1000)))


def url_of(address: str, port: int) -> str:
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
