"""Finds the slots of a deployment's rounds and checks, and decides which of their attempts count."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from dayzero.records.base import DamagedRecord
from dayzero.records.checks import ChecksRecord
from dayzero.records.layout import ResultsDir
from dayzero.records.manifest import PlannedCase, PlannedDeployment
from dayzero.records.rounds import RoundRecord
from dayzero.records.slots import Slot, starts_of
from dayzero.rules.changes import changed_starts
from dayzero.rules.turns import rounds_that_fit
from dayzero.study.cases import Validity

_JUDGED: dict[tuple[Path, str, float | None], RoundRecord | None] = {}
"""An ended attempt never changes, so one process reads its raw files once for each set of limits."""


@dataclass(frozen=True)
class Slots:
    """An attempt is current if it has the plan's key and pins, its start ran the server that the deployment
    has now (rules/changes.py), and that start has not served too many other rounds (rules/turns.py).

    This follows from the plan and the records alone, so results can move between machines.
    """

    results: ResultsDir
    plan: PlannedDeployment

    @cached_property
    def changed_starts(self) -> dict[str, list[str]]:
        """For each start that ran another server than the deployment has now, what has changed since."""
        return changed_starts(self.results.starts(self.plan.name), self.plan.server_key, self.plan.observed)

    def rounds(self, case: PlannedCase) -> dict[int, Slot[RoundRecord]]:
        slots = {number: self.round(case, number) for number in range(1, case.rounds + 1)}
        if case.starts > 1:
            served_by = starts_of(slots)
            for number in served_by.keys() - rounds_that_fit(served_by, case.rounds, case.starts):
                slots[number] = slots[number].moved()
        return slots

    def round(self, case: PlannedCase, number: int) -> Slot[RoundRecord]:
        """The slot of one round, without regard to the starts of the case's other rounds."""
        return self._of_case(case, f"round{number}.json")

    def screening(self, case: PlannedCase) -> Slot[RoundRecord]:
        """The slot of the one round by which a sweep screens this case."""
        return self._of_case(case, "screening.json")

    def all_of(self, case: PlannedCase) -> list[Slot[RoundRecord]]:
        return [*self.rounds(case).values(), self.screening(case)]

    def accepted(self, case: PlannedCase) -> list[tuple[RoundRecord, Path]]:
        """The accepted rounds of a case and that of its screening, each with its attempt's folder."""
        return [
            (record, slot.folder(record.attempt)) for slot in self.all_of(case) if (record := slot.accepted())
        ]

    def checks(self, group: str) -> Slot[ChecksRecord]:
        path = self.results.deployment_dir(self.plan.name) / "_checks" / f"{group}.json"
        return Slot(
            path, ChecksRecord, self.plan.checks[group], self.plan.pins, frozenset(self.changed_starts)
        )

    def _of_case(self, case: PlannedCase, file: str) -> Slot[RoundRecord]:
        return Slot(
            self.results.deployment_dir(self.plan.name) / case.name / file,
            RoundRecord,
            case.key,
            self.plan.pins | case.pins,
            frozenset(self.changed_starts),
            earlier_keys=frozenset(case.earlier_keys),
            judge=partial(self._judge, case),
        )

    def _judge(self, case: PlannedCase, stored: RoundRecord, folder: Path) -> RoundRecord | None:
        from dayzero.judging.attempts import judged_again  # only after an edit, so that a run starts quickly

        key = folder.absolute(), case.key, stored.started_at
        if key not in _JUDGED:
            telemetry = self.results.start_dir(self.plan.name, Path(stored.start).name) / "telemetry.jsonl"
            validity = Validity.model_validate(self.plan.validity)
            earlier = case.earlier_keys[stored.key]
            try:
                _JUDGED[key] = judged_again(stored, folder, telemetry, case.settings, validity, earlier)
            except DamagedRecord:
                _JUDGED[key] = None
        return _JUDGED[key]
