"""Tells a job its place in the run, and estimates the time left from the jobs that have ended."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import dropwhile, pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

from dayzero.rules.durations import START, Took, usual_seconds
from dayzero.wording import rough_duration

_TIMINGS = "timings.jsonl"


class Planned(NamedTuple):
    """A round or a group of checks that this run is to measure."""

    output: str
    deployment: str
    subject: str
    round: int | None
    turn: int = 1
    shares_with: str = ""
    """The first deployment that uses the same starts."""

    @property
    def start(self) -> tuple[str, int]:
        return self.shares_with or self.deployment, self.turn


def append_timing(markers: Path, took: Took) -> None:
    """Add to the timings in a run's folder. An estimate must not fail a round, so no error is raised."""
    with suppress(OSError), (markers / _TIMINGS).open("a", encoding="utf-8") as lines:
        lines.write(json.dumps(took) + "\n")


def time_left_suffix(markers: Path, plan: Sequence[Planned], output: str) -> str:
    """End a progress line with the time left. Deployments that did not pass their probes are skipped."""
    ready = {probe.parent.name for probe in markers.glob("*/probe")}
    from_here = dropwhile(lambda task: task.output != output, plan)
    with suppress(FileNotFoundError, ValueError):  # a full disk cuts a line
        timings = [Took(*json.loads(line)) for line in (markers / _TIMINGS).read_bytes().splitlines()]
        if seconds := seconds_left([task for task in from_here if task.deployment in ready], timings):
            return f"; about {rough_duration(seconds)} left"
    return ""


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


def place_in_run(plan: Sequence[Planned], output: str) -> str:
    """Describe a round's position in the run, such as "round 3 of 18"."""
    rounds = [task.output for task in plan if task.round]
    return f"round {rounds.index(output) + 1} of {len(rounds)}" if output in rounds else "round"
