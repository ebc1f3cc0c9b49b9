"""Estimates the time of a start, a round, a group of checks or the rest of a run, from earlier ones."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from dayzero.records.base import Attempt
from dayzero.records.starts import StartRecord
from dayzero.rules.turns import Planned

START = ""
"""The subject of a server's start."""


class Took(NamedTuple):
    deployment: str
    subject: str
    """A case, a group of checks, or START."""
    seconds: float
    engine: str = ""


def with_leads(
    starts: Iterable[StartRecord], attempts: Iterable[Attempt]
) -> Iterator[tuple[Attempt, float, float]]:
    """Yield each attempt that has ended, with the seconds of its lead and its own seconds.

    The lead is the start of its job and its warm-up: the time since its server was last free in that run.
    """
    free_since = {(start.id, start.run): start.ready_at for start in starts}
    for attempt in sorted(attempts, key=lambda attempt: attempt.ended_at or 0):
        if attempt.started_at is not None and attempt.ended_at is not None:
            free_at = free_since.get((attempt.start, attempt.run)) or attempt.started_at
            yield attempt, max(attempt.started_at - free_at, 0), attempt.ended_at - attempt.started_at
            free_since[attempt.start, attempt.run] = attempt.ended_at


def most_alike(ended: Sequence[Took], deployment: str, subject: str, engine: str = "") -> list[Took]:
    """The same work on this very deployment, or else on its engine, or else on any."""
    same_work = [took for took in ended if took.subject == subject]
    same_engine = [took for took in same_work if took.engine == engine]
    return [took for took in same_engine if took.deployment == deployment] or same_engine or same_work


def usual_seconds(ended: Sequence[Took], deployment: str, subject: str, engine: str = "") -> float | None:
    """The median of the most alike. None if no such work has ended."""
    alike = most_alike(ended, deployment, subject, engine)
    return median(took.seconds for took in alike) if alike else None


def seconds_left(remaining: Sequence[Planned], timings: Sequence[Took]) -> float | None:
    """Estimate the time for `remaining`, whose first task has its server. None until a task has ended.

    `timings` has a START for each turn: its wait for the server, which is nearly zero unless that had to
    start. Work that is like none that has ended takes as long as the median task.
    """
    tasks = [took for took in timings if took.subject != START]
    if not tasks:
        return None
    waits = sorted(took for took in timings if took.subject == START)
    ended = [*tasks, *{took.deployment: took for took in waits}.values()]  # each deployment's longest wait
    work = Counter((task.deployment, task.subject) for task in remaining)
    work.update(
        (second.deployment, START) for first, second in pairwise(remaining) if first.start != second.start
    )
    any_task_s = median(took.seconds for took in tasks)
    return sum(times * (usual_seconds(ended, *item) or any_task_s) for item, times in work.items())
