"""Reads from the records what rules/screening.py needs to know of a recipe or a candidate."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from operator import attrgetter
from statistics import mean
from typing import Any

from dayzero.judging.fidelity import StoredFidelity
from dayzero.judging.goal import read_round
from dayzero.judging.slots import Slots
from dayzero.records.checks import ChecksRecord
from dayzero.records.layout import ResultsDir
from dayzero.records.manifest import PlannedCase, PlannedDeployment
from dayzero.records.rounds import RoundRecord
from dayzero.records.slots import R, Slot
from dayzero.records.starts import StartRecord
from dayzero.rules.candidate import gpus_of
from dayzero.rules.changes import differing
from dayzero.rules.check_gates import unmet
from dayzero.rules.fidelity import obstacle_of
from dayzero.rules.goal import goal_cases
from dayzero.rules.host import was_disturbed
from dayzero.rules.screening import Evidence, ReferenceState, Step
from dayzero.study.checks import RETESTS
from dayzero.study.fidelity import GROUP as FIDELITY
from dayzero.study.fidelity import needs_reference
from dayzero.study.goal import Goal
from dayzero.wording import grouped

Starts = dict[str, StartRecord]
MAX_FAILURES = 2
"""One failed attempt may be an accident, and must not be taken for a finding."""


def read_evidence(
    results: ResultsDir, goal: Goal, screened: Sequence[PlannedDeployment], plans: Sequence[PlannedDeployment]
) -> list[Evidence]:
    """Read the evidence of `screened`. `plans` has the whole study, since a reference may be in no sweep."""
    fidelity = StoredFidelity(results, plans, restorable=True)
    found, gpus, prices, is_priced = [], [], [], True
    for plan in screened:
        reference = _reference_state(results, plan, fidelity, plans)
        found.append(_evidence(Slots(results, plan), goal, fidelity, reference))
        readings = [step.reading for step in found[-1].steps if step.reading]
        gpus.append(gpus_of(plan, readings, ()))
        prices.append(plan.price.of_replica_hour(gpus[-1]) if plan.price else None)
        if readings and not prices[-1]:
            is_priced = False
    sizes = prices if is_priced else gpus
    return [replace(evidence, size=size or 1) for evidence, size in zip(found, sizes, strict=True)]


def _evidence(slots: Slots, goal: Goal, fidelity: StoredFidelity, reference: ReferenceState) -> Evidence:
    plan = slots.plan
    starts = _current_starts(slots.results, plan)
    last_start = next(reversed(starts.values()), None)
    ladder = goal_cases(goal, plan.cases)
    steps = [_step(slots, goal, case, starts) for case in ladder]
    gates = _gate_groups(plan)
    done = {group: record for group in gates if (record := _counting(slots.checks(group)))}
    spent_s, full_s = _seconds(slots, ladder, starts)
    if last_start and last_start.error and not spent_s and not any(step.reading for step in steps):
        spent_s = (last_start.ended_at or last_start.began_at) - last_start.began_at
    return Evidence(
        name=plan.name,
        steps=steps,
        is_recipe=not plan.recipe,
        failed_start=(last_start.error or "") if last_start else "",
        failed_gates=_failed_gates(slots, done, fidelity, reference),
        gates_done=list(done),
        gates_to_run=[group for group in gates if group not in done],
        reference=reference,
        spent_s=spent_s,
        full_s=full_s,
    )


def _gate_groups(plan: PlannedDeployment) -> list[str]:
    """The jobs among its checks that its gates may need."""
    groups = {gate.partition(".")[0] for gate in plan.gates}
    named = {gate.partition(".")[0] + RETESTS for gate in plan.gates if "." in gate}
    return [job for job in plan.checks if job in groups | named]


def _counting(slot: Slot[R]) -> R | None:
    """The attempt that is accepted, or that the next run will accept without measuring."""
    return slot.accepted() or slot.restorable()


def _tried(slot: Slot[R]) -> list[R]:
    """The attempts for the study as it stands. One that was killed says nothing."""
    return [one for one in slot.current() if not one.has("interrupted")]


def _failures(slot: Slot[R]) -> list[R]:
    """The attempts that have failed since the last valid one, the latest first."""
    return list(takewhile(lambda attempt: not attempt.valid, reversed(_tried(slot))))


def _current_starts(results: ResultsDir, plan: PlannedDeployment) -> Starts:
    """The starts that fit the plan, oldest first. One that was killed while it loaded says nothing."""
    return {
        start.id: start
        for start in results.starts(plan.name)
        if start.key == plan.server_key
        and not start.was_interrupted
        and not differing(plan.observed, start.observed)
        and not differing(plan.pins, start.provenance.pins)
    }


def _reference_state(
    results: ResultsDir, plan: PlannedDeployment, fidelity: StoredFidelity, plans: Sequence[PlannedDeployment]
) -> ReferenceState:
    name = fidelity.references.get(plan.name, plan.name)
    reference = next((other for other in plans if other.name == name and FIDELITY in other.checks), plan)
    if reference is plan or not needs_reference(plan.gates):
        return "ready"
    if scores := fidelity.scores(name):
        return "failed" if FIDELITY in plan.gates and obstacle_of("reference", scores) else "ready"
    slot = Slots(results, reference).checks(FIDELITY)
    starts = list(_current_starts(results, reference).values())
    did_not_start = bool(starts and starts[-1].error)
    return "failed" if did_not_start or _counting(slot) or len(_failures(slot)) >= MAX_FAILURES else "awaited"


def _step(slots: Slots, goal: Goal, case: PlannedCase, starts: Starts) -> Step:
    screening, rounds = slots.screening(case), slots.rounds(case)
    match _tried(screening):
        # One slow round can drop a candidate, so it is repeated. The screenings of earlier releases stand.
        case [only] if only.valid and only.definitions > 2 and was_disturbed(only.metrics):
            return Step(case)
    # Where a study was measured before it had a goal, the first round stands in for the screening.
    for slot in screening, rounds[1]:
        if record := _counting(slot):
            reading = read_round(goal, case, record, slot.folder(record.attempt))
            return Step(case, reading, is_measured=all(map(_counting, rounds.values())))
    if failures := _failures(screening):
        last = failures[0]
        # Ask the start's record too: an attempt also reports a death when only the supervisor was killed.
        crashed = last.server_died and last.start in starts and bool(starts[last.start].died)
        if crashed or len(failures) >= MAX_FAILURES:
            return Step(case, failure=last.problems[0].text, crashed=crashed)
    return Step(case)


def _failed_gates(
    slots: Slots, done: dict[str, ChecksRecord], fidelity: StoredFidelity, reference: ReferenceState
) -> list[str]:
    waiting = set() if reference == "ready" else {FIDELITY}
    for group in _gate_groups(slots.plan):
        if group not in done:
            if len(failures := _failures(slots.checks(group))) >= MAX_FAILURES:
                return [f"gate {group}: {failures[0].problems[0].text}"]
            waiting.add(group.removesuffix(RETESTS))
    gates = [gate for gate in slots.plan.gates if gate.partition(".")[0] not in waiting]
    stored = [result for record in done.values() for result in record.results]
    return [gate.text for gate in unmet(gates, fidelity.judged(slots.plan.name, stored))]


def _seconds(slots: Slots, ladder: list[PlannedCase], starts: Starts) -> tuple[float, float]:
    """The server time of its screening, and an estimate for its full measurement.

    No round of the full measurement enters either, so that the finalists stay the same while it runs.
    """
    screened: list[Slot[Any]] = [*map(slots.checks, _gate_groups(slots.plan)), *map(slots.screening, ladder)]
    ended = [one for slot in screened for one in slot.current() if one.ended_at and one.start in starts]
    loading: list[float] = []
    checking: list[float] = []
    climbing: list[float] = []
    for name, attempts in grouped(sorted(ended, key=attrgetter("ended_at")), attrgetter("start")).items():
        busy_until = starts[name].ready_at or starts[name].began_at
        loading.append(busy_until - starts[name].began_at)
        for attempt in attempts:
            (climbing if isinstance(attempt, RoundRecord) else checking).append(attempt.ended_at - busy_until)
            busy_until = attempt.ended_at
    spent = sum(loading) + sum(checking) + sum(climbing)
    if not climbing:
        return spent, 0
    full = mean(loading) * max(case.starts for case in slots.plan.cases)
    full += sum(climbing) * max(case.rounds for case in ladder)
    for case in slots.plan.cases:
        if case not in ladder:  # it takes its stated time, or a mean step's
            arriving_s = case.requests / case.rate if case.requests and case.rate else None
            full += case.rounds * (case.settings.duration or arriving_s or mean(climbing))
    return spent, full
