"""Every round and group of checks of a study, in the order in which they run."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from dayzero.errors import DayzeroError
from dayzero.pipeline.manifest import planned_deployment
from dayzero.records.layout import Results
from dayzero.records.slots import Slot, State
from dayzero.study.schema import Study


@dataclass(frozen=True)
class Task:
    deployment: str
    subject: str
    """A case, or a group of checks."""
    round: int | None
    slot: Slot[Any]

    @cached_property
    def state(self) -> State:
        return self.slot.state()

    @property
    def needs_server(self) -> bool:
        return self.state not in ("done", "restorable")

    @property
    def name(self) -> str:
        return f"{self.deployment}/{self.subject}" + (f"/{self.round}" if self.round else "")


def tasks_of(study: Study) -> list[Task]:
    """By deployment: its gates, then the matrix, then the other checks, which may crash a server.

    Each round covers all cases before the next begins, so that a slow spell of the host shows as spread
    and does not bias one case.
    """
    results, tasks = Results.of(study.study), []
    for deployment in study.deployments.values():
        planned, gates = planned_deployment(study, deployment), deployment.gate_groups()
        checks = [
            Task(planned.name, group, None, results.check_slot(planned, group)) for group in planned.checks
        ]
        rounds = [
            Task(planned.name, case.name, number, results.round_slot(planned, case, number))
            for case in planned.cases
            for number in range(1, case.rounds + 1)
        ]
        tasks += [task for task in checks if task.subject in gates]
        tasks += sorted(rounds, key=lambda task: task.round or 0)
        tasks += [task for task in checks if task.subject not in gates]
    return tasks


def select(tasks: list[Task], pattern: str) -> list[Task]:
    """The tasks named by DEPLOYMENT[/CASE[/ROUND]]. A part may hold *; a family stands for its cases."""
    deployment, subject, number, *_ = [*pattern.strip("/").split("/"), "*", "*"]
    for part, wanted in (
        ("deployment", deployment),
        ("subject", subject),
        ("round", number.removeprefix("round")),
    ):
        known = dict.fromkeys(str(getattr(task, part)) for task in tasks)
        matching = [name for name in known if fnmatchcase(name, wanted)]
        matching = matching or [name for name in known if fnmatchcase(name, f"{wanted}-[cr][0-9]*")]
        if not matching:
            raise DayzeroError(f"{pattern}: the study has no {wanted} there; choose from {', '.join(known)}")
        tasks = [task for task in tasks if str(getattr(task, part)) in matching]
    return tasks
