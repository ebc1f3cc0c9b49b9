"""What the records say of a study, and of each of its deployments, cases and rounds."""

import math
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Self

from dayzero.errors import DayzeroError, suggest
from dayzero.judging.screening import Screening, screening_of
from dayzero.judging.slots import Slots
from dayzero.records.base import Attempt
from dayzero.records.checks import ChecksRecord
from dayzero.records.layout import ResultsDir
from dayzero.records.manifest import Manifest, PlannedCase, PlannedDeployment
from dayzero.records.rounds import RoundRecord
from dayzero.records.slots import R, Slot, State
from dayzero.records.starts import StartRecord


@dataclass(frozen=True)
class Stat:
    """One metric over a case's accepted rounds."""

    median: float
    min: float
    max: float
    rounds: int

    @classmethod
    def of(cls, values: Iterable[float | None]) -> "Stat | None":
        known = [value for value in values if value is not None and math.isfinite(value)]
        return cls(statistics.median(known), min(known), max(known), len(known)) if known else None


class Outcome(Generic[R]):
    """What became of one round or one group of checks."""

    def __init__(self, slot: Slot[R]) -> None:
        self.slot: Slot[R] = slot
        self.accepted: R | None = slot.accepted()
        self.state: State = "done" if self.accepted else slot.state()
        self.attempts: list[R] = slot.attempts()
        """Oldest first, with those made for earlier settings."""
        self.current: list[R] = list(filter(slot.is_current, self.attempts))
        """The attempts made for the study as it stands."""

    @property
    def folder(self) -> Path:
        """The folder of the accepted attempt, with its raw data."""
        assert self.accepted
        return self.slot.folder(self.accepted.attempt)


@dataclass(frozen=True)
class CaseResults:
    deployment: str
    plan: PlannedCase
    rounds: dict[int, Outcome[RoundRecord]] = field(repr=False)

    @property
    def name(self) -> str:
        return self.plan.name

    def __repr__(self) -> str:
        return f"{self.name} on {self.deployment}: {len(self.accepted)} of {len(self.rounds)} rounds valid"

    @property
    def where(self) -> dict[str, Any]:
        return {"deployment": self.deployment, "case": self.name}

    @cached_property
    def medians(self) -> dict[str, float]:
        return {name: stat.median for name, stat in self.stats.items()}

    @cached_property
    def accepted(self) -> list[RoundRecord]:
        return [outcome.accepted for outcome in self.rounds.values() if outcome.accepted]

    @cached_property
    def stats(self) -> dict[str, Stat]:
        """By metric; a metric that no round has is absent."""
        names = sorted({name for record in self.accepted for name in record.metrics})
        stats = {name: Stat.of(record.metrics.get(name) for record in self.accepted) for name in names}
        return {name: stat for name, stat in stats.items() if stat}

    @property
    def requests(self) -> int | None:
        """The number of requests in one round."""
        completed = self.stats.get("completed")
        return self.plan.requests or (round(completed.median) if completed else None)


@dataclass(frozen=True)
class DeploymentResults:
    plan: PlannedDeployment
    cases: list[CaseResults] = field(repr=False)
    groups: dict[str, Outcome[ChecksRecord]] = field(repr=False)
    starts: list[StartRecord] = field(repr=False)

    @property
    def name(self) -> str:
        return self.plan.name

    def outcomes(self) -> Iterator[tuple[str, Outcome[RoundRecord] | Outcome[ChecksRecord]]]:
        """Every group of checks and every round, each with a name for it."""
        for group, checked in self.groups.items():
            yield f"{group} checks", checked
        for case in self.cases:
            for number, measured in case.rounds.items():
                yield f"{case.name} round {number}", measured

    @cached_property
    def accepted(self) -> list[Attempt]:
        return [outcome.accepted for _, outcome in self.outcomes() if outcome.accepted]

    @cached_property
    def current_starts(self) -> list[StartRecord]:
        """The starts made with the server's settings as they stand."""
        return [start for start in self.starts if start.key in ("", self.plan.server_key)]

    @cached_property
    def serving_starts(self) -> list[StartRecord]:
        """The starts that served an accepted record; when there is none, the latest."""
        used = {record.start for record in self.accepted}
        return [start for start in self.starts if start.id in used] or self.current_starts[-1:]


@dataclass(frozen=True, eq=False, repr=False)
class StudyResults:
    """A `Study` without its frames."""

    records: ResultsDir
    manifest: Manifest
    deployments: list[DeploymentResults]
    """Each with only the cases and checks that the screening of a sweep has left to it."""
    screening: Screening

    @classmethod
    def read(cls, records: ResultsDir) -> Self:
        manifest = records.manifest()
        screening = screening_of(records, manifest.goal, manifest.deployments)
        deployments = [_read_deployment(records, screening.narrowed(plan)) for plan in manifest.deployments]
        return cls(records, manifest, deployments, screening)

    @property
    def names(self) -> list[str]:
        return [deployment.name for deployment in self.deployments]

    @property
    def margin(self) -> float:
        """The least difference that matters, as a share."""
        return self.manifest.margin

    @cached_property
    def cases(self) -> list[CaseResults]:
        return [case for deployment in self.deployments for case in deployment.cases]

    @property
    def complete(self) -> bool:
        """Whether every planned round and group of checks has an accepted result."""
        return all(outcome.accepted for own in self.deployments for _, outcome in own.outcomes())

    def deployment(self, name: str) -> DeploymentResults:
        for deployment in self.deployments:
            if deployment.name == name:
                return deployment
        raise DayzeroError(f"the study has no deployment {name}; {suggest(name, self.names)}")

    def case(self, deployment: str, name: str) -> CaseResults:
        cases = {case.name: case for case in self.deployment(deployment).cases}
        if name not in cases:
            raise DayzeroError(f"{deployment} has no case {name}; {suggest(name, cases)}")
        return cases[name]


def _read_deployment(results: ResultsDir, plan: PlannedDeployment) -> DeploymentResults:
    slots, cases = Slots(results, plan), []
    for case in plan.cases:
        rounds = {number: Outcome(slot) for number, slot in slots.rounds(case).items()}
        cases.append(CaseResults(plan.name, case, rounds))
    groups = {group: Outcome(slots.checks(group)) for group in plan.checks}
    return DeploymentResults(plan, cases, groups, results.starts(plan.name))
