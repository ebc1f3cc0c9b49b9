"""The process that owns a folder's server and leases it to one job at a time.

It lives as long as the run that uses it, or a hold by `dayzero up`. So a server starts once for all the
rounds of a turn, and what went wrong is remembered for the rest of that run.
"""

import os
import shutil
import signal
import socket
import sys
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from pathlib import Path

from dayzero.errors import DayzeroError
from dayzero.files import try_lock, write_atomic
from dayzero.garbage import collect_rarely
from dayzero.processes import Identity, exit_on_sigterm
from dayzero.progress import Say
from dayzero.provenance.lock import pins
from dayzero.records.history import same_server
from dayzero.records.layout import ResultsDir
from dayzero.records.notes import note
from dayzero.records.starts import ProbeResult, StartRecord
from dayzero.rules.changes import differing
from dayzero.serving import host
from dayzero.serving.launchers.choice import launchers_of
from dayzero.serving.lease import Abandoned, Claim, Held, Lease, Verb, private_file, receive
from dayzero.serving.server import Server
from dayzero.serving.sharing import first_sharers

MAX_CRASHES = 2
_POLL_S = 0.2


def _uses_this_host(claim: Claim) -> bool:
    return any(launcher.uses_this_host for launcher in launchers_of(claim.wanted))


def _kind(claim: Claim) -> str:
    return "url" if claim.wanted.url else "launched"


@dataclass(eq=False)
class _RunningServer:
    """A started server, and what it has been used for."""

    server: Server
    last_claim: Claim
    served: Counter[tuple[str, int]] = field(default_factory=Counter)
    turn: int | None = None
    """The turn of the rounds that it has served."""
    mirrors: dict[Path, str] = field(default_factory=dict)
    """Maps this start's folder in each other deployment that shares it to that deployment's server key."""

    def must_restart(self, claim: Claim) -> bool:
        if self.server.deployment.url or claim.turn is None:
            return False
        return self.turn not in (None, claim.turn) or self.server.record.id in claim.avoid

    def fits(self, claim: Claim) -> bool:
        """Whether this server has the settings, weights and environment that the claim asks for."""
        wanted, record, last = claim.wanted, self.server.record, self.last_claim
        if claim.deployment != last.deployment:
            sharers = first_sharers(claim.study)
            if sharers[claim.deployment] != sharers.get(last.deployment):
                return False
        return (
            claim.study.study == last.study.study
            and same_server(wanted.server_settings(), self.server.deployment.server_settings())
            and pins(claim.study, wanted).items() <= record.provenance.pins.items()
            and (claim.run == record.run or not (wanted.url or differing(claim.observed, record.observed)))
        )

    def mirror(self) -> None:
        """Copy the start's files to each other deployment, so that its folder is complete on its own."""
        source = self.server.folder
        for folder, key in self.mirrors.items():
            with suppress(OSError):  # a full disk fails the round, and must not end the supervisor
                self.server.record.model_copy(update={"key": key}).write(folder / "start.json")
                for file in [*source.glob("*.log"), *source.glob("*.jsonl")]:
                    (folder / file.name).unlink(missing_ok=True)
                    try:
                        os.link(file, folder / file.name)  # stays complete even if the supervisor is killed
                    except OSError:
                        shutil.copyfile(file, folder / file.name)


class Supervisor:
    def __init__(self, busy: int, owner: Identity) -> None:
        self._busy_lock = busy
        self._host_lock: int | None = None
        self._servers: dict[str, _RunningServer] = {}
        """At most one that is "launched" and one at a "url", which can be used while the first is held."""
        self._owner = owner
        self._hold: Claim | None = None
        """The claim of `dayzero up`. It lasts while a run starts that server again."""
        self._shutdown_lock = threading.Lock()
        self._failed_starts: dict[tuple[str, str], str] = {}
        self._probed: dict[tuple[str, str], list[ProbeResult]] = {}
        """By run and deployment, what its probes found. It is forgotten when a server dies."""
        self._crashes: Counter[tuple[str, str, str]] = Counter()

    @property
    def _held(self) -> _RunningServer | None:
        return self._servers.get("launched") if self._hold else None

    def watch(self) -> None:
        """Send SIGTERM to the main thread, whatever it is doing, once nobody needs a server."""
        last_used = time.monotonic()
        while True:
            time.sleep(_POLL_S)
            self._shutdown_lock.acquire()
            hold = self._hold
            if self._owner.alive():
                last_used = time.monotonic()
            elif time.monotonic() - last_used > ((hold and hold.hold) or 0):
                # The lock is not released, so a claim that comes now fails and goes to a new supervisor.
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
                return
            self._shutdown_lock.release()

    def serve(self, listener: socket.socket) -> None:
        while True:
            try:
                accepted, _ = listener.accept()
            except TimeoutError:
                self._reap_exited()
                if self._hold and not self._held and not self._owner.alive():
                    self._release_hold()
                continue
            with Connection(accepted.detach()) as job, suppress(ConnectionError):
                self._answer(job, *receive(job))

    def _answer(self, job: Connection, verb: Verb, claim: Claim) -> None:
        with self._shutdown_lock:
            self._owner = claim.owner
        job.send(None)  # from now on, this supervisor does not shut down under the job

        def say(text: str) -> None:
            with suppress(ConnectionError):  # a start goes on for the next job when this one is gone
                job.send(text)

        self._reap_exited()
        answer: StartRecord | Lease | DayzeroError | None = None
        try:
            if verb == "probe":
                answer = self._probe(claim, say)
            elif verb == "close":
                self._stop_all(claim.following, say)
            else:
                running = self._server_for(claim, say)
                answer = self._grant(running, claim) if verb == "lease" else None
        except (DayzeroError, OSError) as error:
            answer = error if isinstance(error, Abandoned) else DayzeroError(str(error))
        job.send(answer)
        if isinstance(answer, Lease):
            self._serve_lease(job, running)

    def _probe(self, claim: Claim, say: Say) -> StartRecord:
        server = Server(claim.study, claim.wanted, claim.run)
        if not _uses_this_host(claim):
            return server.record.model_copy(update={"notes": [note("probed_in_pod")]})
        if self._held:  # it was probed at its start, and probes beside it would find its GPUs occupied
            return server.record.model_copy(update={"notes": [note("held_not_probed")]})
        self._stop_all()
        record = server.probe(say, self._locks(claim, say))
        self._probed[claim.run, claim.deployment] = [] if record.error else record.probes
        return record

    def _locks(self, claim: Claim, say: Say) -> list[int]:
        """Take the host lock if the claim needs it, and return the locks that its processes inherit."""
        if _uses_this_host(claim):
            self._host_lock = self._host_lock or host.lock_host(claim.wanted.timeouts.host, say)
            host.end_strays()
        return [self._busy_lock, *filter(None, [self._host_lock])]

    def _serve_lease(self, job: Connection, running: _RunningServer) -> None:
        monitor = running.server.monitor
        assert monitor
        monitor.watch_client(running.last_claim.owner.pid, running.server.deployment.url)
        requests_have_ended = False  # a round marks once before its requests, and once after
        while (request := receive(job)) == "mark":
            monitor.mark(calibrate=requests_have_ended)
            running.server.flush_logs()  # the round reads them next, for what was compiled
            requests_have_ended = True
            job.send(None)
        suspect, record = request
        metrics, notes = monitor.usage(record) if record else ({}, [])
        if trouble := running.server.trouble(suspect=suspect):
            self._stop(running, trouble)
        job.send((running.server.record.died, metrics, notes))

    def _server_for(self, claim: Claim, say: Say) -> _RunningServer:
        """Return the running server if it fits the claim. Otherwise stop the others and start one."""
        if self._crashes[claim.run, claim.deployment, claim.case] >= MAX_CRASHES:
            raise Abandoned(
                f"abandoned for this run, because {claim.case} crashed the server {MAX_CRASHES} times"
            )
        if (running := self._servers.get(_kind(claim))) and running.fits(claim):
            if not running.must_restart(claim):
                return running
            held = "held " if self._hold else ""
            say(f"restarting the {held}server, because round {claim.round} belongs to another start")
            self._stop(running)
            return self._start(claim, say)
        if failure := self._failed_starts.get((claim.run, claim.deployment)):
            raise DayzeroError(f"not run, because earlier in this run {failure}")
        if running and running is self._held:
            name = running.last_claim.deployment
            other = "other settings" if name == claim.deployment else name
            raise DayzeroError(
                f"`dayzero up` holds a server with {other} here; run `dayzero down`, then this again"
            )
        if self._hold and not claim.wanted.url and self._hold.deployment != claim.deployment:
            self._release_hold()  # the held server died, and a hold does not pass to another deployment
        self._stop_all()
        return self._start(claim, say)

    def _start(self, claim: Claim, say: Say) -> _RunningServer:
        probed = self._probed.get((claim.run, claim.deployment), [])
        try:
            locks = self._locks(claim, say)
            running = _RunningServer(Server(claim.study, claim.wanted, claim.run, probed), claim)
            self._servers[_kind(claim)] = running  # so that a signal during the start stops it too
            running.server.start(say, locks)
        except (DayzeroError, OSError) as error:
            self._servers.pop(_kind(claim), None)
            self._failed_starts[claim.run, claim.deployment] = str(error).partition("\n")[0]
            raise
        return running

    def _grant(self, running: _RunningServer, claim: Claim) -> Lease:
        server, deployment = running.server, claim.wanted
        running.last_claim, server.deployment = claim, deployment
        running.turn = claim.turn or running.turn
        results = ResultsDir.of(claim.study.study)
        if (folder := results.start_dir(claim.deployment, server.record.id)) != server.folder:
            running.mirrors[folder] = results.server_key(deployment)
            running.mirror()
        if claim.hold:
            self._hold = claim
            held = Held(study=claim.study.study, deployment=claim.deployment, supervisor=Identity.own())
            write_atomic(private_file(".held"), held.model_dump_json())
        running.served[claim.case, claim.round] += 1
        return Lease(
            endpoint=replace(server.endpoint, extra_body=deployment.extra_body),
            start=server.record.id,
            pins=server.record.provenance.pins,
            repeat=running.served[claim.case, claim.round] - 1,
            vllm=server.vllm_client(),
        )

    def _reap_exited(self) -> None:
        for running in list(self._servers.values()):
            if ended := running.server.ended():
                self._stop(running, ended)

    def _stop(self, running: _RunningServer, died: str | None = None) -> None:
        if died:
            self._crashes[running.last_claim.run, running.last_claim.deployment, running.last_claim.case] += 1
            self._probed.clear()
        running.server.stop(died)
        running.mirror()
        del self._servers[_kind(running.last_claim)]
        if self._host_lock and "launched" not in self._servers:
            host.end_strays()

    def _stop_all(self, following: Claim | None = None, say: Say = lambda _: None) -> None:
        """Stop every server but a held one, and one that can serve the `following` claim."""
        for running in list(self._servers.values()):
            is_needed = following and running.fits(following) and not running.must_restart(following)
            if not (running is self._held or is_needed):
                self._stop(running)
                say(f"the start has ended; its record and telemetry are in {running.server.folder}")

    def _release_hold(self) -> None:
        self._hold = None
        private_file(".held").unlink(missing_ok=True)

    def close(self) -> None:
        self._release_hold()
        self._stop_all()


def main() -> None:
    """The arguments identify the first owner, which may end before its claim arrives."""
    collect_rarely()
    owner = Identity(int(sys.argv[1]), float(sys.argv[2]))
    # Reapers inherit this lock, so it is free again only when the last server is gone.
    busy = os.open(private_file(".busy"), os.O_RDONLY | os.O_CREAT, 0o600)
    if not try_lock(busy):
        return
    address = private_file(".sock")
    address.unlink(missing_ok=True)
    with (
        closing(Supervisor(busy, owner)) as supervisor,
        exit_on_sigterm(),
        socket.socket(socket.AF_UNIX) as listener,
    ):
        listener.bind(str(address))
        listener.listen()
        listener.settimeout(_POLL_S)
        threading.Thread(target=supervisor.watch, daemon=True).start()
        supervisor.serve(listener)


if __name__ == "__main__":
    main()
