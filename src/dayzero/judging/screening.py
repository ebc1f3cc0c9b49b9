"""Reads what the screening of a sweep has found, and tells what is measured in full.

    screening_of(results, goal, plans)   gives a Screening: a Decision for each recipe and candidate
    Screening.narrowed(plan)             gives the cases and checks of a deployment that a whole run has

A screening round lies beside its case's rounds as screening.json. It is in no table of rounds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from dayzero.judging.screening_evidence import read_evidence
from dayzero.records.base import Part, Record
from dayzero.records.layout import ResultsDir
from dayzero.records.manifest import PlannedDeployment
from dayzero.records.privacy import Public
from dayzero.rules.goal import Reading, goal_cases
from dayzero.rules.screening import Decision, Evidence, Reason, Status, decide
from dayzero.study.goal import Goal


class StoredDecision(Part):
    deployment: Public
    status: Status
    reason: Reason
    skipped: list[Public] = []


class ScreeningRecord(Record):
    """screening.json, for people and their programs. dayzero itself derives the decisions each time."""

    decisions: list[StoredDecision] = []


@dataclass(frozen=True)
class Screening:
    decisions: dict[str, Decision] = field(default_factory=dict)
    """By deployment. One that is in no sweep, or has no case of the goal, is absent and measured in full."""
    evidence: dict[str, Evidence] = field(default_factory=dict)

    def with_status(self, status: Status) -> list[Decision]:
        return [decision for decision in self.decisions.values() if decision.status == status]

    def readings(self, deployment: str) -> list[Reading]:
        return self.decisions[deployment].readings if deployment in self.decisions else []

    def is_due(self, deployment: str, case: str | None = None) -> bool:
        """Whether a deployment, or one of its cases, is to be measured in full, as far as is known now."""
        if not (decision := self.decisions.get(deployment)):
            return True
        is_finalist = decision.status == "finalist" or decision.evidence.is_recipe
        return is_finalist and case not in decision.skipped

    def narrowed(self, plan: PlannedDeployment) -> PlannedDeployment:
        """The plan without what the screening skips. A dropped candidate keeps only the gates that it ran."""
        decision = self.decisions.get(plan.name)
        if not decision or decision.status == "pending":
            return plan
        if decision.status == "finalist":
            cases = [case for case in plan.cases if case.name not in decision.skipped]
            return plan.model_copy(update={"cases": cases})
        checks = {group: key for group, key in plan.checks.items() if group in decision.evidence.gates_done}
        return plan.model_copy(update={"cases": [], "checks": checks})

    def record(self) -> ScreeningRecord:
        stored = []
        for name, own in self.decisions.items():
            skipped = own.skipped if own.status == "finalist" else []
            stored.append(
                StoredDecision(deployment=name, status=own.status, reason=own.reason, skipped=skipped)
            )
        return ScreeningRecord(decisions=stored)

    def store(self, results: ResultsDir) -> None:
        if self.decisions:
            self.record().write(results.screening_file)
        else:
            results.screening_file.unlink(missing_ok=True)


def screening_of(results: ResultsDir, goal: Goal | None, plans: Sequence[PlannedDeployment]) -> Screening:
    """Derive the screening from the records alone. `plans` are all of the study's deployments."""
    screened = [plan for plan in plans if goal and plan.swept and goal_cases(goal, plan.cases)]
    if not goal or not screened:
        return Screening()
    evidence = read_evidence(results, goal, screened, plans)
    return Screening(decide(goal, evidence), {candidate.name: candidate for candidate in evidence})
