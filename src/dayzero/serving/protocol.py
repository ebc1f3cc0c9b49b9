"""The messages between a job and the supervisor, on a socket that only their user can reach."""

import hashlib
import os
import pickle
import socket
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from dayzero.engines.endpoint import Endpoint
from dayzero.errors import DayzeroError
from dayzero.files import private_dir
from dayzero.processes import Identity
from dayzero.records.notes import Note
from dayzero.records.rounds import Metrics, RoundRecord
from dayzero.records.starts import StartRecord
from dayzero.study.deployments import Deployment
from dayzero.study.schema import Study

ALLOCATION = "DAYZERO_ALLOCATION"
"""Inside a Slurm allocation, the deployment that it is for."""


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
    """Asks for a deployment's server. The lease lasts until the connection closes."""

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

    @property
    def wanted(self) -> Deployment:
        return self.study.deployments[self.deployment]


@dataclass
class Request:
    """Is answered by any number of texts of progress, and then by a `Reply` or a DayzeroError."""

    verb: Literal["probe", "start", "claim", "mark", "release", "close"]
    claim: Claim | None = None
    following: Claim | None = None
    """With `close`, the claim that will come next. A server that can serve it stays up."""
    suspect: bool = False
    record: RoundRecord | None = None


@dataclass
class Grant:
    endpoint: Endpoint
    start: str
    pins: dict[str, str]
    repeat: int
    """How often this start has served this round before."""
    vllm: str
    """The program for `client: vllm`."""


@dataclass
class Reply:
    grant: Grant | None = None
    probed: StartRecord | None = None
    died: str | None = None
    metrics: Metrics = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)


class Held(BaseModel):
    """Kept beside the socket while `dayzero up` holds a server."""

    study: str
    deployment: str
    supervisor: Identity


class Channel:
    """Carries pickles, so that a study is not checked again for each round. Both ends are the same user's."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._stream = connection.makefile("rb")

    def send(self, message: Request | Reply | DayzeroError | str) -> None:
        self.connection.sendall(pickle.dumps(message))

    def receive(self) -> Any:
        try:
            return pickle.load(self._stream)
        except (EOFError, pickle.UnpicklingError):  # the other end is gone, perhaps within a message
            raise ConnectionResetError from None

    def close(self) -> None:
        self._stream.close()
        self.connection.close()
