"""The supervisor's client: leases a server for a job, and stops the supervisor."""

import socket
import struct
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import cast

import psutil

from dayzero.errors import DayzeroError
from dayzero.files import locked
from dayzero.progress import Say
from dayzero.records.rounds import RoundRecord
from dayzero.serving.protocol import Channel, Claim, Grant, Held, Reply, Request, private_file

LOG = Path(".dayzero", "supervisor.log")
_SUPERVISOR_LOST = f"the supervisor ended unexpectedly, which stops its server; see {LOG}"
_CREDENTIALS = struct.Struct("3i")  # pid, uid and gid


class Lease:
    def __init__(self, channel: Channel, grant: Grant) -> None:
        self._channel, self.grant = channel, grant

    def mark(self) -> None:
        """Make telemetry take a sample now."""
        self._ask(Request(verb="mark"))

    def release(self, *, suspect: bool, record: RoundRecord | None = None) -> Reply:
        """End the lease. The reply says whether the server died and, for a round, what resources it used."""
        return self._ask(Request(verb="release", suspect=suspect, record=record))

    def _ask(self, request: Request) -> Reply:
        try:
            self._channel.send(request)
            return cast(Reply, self._channel.receive())
        except ConnectionError:
            return Reply(died=_SUPERVISOR_LOST)


@contextmanager
def lease(claim: Claim, say: Say) -> Iterator[Lease]:
    with closing(_send(Request(verb="claim", claim=claim))) as channel:
        grant = _final_reply(channel, say).grant
        assert grant
        yield Lease(channel, grant)


def ask(request: Request, say: Say) -> Reply:
    """Have the supervisor probe a deployment, start its server, or close that start."""
    with closing(_send(request)) as channel:
        return _final_reply(channel, say)


def _final_reply(channel: Channel, say: Say) -> Reply:
    try:
        while isinstance(answer := channel.receive(), str):
            say(answer)
    except ConnectionError:
        raise DayzeroError(_SUPERVISOR_LOST) from None
    if isinstance(answer, Reply):
        return answer
    raise answer


def _connect() -> Channel | None:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(str(private_file(".sock")))
    except (FileNotFoundError, ConnectionRefusedError):
        connection.close()
        return None
    return Channel(connection)


def _send(request: Request) -> Channel:
    """Send the request to a supervisor. Start one if none answers, or if the last one is shutting down."""
    assert request.claim
    owner = [str(part) for part in request.claim.owner]
    spawned: subprocess.Popen[bytes] | None = None
    while True:
        if channel := _connect():
            with suppress(ConnectionError):
                channel.send(request)
                channel.receive()
                return channel
            channel.close()
        elif spawned is None or spawned.poll() == 0:
            LOG.parent.mkdir(exist_ok=True)
            with LOG.open("ab") as log:
                argv = [sys.executable, "-P", "-m", "dayzero.serving.supervisor", *owner]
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
    channel = _connect()
    if channel:
        with closing(channel), suppress(psutil.NoSuchProcess):
            peer = channel.connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            psutil.Process(_CREDENTIALS.unpack(peer)[0]).terminate()
    with locked(private_file(".busy")):
        return channel is not None
