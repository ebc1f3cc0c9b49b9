"""What a run hands to its jobs, so that editing the study file changes nothing in a run under way."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from dayzero.judging.slots import Slots
from dayzero.pipeline.manifest import planned_deployment
from dayzero.processes import Identity
from dayzero.records.layout import ResultsDir
from dayzero.redaction import mask_values
from dayzero.rules.durations import Took, seconds_left
from dayzero.rules.turns import Planned
from dayzero.serving.lease import Claim
from dayzero.study.cases import Case
from dayzero.study.deployments import Deployment
from dayzero.study.schema import Study
from dayzero.wording import rough_duration

# Snakemake sets these to a job's thread count, which would then cap the engine's threads.
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "GOTO_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)
_TIMINGS = "timings.jsonl"


def thread_variables() -> dict[str, str]:
    """Those of them that the user has set. Only the run's own process can tell."""
    return {name: os.environ[name] for name in THREAD_VARIABLES if name in os.environ}


class RunContext(BaseModel):
    """The state of a run that its jobs read.

    It holds the study's secrets, so it is kept in the private folder and never among the results.
    """

    run: str
    owner: Identity
    study: Study
    text: str
    overrides: list[str]
    threads: dict[str, str]
    restore: dict[str, int]
    """For each output file that needs no measuring, the number of the earlier attempt to accept."""
    plan: Sequence[Planned]
    """What this run is to measure, in order."""
    to_screen: dict[str, list[str]] = {}
    """The deployments that this run is to screen, each with the gates and cases to run in any case."""
    observed: dict[str, dict[str, str]] = {}
    """By deployment, the variables and files that its command reads, as the run saw them when it began."""
    markers: Path
    """This run's own folder."""


class Job:
    """One job of a run. `label` begins its lines: the name of its deployment, or else of its stage."""

    def __init__(self, context: RunContext, label: str, log: Path) -> None:
        self.context, self.label, self._log = context, label, log
        self.study, self.results = context.study, ResultsDir.of(context.study.study)
        self.secrets = self.deployment.secrets() if label in self.study.deployments else set()

    @property
    def deployment(self) -> Deployment:
        return self.study.deployments[self.label]

    def say(self, text: str) -> None:
        message = mask_values(text, self.secrets).removeprefix(f"{self.label}: ")
        line = f"[{self.label}] {message}\n"
        sys.stderr.write(line)
        with suppress(OSError), self._log.open("a", encoding="utf-8") as file:
            file.write(line)

    def task(self, subject: str, number: int | None = None) -> Planned | None:
        """Find a round or a group of checks of its deployment in the run's plan."""
        own = (task for task in self.context.plan if task.deployment == self.label)
        return next((task for task in own if (task.subject, task.round) == (subject, number)), None)

    def took(self, subject: str, seconds: float) -> None:
        """Add to the run's timings. An estimate must not fail a round, so no error is raised."""
        with suppress(OSError), (self.context.markers / _TIMINGS).open("a", encoding="utf-8") as lines:
            lines.write(json.dumps(Took(self.label, subject, seconds)) + "\n")

    def announce(self, text: str, task: Planned | None) -> None:
        """Say that a task begins, and the time left. Deployments that failed their probes are not counted."""
        plan, markers = self.context.plan, self.context.markers
        ready = {probe.parent.name for probe in markers.glob("*/probe")}
        remaining = [one for one in plan[plan.index(task) :] if one.deployment in ready] if task else []
        with suppress(FileNotFoundError, ValueError):  # a full disk cuts a line
            timings = [Took(*json.loads(line)) for line in (markers / _TIMINGS).read_bytes().splitlines()]
            if seconds := seconds_left(remaining, timings):
                text += f"; about {rough_duration(seconds)} left"
        self.say(text)

    def slots(self, cases: list[Case], name: str = "") -> Slots:
        """Plan its deployment, or that of this name. Only these cases, to keep a large study's jobs fast."""
        deployment = self.study.deployments[name or self.label]
        observed = self.context.observed.get(deployment.name, {})
        return Slots(self.results, planned_deployment(self.study, deployment, self.results, cases, observed))

    def claim(self, name: str = "", **fields: Any) -> Claim:
        """Ask for its deployment's server, or for that of this name."""
        name, context = name or self.label, self.context
        fields |= {"study": self.study, "run": context.run, "owner": context.owner}
        return Claim(deployment=name, observed=context.observed.get(name, {}), **fields)
