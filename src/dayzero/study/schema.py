"""The study as a whole, and the fingerprints that decide when a measurement is stale."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from dayzero.study.cases import Case
from dayzero.study.checks import require_all_used
from dayzero.study.deployments import Deployment
from dayzero.study.fidelity import references, require_comparable
from dayzero.study.fields import DEFAULT_MARGIN, Margin, Name, fingerprint
from dayzero.study.goal import Goal
from dayzero.study.report import ImportedStudy
from dayzero.study.traffic import without_locations

PROTOCOL = 1
"""Raise this when a change to the method makes earlier rounds incomparable with new ones."""
MAX_STUDY_ROUNDS = 20_000
MAX_DEPLOYMENTS = 100


class Study(ImportedStudy):
    """The keys of the study as a whole. Once it is read, each deployment holds the shared keys."""

    margin: Margin = DEFAULT_MARGIN
    """The least difference between deployments that matters. See docs/comparisons.md."""
    goal: Goal | None = None
    """The workload, latency limits and demand that the report recommends a deployment for. See
    docs/recommendation.md."""
    deployments: dict[Name, Deployment] = Field(min_length=1, max_length=MAX_DEPLOYMENTS)
    """The ways of serving the model. They run in this order."""

    @model_validator(mode="after")
    def _check_deployments(self) -> Self:
        deployments = self.deployments.values()
        for deployment in deployments:
            deployment._folder = self.file.parent
            _require_rounds_for_starts(deployment)
        require_all_used(deployments)
        reference_of = self.fidelity_references()
        require_comparable({name: self.deployments[name].fidelity for name in reference_of}, reference_of)
        if self.goal:
            self.goal.require_cases([case for deployment in deployments for case in deployment.matrix])
        total = sum(deployment.rounds_of(case) for deployment in deployments for case in deployment.matrix)
        if total > MAX_STUDY_ROUNDS:
            raise ValueError(
                f"{total:,} rounds are more than the limit of {MAX_STUDY_ROUNDS:,}; split the study"
            )
        if not total and not any(deployment.checks for deployment in deployments):
            raise ValueError("there is nothing to run; add cases or checks")
        return self

    @property
    def lock_file(self) -> Path:
        return self.file.with_suffix(".lock")

    def share_contexts(self) -> None:
        """Give each family without a `max_context` the smallest context of the deployments that run it.

        Every deployment then drops the same requests. A capacity is that for all which it can serve.
        """
        running: dict[str, dict[str, int | None]] = {}
        for name, deployment in self.deployments.items():
            for case in deployment.matrix:
                if case.traits.drops_long_requests and not (case.max_context or case is deployment.capacity):
                    running.setdefault(case.family, {})[name] = deployment.stated_context
        for family, contexts in running.items():
            if smallest := min(filter(None, contexts.values()), default=None):
                for name in contexts:
                    cases = self.deployments[name].cases
                    limited = cases[family].model_copy(update={"max_context": smallest})
                    self.deployments[name] = self.deployments[name].replacing(cases=cases | {family: limited})

    def fidelity_references(self) -> dict[str, str]:
        """Return the reference of each deployment that runs the group `fidelity`."""
        scored = (deployment for deployment in self.deployments.values() if "fidelity" in deployment.checks)
        return references({deployment.name: deployment.named_reference for deployment in scored})


def _require_rounds_for_starts(deployment: Deployment) -> None:
    for case in deployment.matrix:
        rounds = deployment.rounds_of(case)
        if rounds < deployment.starts and not (case.kind == "soak" and rounds == 1):
            raise ValueError(
                f"{deployment.name} has starts: {deployment.starts}, but its case {case.name} has only "
                f"rounds: {rounds}. Each start needs a round; raise rounds, or lower starts"
            )


def server_key(deployment: Deployment) -> str:
    """Return the fingerprint of the settings that define a deployment's server."""
    return fingerprint(deployment.server_settings())


def case_key(deployment: Deployment, case: Case, server: str = "") -> str:
    """Return the fingerprint of all that defines a case's rounds.

    `server` is the key that the deployment's results have, if not its own; see records/history.py.
    """
    sent = deployment.prompts, deployment.extra_body, deployment.seed, deployment.validity.stated()
    settings = without_locations(case.stated(exclude={"rounds"}))
    return fingerprint(PROTOCOL, server or server_key(deployment), sent, settings)


def check_key(deployment: Deployment, group: str, server: str = "") -> str:
    """Return the fingerprint of all that defines a group of checks. `server` is as for `case_key`."""
    sent = deployment.extra_body, deployment.seed
    settings = deployment.check_groups()[group]
    return fingerprint(PROTOCOL, server or server_key(deployment), sent, group, settings)
