"""The jobs of a turn: the start of its server, each round and group of checks, and its close."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from dayzero.engines.registry import ENGINES
from dayzero.engines.start_logs import Compilations
from dayzero.errors import DayzeroError
from dayzero.judging.comparing_groups import COMPARING_GROUPS, ComparingGroup, Stored
from dayzero.judging.slots import Slots
from dayzero.pipeline.progress_lines import round_lines, shown_step
from dayzero.pipeline.run_context import Job
from dayzero.provenance.traffic_files import case_for_round
from dayzero.records.checks import CheckResult, ChecksRecord
from dayzero.records.manifest import PlannedCase
from dayzero.records.notes import note
from dayzero.records.rounds import RoundRecord
from dayzero.records.slots import R, Slot
from dayzero.records.timings import Guess
from dayzero.rules.check_gates import unmet
from dayzero.rules.durations import START
from dayzero.rules.turns import Planned
from dayzero.serving.lease import Abandoned, Claim, Lease, ask, lease
from dayzero.study.cases import Case
from dayzero.study.traffic import FILE_KEYS

_Work = Callable[[Lease, int], R]


def start_turn(job: Job, turn: str) -> None:
    """Start the server for the first task of the turn that can still be measured, if there is one."""
    for task in _tasks_of_turn(job, turn):
        claim = job.claim(case=f"the {task.subject} checks")
        if task.round:
            try:
                claim = _round_claim(job, *_planned(job, task.subject), task.round)
            except DayzeroError:  # its own job says why
                continue
        asked_at = time.time()
        with suppress(Abandoned):
            ask("start", claim, job.say)
            job.took(START, time.time() - asked_at)
            return
    job.say(f"not started for turn {turn}, which has nothing left to measure")


def close_turn(job: Job, turn: str) -> None:
    """End the turn's start, unless it is held or the next task can use it."""
    plan, own, following = job.context.plan, _tasks_of_turn(job, turn), None
    if own and own[-1] != plan[-1]:
        task = plan[plan.index(own[-1]) + 1]
        following = job.claim(task.deployment, turn=task.turn if task.round else None)
    ask("close", job.claim(following=following), job.say)


def _tasks_of_turn(job: Job, turn: str) -> list[Planned]:
    return [task for task in job.context.plan if (task.deployment, task.turn) == (job.label, int(turn))]


def _case(job: Job, name: str) -> Case:
    return next(case for case in job.deployment.matrix if case.name == name)


def _planned(job: Job, case_name: str) -> tuple[Slots, PlannedCase]:
    slots = job.slots([_case(job, case_name)])
    return slots, slots.plan.cases[0]


def run_round(job: Job, case_name: str, number: str) -> None:
    slots, plan = _planned(job, case_name)
    slot = slots.round(plan, int(number))
    if _restore_if_planned(job, slot):
        return
    claim = _round_claim(job, slots, plan, int(number))
    task, rounds = job.task(case_name, int(number)), [task for task in job.context.plan if task.round]
    place = f"round {rounds.index(task) + 1} of {len(rounds)}" if task else "round"
    guess = None
    if plan.settings.slo:
        from dayzero.prediction.first_guess import first_guess  # no other round waits for the step model

        goal = job.study.goal if _case(job, case_name) is job.deployment.capacity else None
        guess = first_guess(job.slots(job.deployment.matrix), plan, goal)
    _measure(job, claim, plan, slot, f"{place}: {case_name}, repeat {number}", guess)


def _round_claim(job: Job, slots: Slots, plan: PlannedCase, number: int) -> Claim:
    """Say which start may serve a round. Raises if the round must not be measured."""
    run, rounds = job.context.run, slots.rounds(plan)
    require_gates(job)
    for earlier in range(1, number):
        for record in rounds[earlier].attempts():
            # The server miscounted every request of that warm-up, and would do so again.
            if record.run == run and record.counts_are_wrong:
                raise DayzeroError(f"not measured, because in round{earlier} {record.problems[0].text}")
    task = job.task(plan.name, number)
    claim = job.claim(case=plan.name, round=number, turn=task.turn if task else None)
    if plan.starts > 1:
        # Only a server that `dayzero up` holds can have served an earlier run.
        others = (other.accepted() for other in rounds.values() if other is not rounds[number])
        claim.avoid = [other.start for other in others if other and other.run != run]
    if job.deployment.swept:
        # A finalist may have been chosen because that start was lucky, so it is measured on others.
        claim.avoid += job.results.screening_starts(job.label)
    return claim


def run_screening_round(job: Job, case_name: str) -> None:
    """Measure a case for the screening. As round 0, it shares no prompts or arrivals with other rounds."""
    slots, plan = _planned(job, case_name)
    # A server that `dayzero up` holds may have served its other rounds.
    copies = map(RoundRecord.read_if_whole, job.results.deployment_dir(job.label).glob("*/round*.json"))
    claim = job.claim(case=case_name, turn=1, avoid=sorted({copy.start for copy in copies if copy}))
    _measure(job, claim, plan, slots.screening(plan), f"screening {case_name}")


def _measure(
    job: Job, claim: Claim, plan: PlannedCase, slot: Slot[RoundRecord], label: str, guess: Guess | None = None
) -> None:
    from dayzero.load.measure import measure

    deployment, case, say = job.deployment, _case(job, plan.name), job.say
    task = job.task(plan.name, claim.round)

    def work(server: Lease, attempt: int) -> RoundRecord:
        job.announce(f"{label}, attempt {attempt}", task)
        logs = job.results.start_dir(deployment.name, server.start)
        record = measure(
            replace(server.endpoint, secrets=tuple(job.secrets)),
            case_for_round(job.study, case, slot.pins),
            round=claim.round,
            folder=slot.folder(attempt),
            seed=deployment.seed,
            repeat=attempt - 1 if deployment.url else server.repeat,
            prompts=deployment.prompts,
            validity=deployment.validity,
            idle_timeout=deployment.timeouts.idle,
            mark=server.mark,
            vllm=(server.vllm,),
            guess=guess,
            compilations=Compilations(ENGINES[deployment.engine].start_log, logs).count,
            around_step=partial(shown_step, say),
        )
        suspect = not record.valid or bool(record.metrics.get("failed"))
        died, metrics, notes = server.release(suspect=suspect, record=record)
        measured = {"metrics": record.metrics | metrics, "notes": record.notes + notes}
        return _invalidate_if_died(record.model_copy(update=measured), died)

    record = _run_attempt(job, claim, task, slot, work)
    if record.metrics.get("compilations") and not record.server_died and case.kind != "soak":
        say("the server compiled during the round; measuring it once more")
        record = _run_attempt(job, claim, task, slot, work)
    if not record.valid:
        problems = "\n".join(f"- {problem.text}" for problem in record.problems)
        which = f"round {claim.round}" if claim.round else "screening"
        raise DayzeroError(f"{case.name} {which} is invalid (see {slot.folder(record.attempt)}):\n{problems}")
    for line in round_lines(job.study.goal, plan, record, slot.folder(record.attempt)):
        say(line)


def run_checks(job: Job, group: str) -> None:
    slot, task, say = job.slots([]).checks(group), job.task(group), job.say
    if _restore_if_planned(job, slot):
        return
    from dayzero.checks.run import run_group

    def work(server: Lease, attempt: int, *, died_before: bool = False) -> ChecksRecord:
        job.announce(f"running the {group} checks", task)
        began, folder = time.time(), slot.folder(attempt)
        results = run_group(server.endpoint, job.study, job.deployment, group, folder, say)
        record = ChecksRecord(valid=True, results=results, started_at=began, ended_at=time.time())
        suspect = any(result.status == "error" or result.fault == "serving" for result in results)
        died, _, _ = server.release(suspect=suspect)
        # One death may be an accident, so the checks are repeated. A second one is reported as a finding.
        if died and died_before:
            return record.model_copy(update={"server_died": True, "notes": [note("died_again", said=died)]})
        return _invalidate_if_died(record, died)

    claim = job.claim(case=f"the {group} checks")
    record = _run_attempt(job, claim, task, slot, work)
    if record.server_died:
        say(f"the server died during the {group} checks; trying them once more")
        record = _run_attempt(job, claim, task, slot, partial(work, died_before=True))
    if not record.valid:
        raise DayzeroError("\n".join(problem.text for problem in record.problems))
    if group in COMPARING_GROUPS:
        _say_verdicts(job, COMPARING_GROUPS[group], record.results)
        return
    passed = sum(result.status == "pass" for result in record.results)
    say(f"{group} checks: {passed} of {len(record.results)} passed")


def require_gates(job: Job) -> None:
    if job.deployment.gates:
        slots = job.slots([])
        records = [slots.checks(group).accepted() for group in job.deployment.gate_groups()]
        results = [result for record in records if record for result in record.results]
        for name, group in COMPARING_GROUPS.items():
            if name in job.deployment.checks:
                results = _open(job, group).judged(job.label, results)
        if reasons := unmet(job.deployment.gates, results):
            listed = "".join(f"\n- {reason.text}" for reason in reasons)
            raise DayzeroError(f"its matrix does not start until its gates pass:{listed}")


def _say_verdicts(job: Job, group: ComparingGroup, results: list[CheckResult]) -> None:
    stored, reference = _open(job, group), group.references(job.study)[job.label]
    for result in stored.judged(job.label, results):
        if result.check in group.against_reference and not stored.is_stored(reference):
            job.say(f"{group.name}.{result.check}: to be judged once {reference} has been scored")
        else:
            detail = "".join(letter if letter.isprintable() else " " for letter in result.detail)
            job.say(f"{group.name}.{result.check}: {result.status}: {detail}")


def _open(job: Job, group: ComparingGroup) -> Stored:
    """Open the stored scores that are needed to judge the deployment."""
    references = group.references(job.study)
    first = next(iter(references))  # the reference of the deployments that name none
    names = dict.fromkeys([first, job.label, references[job.label]])
    return group.open(job.results, [job.slots([], name).plan for name in names])


def _restore_if_planned(job: Job, slot: Slot[R]) -> bool:
    if attempt := job.context.restore.get(str(slot.path)):
        slot.accept(attempt)
        job.say(f"accepted the earlier {slot.folder(attempt)}, which fits the study as it stands")
    return bool(attempt)


def _run_attempt(job: Job, claim: Claim, task: Planned | None, slot: Slot[R], work: _Work[R]) -> R:
    """Lease a server, run `work` on it, and store the attempt.

    Whatever goes wrong once the server is up, the attempt stays on record with the cause.
    """
    slot.ask()
    try:
        with lease(claim, job.say) as server:
            # So far the job has only imported modules, so its CPU time is about the time that this took.
            began = time.time() - time.process_time()
            file_pins = {name: pin for name, pin in slot.pins.items() if name in FILE_KEYS}
            slot = replace(slot, pins=server.pins | file_pins)
            opened = slot.begin(claim.run, server.start)
            try:
                result = work(server, opened.attempt)
            except (DayzeroError, OSError) as error:
                result = slot.kind(notes=[note("broke_off", said=str(error))])
        if task:
            job.took(task.subject, time.time() - began)
    except Abandoned as abandoned:
        opened = slot.begin(claim.run)
        result = slot.kind(notes=[note("broke_off", said=str(abandoned))])
    masked = [entry.masked(job.secrets) for entry in result.notes]
    return slot.end(opened, result.model_copy(update={"notes": masked}))


def _invalidate_if_died(record: R, died: str | None) -> R:
    if not died:
        return record
    notes = [note("server_died", said=died), *record.notes]
    return record.model_copy(update={"valid": False, "server_died": True, "notes": notes})
