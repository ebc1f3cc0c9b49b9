"""What the records say of a study, and of each of its deployments, cases and rounds."""

import math
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic

from dayzero.errors import DayzeroError, suggest
from dayzero.judging.screening import screening_of
from dayzero.judging.slots import Slots
from dayzero.records.base import Attempt
from dayzero.records.checks import ChecksRecord
from dayzero.records.layout import ResultsDir
from dayzero.records.manifest import PlannedCase, PlannedDeployment
from dayzero.records.rounds import RoundRecord
from dayzero.records.slots import R, Slot, State
from dayzero.rules.likeness import Load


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


class CaseResults:
    def __init__(self, slots: Slots, plan: PlannedCase, *, imported: bool) -> None:
        self.deployment, self.name, self.plan, self._imported = slots.plan.name, plan.name, plan, imported
        self.rounds = {number: Outcome(slot) for number, slot in slots.rounds(plan).items()}
        self.accepted = [outcome.accepted for outcome in self.rounds.values() if outcome.accepted]

    def __repr__(self) -> str:
        return f"{self.name} on {self.deployment}: {len(self.accepted)} of {len(self.rounds)} rounds valid"

    @property
    def where(self) -> dict[str, Any]:
        return {"deployment": self.deployment, "case": self.name}

    @cached_property
    def medians(self) -> dict[str, float]:
        return {name: stat.median for name, stat in self.stats.items()}

    @cached_property
    def stats(self) -> dict[str, Stat]:
        """By metric; a metric that no round has is absent."""
        names = sorted({name for record in self.accepted for name in record.metrics})
        stats = {name: Stat.of(record.metrics.get(name) for record in self.accepted) for name in names}
        return {name: stat for name, stat in stats.items() if stat}

    @cached_property
    def sent(self) -> Load:
        return Load.of(self.plan, imported=self._imported, dropped=self.medians.get("dropped"))

    @property
    def requests(self) -> int | None:
        """The number of requests in one round."""
        return self.plan.requests or (round(self.medians["completed"]) if "completed" in self.stats else None)


class DeploymentResults:
    def __init__(self, records: ResultsDir, plan: PlannedDeployment, *, imported: bool) -> None:
        self.name, self.plan, slots = plan.name, plan, Slots(records, plan)
        self.cases = [CaseResults(slots, case, imported=imported) for case in plan.cases]
        self.groups = {group: Outcome(slots.checks(group)) for group in plan.checks}
        self.accepted: list[Attempt] = [own.accepted for _, own in self.outcomes() if own.accepted]
        self.starts = records.starts(plan.name)
        self.current_starts = [start for start in self.starts if start.key in ("", plan.server_key)]
        """The starts made with the server's settings as they stand."""
        used = {record.start for record in self.accepted}
        self.serving_starts = [start for start in self.starts if start.id in used] or self.current_starts[-1:]
        """The starts that served an accepted record; when there is none, the latest."""

    def outcomes(self) -> Iterator[tuple[str, Outcome[RoundRecord] | Outcome[ChecksRecord]]]:
        """Every group of checks and every round, each with a name for it."""
        for group, checked in self.groups.items():
            yield f"{group} checks", checked
        for case in self.cases:
            for number, measured in case.rounds.items():
                yield f"{case.name} round {number}", measured


class StudyResults:
    """A `Study` without its frames."""

    def __init__(self, records: ResultsDir) -> None:
        self.records, self.manifest = records, records.manifest()
        self.screening = screening_of(records, self.manifest.goal, self.manifest.deployments)
        plans = map(self.screening.narrowed, self.manifest.deployments)
        self.deployments = [DeploymentResults(records, one, imported=self.manifest.imported) for one in plans]
        """Each with only the cases and checks that the screening of a sweep has left to it."""
        self.names = [deployment.name for deployment in self.deployments]
        self.cases = [case for deployment in self.deployments for case in deployment.cases]
        self.margin = self.manifest.margin
        """The least difference that matters, as a share."""
        self.complete = all(outcome.accepted for own in self.deployments for _, outcome in own.outcomes())
        """Whether every planned round and group of checks has an accepted result."""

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
