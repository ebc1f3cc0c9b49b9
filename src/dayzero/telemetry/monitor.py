"""Writes a server's telemetry file. A failure here never stops a study; it becomes a caveat."""

import threading
import time
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dayzero.engines.endpoint import Endpoint
from dayzero.judging.usage import usage
from dayzero.metrics.usage import REACH_S
from dayzero.records.notes import Note, note
from dayzero.records.rounds import Metrics, RoundRecord
from dayzero.records.telemetry import Sample, read_samples
from dayzero.shell import Shell
from dayzero.telemetry.sources import ClientHost, Gauges, Sampler

MARK_WAIT_S = 5.0
_BOOKMARK_EVERY_S = 10


@dataclass
class _Feed:
    """A source of samples, and the state of its sampling thread."""

    process: str
    kind: str
    """The `source` of its samples."""
    read: Callable[[bool], dict[str, Any] | None]
    """Takes `calibrate`. Returns a Sample's fields, or None for no sample. An exception is a gap."""
    close: Callable[[], None] = lambda: None
    marks_served: int = 0
    last_time: float = 0
    """The time of its newest sample, stored or not; 0 before the first."""
    gap: str | None = None
    lost: str | None = None
    """Why its newest sample is not in the file."""


class Monitor:
    def __init__(self, path: Path, interval: float) -> None:
        self._path = path
        self._interval = interval
        self._feeds: list[_Feed] = []
        self._changed = threading.Condition()
        self._marks = 0
        self._calibrating_mark: int | None = None
        self._client_host: ClientHost | None = None
        self._closed = False
        self._bookmarks = [(0.0, 0)]  # (time, offset): no line before the offset is later than the time

    def watch(self, process: str, shell: Shell, pid: int | None, *, cards: bool = True) -> None:
        """Sample the process tree under `pid`, or with None all that the shell sees."""
        sampler = Sampler(shell, pid, cards)
        self._start_sampling(_Feed(process, "host", sampler.read, sampler.close))

    def scrape(self, endpoint: Endpoint, process: str) -> None:
        """Sample the engine's Prometheus metrics, if it has any that dayzero knows."""
        if endpoint.dialect.gauges:
            self._start_sampling(_Feed(process, "engine", Gauges(endpoint).read))

    def watch_client(self, run_pid: int, url: str | None = None) -> None:
        """Sample this host too. Call it for each lease. `url` is for a server that no sampler watches."""
        is_first = self._client_host is None
        self._client_host = self._client_host or ClientHost(url)
        self._client_host.count_as_own(run_pid)
        if is_first:
            self._start_sampling(_Feed("client", "client", self._client_host.read))

    def mark(self, *, calibrate: bool = False) -> None:
        """Sample every source now. When this returns, each has a new line: its sample, or a gap.

        `calibrate` also times a piece of CPU work on each host, so no request may be in flight.
        """
        with self._changed:
            self._marks += 1
            mark = self._marks
            self._calibrating_mark = mark if calibrate else None
            self._changed.notify_all()

            def late_feeds() -> list[_Feed]:
                return [] if self._closed else [feed for feed in self._feeds if feed.marks_served < mark]

            self._changed.wait_for(lambda: not late_feeds(), MARK_WAIT_S)
            self._calibrating_mark = None  # a source that is late must not do it during the next round
            for feed in late_feeds():
                self._store(feed, time.time(), {"gap": f"no answer within {MARK_WAIT_S:g} s"})

    def usage(self, record: RoundRecord) -> tuple[Metrics, list[Note]]:
        """Compute the round's usage. It equals `usage` over the whole file, but reads only a part of it."""
        if record.started_at is None or record.ended_at is None:
            return {}, []
        # Once each source has a line after the round, no later line can change the result.
        stamps = [feed.last_time for feed in self._feeds if feed.last_time or feed.kind == "host"]
        if min(stamps, default=record.ended_at) < record.ended_at:
            self.mark()
        with self._changed:
            before = bisect_left(self._bookmarks, (record.started_at - REACH_S,))
            offset = self._bookmarks[max(before - 1, 0)][1]
            lost = {feed.lost for feed in self._feeds if feed.lost}
        try:
            metrics, caveats = usage(read_samples(self._path, offset), record)
        except OSError as error:
            return {}, [note("telemetry_lost", said=error.strerror)]
        return metrics, caveats + [note("telemetry_lost", said=cause) for cause in sorted(lost)]

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for feed in self._feeds:
            feed.close()

    def _start_sampling(self, feed: _Feed) -> None:
        with self._changed:
            self._feeds.append(feed)
        threading.Thread(target=self._sample_until_closed, args=(feed,), daemon=True).start()

    def _sample_until_closed(self, feed: _Feed) -> None:
        while not self._closed:
            with self._changed:
                mark, asked_at = self._marks, time.time()
                calibrate = mark == self._calibrating_mark and mark > feed.marks_served
            try:
                fields = feed.read(calibrate)
            except Exception as error:
                fields = {"gap": str(error) or type(error).__name__}
            with self._changed:
                is_repeated_gap = fields == {"gap": feed.gap} and mark == feed.marks_served
                if fields is not None and not is_repeated_gap and not self._closed:
                    # The first answer is delayed by the sampler's start, so it gets the time of its arrival.
                    sampled_at = (asked_at + time.time()) / 2 if feed.last_time else time.time()
                    self._store(feed, sampled_at, fields)
                feed.marks_served = mark
                self._changed.notify_all()
                self._changed.wait_for(
                    lambda: self._closed or self._marks > feed.marks_served,
                    max(self._interval - (time.time() - asked_at), self._interval / 2),
                )
        feed.close()

    def _store(self, feed: _Feed, when: float, fields: dict[str, Any]) -> None:
        feed.last_time = max(when, feed.last_time)
        feed.gap = fields.get("gap")
        stamp = {"time": feed.last_time, "process": feed.process, "source": feed.kind}
        lines = [{"gap": f"samples could not be stored: {feed.lost}"}] if feed.lost else []
        try:
            samples = [Sample(**stamp, interval=self._interval, **line) for line in (*lines, fields)]
            text = "".join(sample.model_dump_json(exclude_none=True) + "\n" for sample in samples)
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                if time.time() >= self._bookmarks[-1][0] + _BOOKMARK_EVERY_S:
                    self._bookmarks.append((time.time(), file.tell()))
                if any(other.lost for other in self._feeds):  # a failed write may have left part of a line
                    text = "\n" + text
                file.write(text.encode())
            feed.lost = None
        except (OSError, ValueError) as error:
            feed.lost = getattr(error, "strerror", None) or "a sample was malformed"
