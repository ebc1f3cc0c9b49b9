"""The groups of checks that compare a deployment with a reference. A new one is one more row.

Such a group's job only stores what a server gave. Its verdicts follow when that is read, so a gate on it
has to wait for the reference's job.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from dayzero.judging.fidelity import StoredFidelity, planned_fidelity
from dayzero.records.base import Part
from dayzero.records.checks import CheckResult
from dayzero.records.layout import ResultsDir
from dayzero.records.manifest import PlannedDeployment
from dayzero.study import fidelity
from dayzero.study.deployments import Deployment
from dayzero.study.schema import Study


class Stored(Protocol):
    """What a group has stored for some deployments."""

    def is_stored(self, deployment: str) -> bool: ...

    def judged(self, deployment: str, stored: Iterable[CheckResult]) -> list[CheckResult]:
        """Put the verdicts in place of the group's stored result. Other groups' results are kept."""


@dataclass(frozen=True)
class ComparingGroup:
    name: str
    """Also the field of `PlannedDeployment` that holds its plan."""
    plan: Callable[[Deployment], Part]
    """How a deployment is judged. The plan has a `reference`, which may be None."""
    references: Callable[[Study], dict[str, str]]
    """Gives the reference of each deployment that runs the group."""
    against_reference: tuple[str, ...]
    """The checks that need the reference's job."""
    needs_reference: Callable[[Iterable[str]], bool]
    """Whether one of some gates does."""
    open: Callable[[ResultsDir, Sequence[PlannedDeployment]], Stored]


_ROWS = (
    ComparingGroup(
        fidelity.GROUP,
        plan=planned_fidelity,
        references=Study.fidelity_references,
        against_reference=fidelity.AGAINST_REFERENCE,
        needs_reference=fidelity.needs_reference,
        open=partial(StoredFidelity, restorable=True),
    ),
)
COMPARING_GROUPS = {group.name: group for group in _ROWS}


def group_plans(deployment: Deployment) -> dict[str, Any]:
    """The fields of a `PlannedDeployment` for the groups of this kind that the deployment runs."""
    return {group.name: group.plan(deployment) for group in _ROWS if group.name in deployment.checks}
