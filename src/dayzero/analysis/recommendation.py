"""Gathers what the choice needs from a study's records, and gives the answer as frames."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from dayzero.analysis.results import CaseResults, DeploymentResults
from dayzero.analysis.settings import faking_settings
from dayzero.judging.goal import read_round
from dayzero.records.notes import joined
from dayzero.rules.candidate import Candidate, Reason, gpus_of
from dayzero.rules.check_gates import unmet
from dayzero.rules.choice import Choice
from dayzero.rules.goal import Answer, Reading, bears_on, goal_cases, is_own_search
from dayzero.rules.likeness import Load as Sent
from dayzero.rules.soundness import has_failed, with_flaws
from dayzero.rules.work import reply_tokens
from dayzero.study.goal import Goal

if TYPE_CHECKING:
    from dayzero.analysis.study import Study

_CANDIDATE_TYPES = {
    **dict.fromkeys(["deployment", "outcome", "why"], "str"),
    "in_full": "bool",
    "case": "object",
    "requests_per_second": "float64",
    **dict.fromkeys(["gpus_per_replica", "replicas"], "Int64"),
    "cost_per_million_output_tokens": "float64",
}
_LOAD_TYPES = {
    **dict.fromkeys(["deployment", "case", "outcome"], "str"),
    **dict.fromkeys(["in_full", "sound", "kept", "best"], "bool"),
    **dict.fromkeys(["requests_per_second", "output_throughput"], "float64"),
    "gpus_per_replica": "Int64",
    **dict.fromkeys(["tokens_per_second_per_user", "ttft_ms", "tpot_ms", "e2el_ms"], "float64"),
    "arrivals": "bool",
}


def recommend(study: "Study") -> Choice | None:
    """What to deploy. None for a study without a goal."""
    if not (goal := study.manifest.goal):
        return None
    planned = [case for plan in study.manifest.deployments for case in goal_cases(goal, plan.cases)]
    goal = goal.with_limits_of(planned[0].settings.slo if planned else None)
    cases_of = [[case for case in own.cases if bears_on(goal, case.plan)] for own in study.deployments]
    measured = [_ladder_and_capacity(goal, cases) for cases in cases_of]
    by_capacity = any(capacity.loads for _, capacity in measured)
    other_workload = _with_other_workload(study, goal)
    candidates = []
    for deployment, cases, (ladder, capacity) in zip(study.deployments, cases_of, measured, strict=True):
        plan, answered = deployment.plan, capacity if by_capacity else ladder
        screened = Answer(study.screening.readings(plan.name))
        searches = [load for load in capacity.loads if not goal.covers(load.case.family, load.case.name)]
        loads = [*ladder.loads, *searches] or screened.loads
        candidate = Candidate(
            goal,
            plan,
            answered,
            by_capacity,
            screened,
            loads,
            gpus_of(plan, (one for load in loads for one in load.readings), deployment.serving_starts),
            is_default=not plan.recipe if plan.swept else deployment is study.deployments[0],
            checks=study.checks[plan.name],
            faking=faking_settings(plan.settings),
            failed_at=_failed_at(cases),
            is_unfinished=_is_unfinished(deployment, cases),
            lacks=other_workload.get(plan.name) or _without_result(study, deployment, cases, answered),
        )
        candidates.append(candidate)
    return Choice(goal, with_flaws(candidates), study.margin)


def _ladder_and_capacity(goal: Goal, cases: list[CaseResults]) -> tuple[Answer, Answer]:
    """The capacity is the search with the goal's limits, if the goal has a demand."""
    readings = [reading for case in cases for reading in _readings(goal, case)]
    searched = [case.plan for case in cases if goal.demand and goal.has_limits_of(case.plan.settings.slo)][:1]
    ladder = (one for one in readings if goal.covers(one.case.family, one.case.name))
    capacity = (one for one in readings if one.case in searched and is_own_search(goal, one.case, one.record))
    return Answer(ladder), Answer(capacity)


def _readings(goal: Goal, case: CaseResults) -> list[Reading]:
    """Judge the accepted rounds. A load at which any attempt failed is not kept, whatever a retry showed."""
    outcomes = case.rounds.values()
    if any(outcome.state == "failed" for outcome in outcomes):
        return []  # its other rounds may have been lucky
    readings = [read_round(goal, case.plan, one.accepted, one.folder) for one in outcomes if one.accepted]
    if case.plan.kind != "slo" and any(has_failed(attempt) for one in outcomes for attempt in one.current):
        return [replace(reading, outcome="failures") for reading in readings]
    return readings


def _failed_at(cases: list[CaseResults]) -> dict[str, float]:
    found = {}
    for case in cases:
        attempts = (attempt for outcome in case.rounds.values() for attempt in outcome.current)
        # A search fails in its last step, which may be far above the rate that it would have confirmed.
        failed = (one.steps[-1].metrics if one.steps else one.metrics for one in attempts if has_failed(one))
        if in_flight := [case.plan.concurrency or one.get("max_concurrent_requests") or 1 for one in failed]:
            found[case.name] = min(in_flight)
    return found


def _is_unfinished(deployment: DeploymentResults, cases: list[CaseResults]) -> bool:
    """The rounds that follow a failure of their case may be skipped, and would change nothing."""
    states = [{outcome.state for outcome in case.rounds.values()} for case in cases if case.accepted]
    states += [{outcome.state} for outcome in deployment.groups.values()]
    return any(own != {"done"} and "failed" not in own for own in states)


def _with_other_workload(study: "Study", goal: Goal) -> dict[str, Reason]:
    """Find the deployments that lack the goal's case, or send other requests in it than most do."""
    sent = {
        plan.name: Sent.of(cases[0], imported=study.manifest.imported).at_any_pace()
        for plan in study.manifest.deployments
        if (cases := goal_cases(goal, plan.cases))
    }
    alike = Counter(name for name in sent for other in sent.values() if not sent[name].differences(other))
    usual = sent[alike.most_common(1)[0][0]] if sent else None
    return {
        name: Reason("other_workload" if name in sent else "no_case", {"case": goal.case})
        for name in study.names
        if not usual or name not in sent or sent[name].differences(usual)
    }


def _without_result(
    study: "Study", deployment: DeploymentResults, cases: list[CaseResults], answered: Answer
) -> Reason | None:
    decision = study.screening.decisions.get(deployment.name)
    if decision and decision.status != "finalist":
        is_telling = decision.reason in ("failed_start", "failed_round", "misses_goal")
        return Reason(decision.reason if is_telling else decision.status, {"decision": decision})
    if answered.loads:
        return Reason("pending") if unmet(deployment.plan.gates, study.checks[deployment.name]) else None
    starts = deployment.current_starts
    if starts and starts[-1].error and not starts[-1].was_interrupted:
        return Reason("failed_start", {"said": starts[-1].error})
    for case in cases:
        for outcome in case.rounds.values():
            # A round that the client spoilt leaves the question open, and does not decide it for the others.
            if outcome.state == "failed" and has_failed(outcome.current[-1]):
                said = joined(outcome.current[-1].problems)
                return Reason("failed_round", {"case": case.name, "said": said})
    return Reason("pending")


def candidates_frame(found: Choice | None, reasons: dict[str, str]) -> pd.DataFrame:
    rows = _candidate_rows(found, reasons) if found else []
    return pd.DataFrame(rows, columns=list(_CANDIDATE_TYPES)).astype(_CANDIDATE_TYPES)


def loads_frame(found: Choice | None) -> pd.DataFrame:
    return pd.DataFrame(_load_rows(found) if found else [], columns=list(_LOAD_TYPES)).astype(_LOAD_TYPES)


def _candidate_rows(found: Choice, reasons: dict[str, str]) -> Iterator[dict[str, object]]:
    for name, candidate in found.candidates.items():
        best = candidate.shown.best
        yield {
            "deployment": name,
            "outcome": found.outcome(candidate),
            "why": reasons[name],
            "in_full": bool(candidate.answer.loads),
            "case": best.case.name if best else None,
            "requests_per_second": best.rate if best else None,
            "gpus_per_replica": candidate.gpus,
            "replicas": candidate.replicas,
            "cost_per_million_output_tokens": candidate.costs.million_output_tokens,
        }


def _load_rows(found: Choice) -> Iterator[dict[str, object]]:
    for name, candidate in found.candidates.items():
        outcome, best = found.outcome(candidate), candidate.shown.best
        for load in () if outcome == "other workload" else candidate.loads:
            tpot_ms = load.latencies_ms.get("tpot") or load.medians.get("median_tpot_ms")
            tokens, measured = reply_tokens(load.medians), load.medians.get("output_throughput")
            yield {
                "deployment": name,
                "case": load.case.name,
                "outcome": outcome,
                "in_full": load not in candidate.screened.loads,
                "sound": not candidate.flaw,
                "kept": load.kept,
                "best": bool(best and load.readings == best.readings),
                "requests_per_second": load.rate,
                "output_throughput": load.rate * tokens if tokens > 0 else measured,
                "gpus_per_replica": candidate.gpus,
                "tokens_per_second_per_user": 1000 / tpot_ms if tpot_ms else None,
                "arrivals": load.case.traits.open_loop,
            } | {f"{latency}_ms": value for latency, value in load.latencies_ms.items()}
