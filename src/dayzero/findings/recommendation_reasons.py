"""Says why each deployment is not the one to deploy."""

from dayzero.findings.screening_reasons import why
from dayzero.records.catalogue import metric
from dayzero.rules.candidate import Candidate
from dayzero.rules.choice import Choice, Lead
from dayzero.rules.goal import Load, Reading, doubts_on_goal
from dayzero.study.goal import Goal
from dayzero.wording import brief, count, fill, listing, percent, significant

PER_SIZE = {"money": "for the money", "gpus": "per GPU", "replicas": "per replica"}
_EXCLUDED = {
    "faked": "it fakes its result with {settings:list}",
    "failed_gate": "it failed the gate {gate}: {check}: {said:brief}",
    "diverges": "its answers diverge in the fidelity check {check}: {said:brief}",
    "unscored": "it could not be scored in the fidelity check {check}: {said:brief}",
    "broken_output": "its output looks broken: {said:brief}",
    "fails_checks": "it fails checks that {other} passes: {checks:list 4}",
    "failed_under_load": "it failed in {case}, with {in_flight:count request} in flight",
    "shorter_replies": (
        "it does less work: its replies have {tokens:,.0f} tokens, and those of {other} {other_tokens:,.0f}"
    ),
    "dropped_requests": "it does less work: its context is too short for requests that {other} can serve",
    "other_workload": "its case {case} is not the one that the others ran",
    "no_case": "it has no case {case}",
    "failed_start": "its server did not start: {said:brief}",
    "failed_round": "a round of {case} failed: {said:brief}",
    "pending": "it has no result yet",
}


def reasons(found: Choice) -> dict[str, str]:
    """Give a clause for each deployment. That of the leader is empty."""
    return {name: _reason(found, candidate) for name, candidate in found.candidates.items()}


def _reason(found: Choice, candidate: Candidate) -> str:
    goal, shown, excluded = found.goal, candidate.shown, candidate.excluded
    if candidate is (leader := found.leader):
        return ""
    if leader and (lead := found.leads.get(candidate.name)):
        return f"it keeps {rate(shown.rate)} within the goal{_against(found, leader, lead)}"
    if excluded and "decision" not in excluded.values:
        return fill(_EXCLUDED[excluded.code], excluded.values)
    if shown.nearest and not shown.best and (not excluded or excluded.code == "misses_goal"):
        where = "in screening " if excluded else ""
        return f"it kept the goal at no load: {where}{miss(goal, shown.nearest)}"
    if excluded:
        screened = f"; in screening it kept {rate(shown.rate)}" if shown.best else ""
        return brief(why(excluded.values["decision"])) + screened
    return f"the records cannot tell: {miss(goal, shown.loads[0])}"


def _against(found: Choice, leader: Candidate, lead: Lead) -> str:
    if lead.standing == "needs more":
        return f", but {lead.other.replicas} of its replicas take more than the fleet of {leader.name}"
    if lead.standing != "behind":
        return f", and the rounds cannot tell it from {leader.name}"
    if lead.missed:
        return f"; {miss(found.goal, lead.missed)}"
    return f", {percent(1 - 1 / lead.ratio)} less{per_size(found, lead)} than {leader.name}"


def per_size(found: Choice, lead: Lead) -> str:
    """Such as " per GPU", if the other's replicas differ in size from the leader's."""
    is_unlike = found.leader and found.size(lead.other) != found.size(found.leader)
    return f" {PER_SIZE[found.basis]}" if is_unlike else ""


def rate(requests_a_second: float) -> str:
    return f"{significant(requests_a_second)} requests/s"


def latency_name(goal: Goal, latency: str) -> str:
    return metric(goal.metric_of(latency)).label


def miss(goal: Goal, load: Load) -> str:
    """Why a load does not count as kept, by its worst round."""
    worst = load.worst
    where = f"at {rate(worst.rate)}" if load.is_search else f"at {load.case.name}"
    alike = sum(reading.outcome == worst.outcome for reading in load.readings)
    some = f" ({alike} of {len(load.readings)} rounds)" if alike < len(load.readings) else ""
    return f"{where}{some}, {_cause(goal, worst)}"


def _cause(goal: Goal, reading: Reading) -> str:
    latencies = reading.figures.latencies_ms
    match reading.outcome:
        case "over_limit":
            return ", and ".join(
                f"{latency_name(goal, latency)} reached {significant(value)} ms, "
                f"{percent(value / goal.limits[latency] - 1)} over the limit"
                for latency, value in latencies.items()
                if value > goal.limits[latency]
            )
        case "overloaded":
            return "the server did not keep up, and its queue grew"
        case "failures" if failed := round(reading.metrics.get("failed") or 0):
            return f"{count(failed, 'request')} failed"
        case "failures":
            return "the server failed in an earlier attempt"
        case "doubted":
            return f"its figures are in doubt: {brief(doubts_on_goal(goal, reading.record)[0].text)}"
        case "unmeasured":
            lacking = [latency_name(goal, latency) for latency in goal.limits if latency not in latencies]
            return f"{listing(lacking) or 'the rate'} was not measured"
        case _:
            return "the load was too short to show that the goal holds"
