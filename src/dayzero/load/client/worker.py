"""The timing loop of one worker process. It sends its share of a batch, and reports each request's times."""

import asyncio
import fcntl
import gc
import os
import resource
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import uvloop
from msgspec.structs import replace

from dayzero.load.client.batch import Batch
from dayzero.load.client.clock import now_us, sleep_until
from dayzero.load.client.connection import Habits, Pool
from dayzero.load.client.message import Message
from dayzero.load.client.processes import Done, Ended, GaveUp, Parent, crash
from dayzero.metrics.streams import is_without_text
from dayzero.records.timings import Expected, Request

_CONNECT_S = 60
_NOTICE_CLOSES_S = 0.02
_FAILURES_IN_A_ROW = 32
_SENDS_PER_TURN = 16
_INHERITED_FILES = 1024
_BURST_US = 2_000
_LONGEST_BURST = 64  # more than the longest of Mooncake's traces
_TIME_TO_BUILD_US = 500


def work(
    batch: Batch, habits: Habits, idle_timeout: float, slots: int, connections: int, parent: Parent
) -> None:
    """Open `connections`, and then keep up to `slots` sessions in flight. This ends the process."""
    # Collections stop the loop: make them rare, and keep all that the parent made out of them.
    gc.set_threshold(100_000)
    gc.freeze()
    # Linux stalls a process for up to 20 ms whenever it doubles its table of descriptors, so grow it now.
    highest = min(slots + _INHERITED_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[0] - 1)
    os.close(fcntl.fcntl(parent.socket, fcntl.F_DUPFD, highest))
    loop = uvloop.new_event_loop()
    loop.set_exception_handler(_crash_unless_of_a_connection)
    worker = _Worker(batch, habits, idle_timeout, slots, parent)
    parent.leave(loop.run_until_complete(worker.run(connections)))


def _crash_unless_of_a_connection(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    if "handle" in context:
        crash(context["exception"])
    loop.default_exception_handler(context)


class _Worker:
    def __init__(self, batch: Batch, habits: Habits, idle_timeout: float, slots: int, parent: Parent) -> None:
        self._batch, self._idle_timeout, self._slots, self._parent = batch, idle_timeout, slots, parent
        on_unreachable = partial(self._give_up, "the server could not be reached")
        self._pool = Pool(batch.endpoint, habits, min(idle_timeout, _CONNECT_S), on_unreachable)
        self._think_us = round(batch.workload.case.think_time * 1e6)
        self._built = {0: batch.message(0)}  # the first of all is slow to build
        """The first requests of sessions that were built in advance."""
        self._arrivals: asyncio.Task[None] | None = None
        self._is_stopped = False
        self._origin_us = self._last_success_us = self._failures_in_a_row = 0

    async def run(self, connections: int) -> Done:
        await asyncio.gather(*(self._pool.open_idle() for _ in range(min(connections, self._slots))))
        if schedule := self._batch.schedule:
            await self._build_burst(schedule, 0, None)
        self._origin_us = self._parent.await_start()
        asyncio.get_running_loop().add_reader(self._parent.socket.fileno(), self._stop)
        self._pool.clock.start()
        watchdog = asyncio.create_task(self._watch())
        await sleep_until(self._origin_us)
        async with asyncio.TaskGroup() as group:
            if schedule:
                self._arrivals = group.create_task(self._open_loop(schedule, group))
            else:
                for slot in range(1, self._slots + 1):
                    group.create_task(self._closed_loop())
                    if not slot % _SENDS_PER_TURN:
                        await asyncio.sleep(0)  # first tokens may come before the last slot has begun
        watchdog.cancel()
        if self._pool.habits.keeps_alive is None:
            await asyncio.sleep(_NOTICE_CLOSES_S)
        return Done(self._pool.habits, len(self._pool.idle))

    def _sessions(self) -> Iterator[int]:
        while not self._is_stopped and (session := self._batch.claim_session()) is not None:
            yield session

    def _first_of(self, session: int) -> Message:
        return self._built.pop(session, None) or self._batch.message(session)

    async def _closed_loop(self) -> None:
        free_us = self._origin_us
        for session in self._sessions():
            free_us = await self._send_session(session, self._first_of(session), free_us, None)

    async def _open_loop(self, schedule: Sequence[int], group: asyncio.TaskGroup) -> None:
        """A worker claims a session only when it has a slot for it, so that all workers keep one limit."""
        freed: asyncio.Queue[int] = asyncio.Queue()  # the times at which slots came free

        async def send(session: int, message: Message, ready_us: int, due_us: int) -> None:
            freed.put_nowait(await self._send_session(session, message, ready_us, due_us))

        free_us = 0
        for count, session in enumerate(self._sessions(), 1):
            due_us = self._origin_us + schedule[session]
            if session not in self._built:
                await asyncio.sleep(0)  # the request before goes first
            message = self._first_of(session)
            await self._build_burst(schedule, session, due_us)
            await sleep_until(due_us)
            group.create_task(send(session, message, max(due_us, free_us), due_us))
            if count >= self._slots:
                free_us = await freed.get()

    async def _build_burst(self, schedule: Sequence[int], session: int, due_us: int | None) -> None:
        """While a session is not yet due, build those that follow it closely, so that they leave on time."""
        self._built = {number: message for number, message in self._built.items() if number >= session}
        for following in range(session + 1, min(session + _LONGEST_BURST, len(schedule))):
            if schedule[following] - schedule[session] > _BURST_US:
                return
            if due_us is not None and due_us - now_us() < _TIME_TO_BUILD_US:
                return
            if following not in self._built:
                await asyncio.sleep(0)
                self._built[following] = self._batch.message(following)

    async def _send_session(self, session: int, message: Message, ready_us: int, due_us: int | None) -> int:
        """Send the turns of a session, up to its first failure. Returns when its slot came free.

        `ready_us` is when its time had come and a slot was free.
        """
        batch, indexes = self._batch, self._batch.requests_of(session)
        replies: list[str] = []
        before: Request | None = None
        for turn, index in enumerate(indexes, 1):
            free_us = await self._pool.send(message)
            timing = self._timing(index, message, ready_us, due_us)
            if batch.has_turns:
                timing.session, timing.turn = session, turn
            if before and message.expected.cached_tokens is None:
                timing.expected = _with_hits_after(before, message.expected, batch.keeps_replies)
            replies.append("".join(message.reply.answer or ()))
            self._report(timing, replies[-1])
            if timing.error or turn == len(indexes) or self._is_stopped:
                break
            before, message = timing, batch.message(session, replies)
            ready_us = due_us = free_us + self._think_us
            await sleep_until(due_us)
            if self._is_stopped:
                break
        return free_us

    def _timing(self, index: int, message: Message, ready_us: int, due_us: int | None) -> Request:
        sent_us = message.sent_us
        message.finish()
        start_us = sent_us if due_us is None or self._batch.schedule is None else due_us
        timing = message.reply.timing(index, start_us, self._origin_us)
        timing.sent_us, timing.late_us = sent_us - self._origin_us, max(0, sent_us - ready_us)
        timing.due_us = None if due_us is None else due_us - self._origin_us
        timing.kind, timing.expected, timing.resent = message.kind, message.expected, message.resent
        return timing

    def _report(self, timing: Request, answer: str) -> None:
        is_judged = timing.index in self._batch.judges and not timing.error
        self._parent.report(Ended(timing, answer if is_judged else None))
        if timing.error or is_without_text(timing):
            self._failures_in_a_row += 1
            if self._failures_in_a_row >= _FAILURES_IN_A_ROW:
                outcome = "failed" if timing.error else "had no text"
                self._give_up(f"{_FAILURES_IN_A_ROW} requests in a row {outcome}")
        else:
            self._failures_in_a_row, self._last_success_us = 0, now_us()

    def _give_up(self, reason: str) -> None:
        if not self._is_stopped:
            self._parent.report(GaveUp(reason))
            self._stop()

    def _stop(self) -> None:
        """Send no more. What is in flight runs to its end."""
        self._is_stopped = True
        asyncio.get_running_loop().remove_reader(self._parent.socket.fileno())
        if self._arrivals:
            self._arrivals.cancel()

    async def _watch(self) -> None:
        idle, busy = self._idle_timeout, self._pool.busy
        while True:
            await asyncio.sleep(min(1, idle / 10))
            self._parent.flush()
            now = self._pool.clock.attentive_us()
            stalled = [
                connection for connection, reply in busy.items() if now - reply.progress_us > idle * 1e6
            ]
            # One stalled stream is one failure. If nothing else moves, the rest would only wait too.
            if stalled and now - self._last_output_us() > idle * 1e6 / 2:
                self._give_up("the server stalled")
            for connection in stalled:
                connection.fail(f"stalled: no output within the idle timeout of {idle:g} s")

    def _last_output_us(self) -> int:
        streaming = (reply.progress_us for reply in self._pool.busy.values() if reply.has_begun)
        return max([self._last_success_us, *streaming])


def _with_hits_after(before: Request, expected: Expected, keeps_replies: bool) -> Expected:
    """A later turn begins with the prompt before it. The reply to that is cached only if it is sent back."""
    prompt, reply = before.input_tokens or 0, before.output_tokens or 0
    has_reasoned = before.reasoning_bytes or before.reasoning_tokens  # only the answer is sent back
    if keeps_replies and not has_reasoned:
        return replace(expected, cached_tokens=prompt + reply)
    # The reply in the history may begin as the server's own did.
    return replace(expected, cached_tokens=prompt, cached_tolerance=reply)
