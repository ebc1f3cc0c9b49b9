"""Finds the scores of a study's deployments, and judges each against its reference as that stands now."""

from collections.abc import Iterable, Sequence

from dayzero.judging.slots import Slots
from dayzero.records.checks import CheckResult
from dayzero.records.layout import ResultsDir
from dayzero.records.manifest import PlannedDeployment, PlannedFidelity
from dayzero.records.scores import SCORES, Scores
from dayzero.rules.fidelity import Reference, Verdict, judge
from dayzero.study.deployments import Deployment
from dayzero.study.fidelity import CHECKS, GROUP, Fidelity, references


def limits_of(settings: Fidelity, reference: str | None = None) -> PlannedFidelity:
    limits = settings.model_dump(include={"limit", "accept", "floor_multiple"})
    return PlannedFidelity(reference=reference, **limits)


def planned_fidelity(deployment: Deployment) -> PlannedFidelity:
    return limits_of(deployment.fidelity, deployment.named_reference)


class StoredFidelity:
    """Reads each deployment's scores once. `plans` must hold the references of those that are asked for.

    With `restorable`, it also reads an attempt that the next run will accept without measuring.
    """

    def __init__(
        self, results: ResultsDir, plans: Sequence[PlannedDeployment], *, restorable: bool = False
    ) -> None:
        self._results, self._restorable = results, restorable
        self._plans = {plan.name: plan for plan in plans if GROUP in plan.checks}
        self.references = references({name: self.limits(name).reference for name in self._plans})
        self._scores: dict[str, Scores | None] = {}
        self._verdicts: dict[str, list[Verdict]] = {}

    def limits(self, deployment: str) -> PlannedFidelity:
        return self._plans[deployment].fidelity or PlannedFidelity()

    def scores(self, deployment: str) -> Scores | None:
        """Read its scores. None unless they are whole and fit the study as it stands."""
        if deployment not in self._scores and deployment in self._plans:
            slot = Slots(self._results, self._plans[deployment]).checks(GROUP)
            record = slot.accepted() or (slot.restorable() if self._restorable else None)
            file = slot.folder(record.attempt) / SCORES if record else None
            self._scores[deployment] = Scores.read_if_whole(file) if file else None
        return self._scores.get(deployment)

    def is_stored(self, deployment: str) -> bool:
        return self.scores(deployment) is not None

    def verdicts(self, deployment: str) -> list[Verdict]:
        """Judge a deployment whose group has run."""
        if deployment not in self._verdicts:
            self._verdicts[deployment] = self._judge(deployment)
        return self._verdicts[deployment]

    def _judge(self, deployment: str) -> list[Verdict]:
        if (own := self.scores(deployment)) is None:
            return [Verdict(check, "damaged") for check in CHECKS]
        return judge(own, self.reference(deployment), self.limits(deployment))

    def reference(self, deployment: str) -> Reference:
        name = self.references[deployment]
        return Reference(name, self.scores(name), name == deployment)

    def judged(self, deployment: str, stored: Iterable[CheckResult]) -> list[CheckResult]:
        """The results of a deployment's valid attempts, with the six checks in place of the group's one."""
        results = []
        for result in stored:
            if (result.group, result.evidence) == (GROUP, SCORES):
                results += [verdict.result() for verdict in self.verdicts(deployment)]
            else:
                results.append(result)
        return results
