"""How a job asks the supervisor for a server, on a socket that only their user can reach.

A job sends a verb and a `Claim`. It gets any number of lines of progress, and then a result or an error.
The messages are pickles, so that a study is not checked again for each round.
"""

import hashlib
import os
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Client, Connection
from pathlib import Path
from typing import Any, Literal, cast

import psutil
from pydantic import BaseModel

from dayzero.engines.endpoint import Endpoint
from dayzero.errors import DayzeroError
from dayzero.files import locked, private_dir
from dayzero.processes import Identity
from dayzero.progress import Say
from dayzero.records.notes import Note
from dayzero.records.rounds import Metrics, RoundRecord
from dayzero.study.deployments import Deployment
from dayzero.study.schema import Study

ALLOCATION = "DAYZERO_ALLOCATION"
"""Inside a Slurm allocation, the deployment that it is for."""
LOG = Path(".dayzero", "supervisor.log")
_SUPERVISOR_LOST = f"the supervisor ended unexpectedly, which stops its server; see {LOG}"
_CREDENTIALS = struct.Struct("3i")  # pid, uid and gid
Verb = Literal["probe", "start", "lease", "close"]
Released = tuple[str | None, Metrics, list[Note]]
"""How the server died, if it did, and what a round used of its resources."""


def private_file(suffix: str) -> Path:
    """The path of one of the supervisor's files.

    Each working folder has its own supervisor on each host, and in each allocation.
    """
    place = bytes(Path.cwd()) + os.environb.get(ALLOCATION.encode(), b"")
    return private_dir() / (hashlib.sha256(place).hexdigest()[:16] + suffix)


class Abandoned(DayzeroError):
    """The case is skipped, because it has crashed the server twice in this run."""


@dataclass
class Claim:
    """Asks for a deployment's server."""

    study: Study
    deployment: str
    run: str
    owner: Identity
    """The server is stopped when this process is gone."""
    case: str = ""
    """The case that a crash of the server is counted against."""
    round: int = 0
    turn: int | None = None
    """A start serves the rounds of one turn only. Checks have none, and take any start."""
    avoid: list[str] = field(default_factory=list)
    """Starts that must not serve this round, because they have served other rounds of its case."""
    observed: dict[str, str] = field(default_factory=dict)
    """The variables and files of its command, as the run saw them. A held server may have had others."""
    hold: float | None = None
    """Keep the server beyond its owner, until it has been idle for this many seconds."""
    following: "Claim | None" = None
    """With `close`, the claim that will come next. A server that can serve it stays up."""

    @property
    def wanted(self) -> Deployment:
        return self.study.deployments[self.deployment]


@dataclass
class Lease:
    """A server that one job may use until the connection closes."""

    endpoint: Endpoint
    start: str
    pins: dict[str, str]
    repeat: int
    """How often this start has served this round before."""
    vllm: str
    """The program for `client: vllm`."""
    connection: Connection = field(init=False)

    def mark(self) -> None:
        """Make telemetry take a sample now."""
        with suppress(ConnectionError):
            self.connection.send("mark")
            receive(self.connection)

    def release(self, *, suspect: bool, record: RoundRecord | None = None) -> Released:
        """End the lease. With `suspect`, the server counts as dead unless it still generates a token."""
        with suppress(ConnectionError):
            self.connection.send((suspect, record))
            return cast(Released, receive(self.connection))
        return _SUPERVISOR_LOST, {}, []


class Held(BaseModel):
    """Kept beside the socket while `dayzero up` holds a server."""

    study: str
    deployment: str
    supervisor: Identity


@contextmanager
def lease(claim: Claim, say: Say) -> Iterator[Lease]:
    with _send("lease", claim) as connection:
        server = _answer(connection, say)
        server.connection = connection
        yield server


def ask(verb: Verb, claim: Claim, say: Say) -> Any:
    """Have the supervisor probe a deployment, which gives a record, start its server, or close that start."""
    with _send(verb, claim) as connection:
        return _answer(connection, say)


def receive(connection: Connection) -> Any:
    try:
        return connection.recv()
    except (EOFError, OSError):  # the other end is gone, perhaps within a message
        raise ConnectionResetError from None


def _answer(connection: Connection, say: Say) -> Any:
    try:
        while isinstance(answer := receive(connection), str):
            say(answer)
    except ConnectionError:
        raise DayzeroError(_SUPERVISOR_LOST) from None
    if isinstance(answer, DayzeroError):
        raise answer
    return answer


def _send(verb: Verb, claim: Claim) -> Connection:
    """Send a request to a supervisor. Start one if none answers, or if the last one is shutting down."""
    address = str(private_file(".sock"))
    spawned: subprocess.Popen[bytes] | None = None
    while True:
        with suppress(FileNotFoundError, ConnectionError):
            connection = Client(address)
            connection.send((verb, claim))
            receive(connection)
            return connection
        if spawned is None or spawned.poll() == 0:
            LOG.parent.mkdir(exist_ok=True)
            with LOG.open("ab") as log:
                argv = [sys.executable, "-P", "-m", "dayzero.serving.supervisor", *map(str, claim.owner)]
                spawned = subprocess.Popen(
                    argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
                )
        elif spawned.poll():
            raise DayzeroError(_SUPERVISOR_LOST)
        time.sleep(0.03)


def held() -> Held | None:
    """Describe the server that `dayzero up` holds in this folder, if there is one."""
    with suppress(FileNotFoundError):
        hold = Held.model_validate_json(private_file(".held").read_bytes())
        return hold if hold.supervisor.alive() else None
    return None


def finish() -> None:
    """Stop this folder's server unless it is held, and return when it is gone."""
    if not held():
        shut_down()


def shut_down() -> bool:
    """Stop this folder's supervisor and its server. False if there was none."""
    with socket.socket(socket.AF_UNIX) as connection, suppress(psutil.NoSuchProcess):
        if was_up := connection.connect_ex(str(private_file(".sock"))) == 0:
            peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            psutil.Process(_CREDENTIALS.unpack(peer)[0]).terminate()
    with locked(private_file(".busy")):
        return was_up
