"""Has worker processes send a batch, and does all that must stay off their timing loops."""

import math
import resource
import select
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from dayzero.engines.endpoint import Endpoint
from dayzero.load import cache
from dayzero.load.client.batch import Batch
from dayzero.load.client.clock import now_us
from dayzero.load.client.connection import Habits
from dayzero.load.client.processes import Child, Done, Ended, GaveUp, Ready, worker_count
from dayzero.load.client.worker import work
from dayzero.records import timings
from dayzero.records.timings import NOT_SENT, SESSION_ENDED, WORKER_DIED, Header, Request, Writer

_SPARE_FILES = 32
_ERROR_LENGTH = 400
_HEAD_START_US = 10_000  # for the workers to wake
_PAUSE_S = 0.01  # if each report woke this process, it would often take the core of the worker that sent it
_WAKE_MS = 40
_OWN_PAUSE_US = 120_000  # this process wakes more often than that, unless it or its host is stopped

StopRule = Callable[[Request], str]
"""Sees each request as it ends. Returns a reason to send no more, or an empty string."""


def most_connections() -> int:
    """Raise the limit on open files as far as it goes, and say how many connections that allows."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for limit in (10_240, 1 << 20) if hard == resource.RLIM_INFINITY else (hard,):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE_FILES


@contextmanager
def recording(path: Path, header: Header, counted_by: Endpoint | None) -> Iterator[Writer]:
    """Store what is sent meanwhile, with the header as it is by then, and the hits that a server counted."""
    before = cache.counters(counted_by) if counted_by else None
    writer, header.started_at = Writer(path), time.time()
    try:
        yield writer
    except BaseException:
        header.given_up = timings.INTERRUPTED
        raise
    else:
        if counted_by and before and header.given_up in ("", timings.STOPPED_EARLY):
            header.counted_cached = cache.hits(before, cache.counters(counted_by), writer.input_tokens)
    finally:
        writer.close(header)


@dataclass
class Client:
    """Before a batch begins, it opens as many connections as the batch before left open."""

    endpoint: Endpoint
    idle_timeout: float
    _habits: Habits = field(default_factory=Habits)
    _connections: int = 0

    def send(
        self,
        batch: Batch,
        writer: Writer,
        header: Header,
        stop: StopRule | None = None,
        on_start: Callable[[], None] | None = None,
    ) -> dict[int, str]:
        """Send a batch, note in `header` how that went, and return the answers that are to be judged."""
        concurrency = header.concurrency
        count = worker_count(batch, concurrency, batch.schedule)
        connections = math.ceil(self._connections / count)
        run = _Run(batch, writer, header, stop)
        try:
            for number in range(count):
                slots = len(range(number, concurrency, count)) if concurrency else batch.sessions
                share = partial(work, batch, self._habits, self.idle_timeout, slots, connections)
                run.workers.append(Child(share))
            run.follow(on_start)
        finally:
            run.end_workers()
        run.write_unsent()
        if run.done:
            self._habits = run.done[0].habits
        self._connections = sum(done.open_connections for done in run.done)
        return run.answers


class _Run:
    def __init__(self, batch: Batch, writer: Writer, header: Header, stop: StopRule | None) -> None:
        self.batch, self.writer, self.header, self.stop = batch, writer, header, stop
        self._is_written = bytearray(len(batch))
        self._last_end_us = 0
        self.workers: list[Child] = []
        self.done: list[Done] = []
        self.answers: dict[int, str] = {}

    def follow(self, on_start: Callable[[], None] | None) -> None:
        """Start all workers at one moment, and store what they report until they are gone."""
        while starting := [worker for worker in self.workers if not (worker.is_ready or worker.is_gone)]:
            self._await_reports(starting)
        if on_start:
            on_start()
        self.header.started_at = time.time() + _HEAD_START_US / 1e6
        origin_us = now_us() + _HEAD_START_US
        for worker in self.workers:
            worker.start_at(origin_us)
        awake_us = 0
        while running := [worker for worker in self.workers if not (worker.is_done or worker.is_gone)]:
            time.sleep(_PAUSE_S)
            self._await_reports(running)
            before_us, awake_us = awake_us, now_us() - origin_us
            if awake_us - before_us > _OWN_PAUSE_US:
                self.header.pauses_us.append((before_us, awake_us))
        self.header.ended_at = self.header.started_at + self._last_end_us / 1e6

    def end_workers(self) -> None:
        for worker in self.workers:
            worker.kill()
        try:
            self._take_reports(self.workers)  # after an interrupt, some are still unread
        finally:
            for worker in self.workers:
                worker.socket.close()

    def write_unsent(self) -> None:
        schedule = self.batch.schedule
        for session in range(self.batch.sessions):
            self._write_rest(session, schedule[session] if schedule else self._last_end_us, NOT_SENT)

    def _await_reports(self, workers: list[Child]) -> None:
        readable = select.poll()
        for worker in workers:
            readable.register(worker.socket, select.POLLIN)
        readable.poll(_WAKE_MS)
        self._take_reports(workers)

    def _take_reports(self, workers: list[Child]) -> None:
        ended: list[Ended] = []
        for worker in workers:
            for report in worker.reports():
                match report:
                    case Ready():
                        worker.is_ready = True
                    case Ended():
                        ended.append(report)
                    case GaveUp():
                        self._give_up(report.reason)
                    case Done():
                        worker.is_done = True
                        self.done.append(report)
            if worker.is_gone and not worker.is_done:
                self.header.given_up = WORKER_DIED  # whatever the reason was before
                self._give_up(WORKER_DIED)
        for report in sorted(ended, key=lambda report: report.request.end_us):
            self._record(report.request, report.answer)
        self.writer.flush()

    def _record(self, request: Request, answer: str | None) -> None:
        if request.error:
            request.error = self.batch.endpoint.masked(request.error)[:_ERROR_LENGTH]
        self._write(request)
        if request.error and request.session is not None:
            self._write_rest(request.session, request.end_us, SESSION_ENDED, request.status)
        if answer is not None:
            self.answers[request.index] = answer
        self._last_end_us = max(self._last_end_us, request.end_us)
        if self.stop and not self.header.given_up and (reason := self.stop(request)):
            self._give_up(reason)

    def _write(self, request: Request) -> None:
        self.writer.add(request)
        self._is_written[request.index] = True

    def _write_rest(self, session: int, at_us: int, error: str, status: int = 0) -> None:
        """Record the turns of a session that no worker has reported."""
        for turn, index in enumerate(self.batch.requests_of(session), 1):
            if not self._is_written[index]:
                planned = self.batch.request(index)
                unsent = Request(index, at_us, at_us, error=error, status=status, turn=turn)
                unsent.kind, unsent.expected = planned.kind, planned.expected
                unsent.session = session if self.batch.has_turns else None
                self._write(unsent)

    def _give_up(self, reason: str) -> None:
        self.header.given_up = self.header.given_up or reason
        for worker in self.workers:
            worker.stop_sending()
