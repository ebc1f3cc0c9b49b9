"""A deployment as a goal sees it: what it kept, what a replica of it takes, and what its fleet costs."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dayzero.records.checks import CheckResult
from dayzero.records.fidelity_codes import is_unresolved
from dayzero.records.manifest import PlannedDeployment
from dayzero.records.starts import StartRecord
from dayzero.rules.goal import Answer, Load, Reading
from dayzero.rules.work import reply_tokens
from dayzero.study.goal import Goal

_MILLIONS_AN_HOUR = 3600 / 1e6
"""Times tokens a second, this gives millions of tokens an hour."""
_JOULES_IN_KWH = 3.6e6


class Reason(NamedTuple):
    """Why a deployment is not recommended, or why a choice is open. Its sentence is in findings/."""

    code: str
    values: dict[str, Any] = {}


class Costs(NamedTuple):
    """What a fleet costs at the demand, or else one replica at its best load. None is unknown."""

    hour: float | None = None
    million_output_tokens: float | None = None
    million_tokens: float | None = None
    """Input and output counted alike."""
    gpu_hours: float | None = None
    kwh: float | None = None
    """These two are for a million output tokens."""


@dataclass(frozen=True, eq=False)
class Candidate:
    goal: Goal
    plan: PlannedDeployment
    answer: Answer
    by_capacity: bool = False
    """Whether `answer` has the searches that a demand adds. If no deployment has any, it has the ladder."""
    screened: Answer = field(default_factory=Answer)
    """The one round of each load that screened it. It supports no recommendation."""
    loads: Sequence[Load] = ()
    """Its ladder and its searches, or else its screening."""
    gpus: int | None = None
    is_default: bool = False
    """Whether it is what one would deploy without the study: a recipe, or the first deployment."""
    checks: Sequence[CheckResult] = ()
    faking: Sequence[str] = ()
    """Its settings that simulate a part of the work."""
    failed_at: Mapping[str, float] = field(default_factory=dict)
    """For each case of the goal in which an attempt failed: the fewest requests that were then in flight."""
    is_unfinished: bool = False
    """Whether a group of its checks, or a further round of a load of the goal, is still to be run."""
    lacks: Reason | None = None
    """Why it has no result that could be chosen."""
    flaw: Reason | None = None
    """Why it is not sound."""

    @property
    def name(self) -> str:
        return self.plan.name

    @property
    def excluded(self) -> Reason | None:
        """Why it cannot win, however fast it is."""
        return self.flaw or self.lacks

    @property
    def is_unproven(self) -> bool:
        """Whether one of its fidelity checks is unresolved, and it has no flaw."""
        return not self.flaw and any(map(is_unresolved, self.checks))

    @property
    def shown(self) -> Answer:
        """What it is judged by, or else its screening."""
        return self.answer if self.answer.loads else self.screened

    @property
    def load(self) -> Load:
        """Its best load. Only a candidate that kept the goal has one."""
        assert self.answer.best
        return self.answer.best

    @property
    def request_fields(self) -> dict[str, object]:
        """What the study added to its requests. The command alone does not deploy that."""
        own = self.plan.settings.get("extra_body")
        return {**(own if isinstance(own, dict) else {}), **self.load.case.settings.extra_body}

    @property
    def hourly_price(self) -> float | None:
        return self.plan.price.of_replica_hour(self.gpus) if self.plan.price else None

    @property
    def currency(self) -> str | None:
        return self.plan.price.currency if self.plan.price else None

    @property
    def replicas(self) -> int | None:
        """The replicas for the demand. Only a confirmed capacity gives a count."""
        is_sized = self.by_capacity and self.answer.best and not self.excluded
        return replicas_for(self.goal, self.answer.rate) if is_sized else None

    @property
    def costs(self) -> Costs:
        replicas = self.replicas if self.goal.demand else 1
        if not (replicas and (load := self.answer.best)) or self.excluded:
            return Costs()
        hour = self.hourly_price * replicas if self.hourly_price else None
        millions_an_hour = (self.goal.demand or load.rate) * reply_tokens(load.medians) * _MILLIONS_AN_HOUR
        if not millions_an_hour > 0:
            return Costs(hour)
        input_share = load.medians.get("total_input_tokens", 0) / load.medians["total_output_tokens"]
        joules = load.medians.get("joules_per_output_token")
        return Costs(
            hour,
            million_output_tokens=hour / millions_an_hour if hour else None,
            million_tokens=hour / millions_an_hour / (1 + input_share) if hour and input_share else None,
            gpu_hours=self.gpus * replicas / millions_an_hour if self.gpus else None,
            kwh=joules * 1e6 / _JOULES_IN_KWH if joules else None,
        )


def replicas_for(goal: Goal, rate: float) -> int:
    """Count the replicas that serve the demand and its headroom, if each holds this rate."""
    return max(1, math.ceil(round((goal.demand or 0) * (1 + goal.headroom) / rate, 9)))


def gpus_of(
    plan: PlannedDeployment, readings: Iterable[Reading], starts: Iterable[StartRecord]
) -> int | None:
    """Count the GPUs that telemetry saw it use, or else those that the study gives it.

    The count is 0 for a server on the CPU, and None if it is unknown.
    """
    if count := measured_gpus(readings) or _stated_devices(plan.settings) or plan.expected_gpus:
        return count
    probes = [probe for start in starts for probe in start.probes if probe.name == "gpus"]
    # The probe is skipped where no GPU is visible, or the process is given none.
    on_cpu = not plan.is_external and probes and all(probe.status == "skipped" for probe in probes)
    return 0 if on_cpu or plan.expected_gpus == 0 else None


def measured_gpus(readings: Iterable[Reading]) -> int:
    return round(max((reading.record.metrics.get("cards_used") or 0 for reading in readings), default=0))


def _stated_devices(settings: dict[str, Any]) -> int:
    """Count the `devices` of all processes. 0 unless every process lists them."""
    gpus = set()
    for name, process in (settings.get("processes") or {"": {}}).items():
        devices = process.get("devices", settings.get("devices"))
        if devices is None:
            return 0
        # Each Pod is given GPUs of its own, whatever their numbers.
        place = name if "kubernetes" in settings else process.get("host")
        gpus |= {(place, device) for device in devices}
    return len(gpus) * int(settings.get("nodes", 1))
