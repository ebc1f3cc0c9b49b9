"""The one rule that says whether a deployment is sound. One that is not cannot win, however fast it is."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dayzero.records.checks import CheckResult
from dayzero.records.fidelity_codes import is_unresolved
from dayzero.records.rounds import RoundRecord
from dayzero.rules.candidate import Candidate, Reason
from dayzero.rules.check_gates import unmet
from dayzero.rules.goal import Load
from dayzero.rules.work import does_less_work, reply_tokens
from dayzero.study.fidelity import AGAINST_REFERENCE, GROUP

_SIGNS_OF_BREAKAGE = ("repeated_output", "unseen_tokens", "fast_empty_replies")
_NOT_THE_SERVERS = ("interrupted", "round_interrupted", "too_few_open_files", "client_worker_died")


def has_failed(attempt: RoundRecord) -> bool:
    """Whether the server failed in an attempt. One that was killed, or the client spoilt, says nothing."""
    failures = attempt.metrics.get("failed") and not attempt.valid and not attempt.has(*_NOT_THE_SERVERS)
    return attempt.server_died or bool(failures)


def with_flaws(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Give each deployment its first flaw, if it has one."""
    flaws = {own: next(_flaws(own, candidates), None) for own in candidates}
    # What a broken deployment sends is no measure of the work to be done.
    sound = [own for own in candidates if not flaws[own]]
    for own in sound:
        flaws[own] = next(filter(None, (_less_work(own, other) for other in sound)), None)
    return [replace(own, flaw=flaw) for own, flaw in flaws.items()]


def _loads(own: Candidate) -> Sequence[Load]:
    """What it was measured on of the same requests as the others."""
    return () if own.lacks and own.lacks.code in ("other_workload", "no_case") else own.loads


def _flaws(own: Candidate, candidates: Sequence[Candidate]) -> Iterator[Reason]:
    # An unresolved check shows no flaw. It leaves the choice open, should this deployment lead.
    checks = [result for result in own.checks if not is_unresolved(result)]
    if own.faking:
        yield Reason("faked", {"settings": list(own.faking)})
    for gate in unmet(own.plan.gates, checks):
        if gate.code == "gate_failed":
            yield Reason("failed_gate", gate.values)
    for status, code in ("fail", "diverges"), ("error", "unscored"):
        for result in (result for result in checks if (result.group, result.status) == (GROUP, status)):
            # An error against the reference may be the reference's.
            if status == "fail" or result.check not in AGAINST_REFERENCE:
                yield Reason(code, {"check": result.check, "said": result.detail})
    records = (reading.record for load in _loads(own) for reading in load.readings)
    for doubt in (doubt for record in records for doubt in record.doubts):
        if doubt.code in _SIGNS_OF_BREAKAGE:
            yield Reason("broken_output", {"doubt": doubt.code, "said": doubt.text})
    yield from _passed_by_others(checks, [other for other in candidates if other is not own])
    if chosen := own.answer.best:
        in_flight = chosen.medians.get("max_concurrent_requests") or chosen.case.concurrency or 1
        for case, failed_at in own.failed_at.items():
            if failed_at <= in_flight:
                yield Reason("failed_under_load", {"case": case, "in_flight": failed_at})


def _passed_by_others(checks: Sequence[CheckResult], others: Sequence[Candidate]) -> Iterator[Reason]:
    # Where greedy outputs part, nothing says which side is wrong. A retest replaces no result.
    failed = {
        (result.group, result.check)
        for result in checks
        if result.status in ("fail", "error") and result.group != "agreement" and not result.retest_of
    }
    for other in others:
        passed = [(result.group, result.check) for result in other.checks if result.status == "pass"]
        if names := [".".join(name) for name in passed if name in failed]:
            yield Reason("fails_checks", {"checks": names, "other": other.name})


def _less_work(own: Candidate, other: Candidate) -> Reason | None:
    own_loads = {load.case.name: load for load in _loads(own)}
    pairs = [(own_loads[load.case.name], load) for load in _loads(other) if load.case.name in own_loads]
    # The steps of two searches send other rows, so compare those only where there is no ladder.
    for ours, theirs in [pair for pair in pairs if not pair[0].is_search] or pairs:
        less = does_less_work(ours.medians, theirs.medians)
        # A field of the request that shortens the replies is the study's own choice, and part of the answer.
        is_asked_for = own.plan.settings.get("extra_body") != other.plan.settings.get("extra_body")
        if less == "shorter_replies" and not (is_asked_for or ours.case.traits.draws_reply_lengths):
            tokens, other_tokens = reply_tokens(ours.medians), reply_tokens(theirs.medians)
            return Reason(less, {"tokens": tokens, "other_tokens": other_tokens, "other": other.name})
        # A ladder drops on every deployment what the smallest context cannot hold.
        context = own.plan.context
        is_the_smallest = context and ours.case.settings.max_context == context < (other.plan.context or 0)
        drops_more = less == "dropped_requests" and not (ours.is_search and theirs.medians.get("dropped"))
        if drops_more or (is_the_smallest and ours.medians.get("dropped")):
            return Reason("dropped_requests", {"other": other.name})
    return None


def disputed_references(candidates: Sequence[Candidate]) -> dict[str, list[str]]:
    """Find each reference that others diverge from, and that nothing shows to be the right one.

    It is shown right if the study names it, as a sweep does its recipe, or if another deployment matches it.
    """
    diverging: dict[str, list[str]] = {}
    vouched_for = set()
    for own in candidates:
        is_named = own.plan.fidelity and own.plan.fidelity.reference
        for result in own.checks:
            if (result.group, result.check) == (GROUP, "reference"):
                reference = str(result.facts.get("reference"))
                if result.status == "pass" or is_named:
                    vouched_for.add(reference)
                elif result.status == "fail":
                    diverging.setdefault(reference, []).append(own.name)
    return {reference: names for reference, names in diverging.items() if reference not in vouched_for}
