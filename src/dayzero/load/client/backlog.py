"""Delays work until the client is idle, so that the next requests are sent first when many end together."""

import asyncio
from collections import deque
from collections.abc import Callable

_PAUSE_S = 0.002
_TASKS_PER_TURN = 4
_MOST_TASKS = 2048


class Backlog:
    """Runs its tasks in order. A task's error is raised by the next `add` or `finish`."""

    def __init__(self, room: int) -> None:
        self._room = min(room, _MOST_TASKS)
        self._tasks: deque[Callable[[], None]] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._added_since_turn = 0
        self._error: Exception | None = None

    def add(self, chore: Callable[[], None]) -> None:
        self._tasks.append(chore)
        self._added_since_turn += 1
        if self._error or len(self._tasks) > self._room:
            self._run(1)
        self._timer = self._timer or asyncio.get_running_loop().call_later(_PAUSE_S, self._turn)

    def finish(self) -> None:
        self._run(len(self._tasks))

    def _turn(self) -> None:
        """Run a few tasks, unless many were just added: the client is then busy."""
        try:
            if self._added_since_turn <= _TASKS_PER_TURN:
                self._run(min(_TASKS_PER_TURN, len(self._tasks)))
        except Exception as error:
            self._error = error
            return
        self._added_since_turn = 0
        self._timer = asyncio.get_running_loop().call_later(_PAUSE_S, self._turn) if self._tasks else None

    def _run(self, count: int) -> None:
        if self._error:
            raise self._error
        for _ in range(count):
            self._tasks.popleft()()
