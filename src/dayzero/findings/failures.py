"""Results that are missing, and servers that died, never started, or failed requests."""

from collections.abc import Iterator

from dayzero.analysis.results import DeploymentResults, Outcome
from dayzero.analysis.study import Study
from dayzero.findings.registry import Values, caveat, finding
from dayzero.records.checks import ChecksRecord
from dayzero.records.rounds import RoundRecord
from dayzero.rules.check_gates import unmet
from dayzero.wording import brief, fill, grouped

_WHY_MISSING = {
    "failed": "{said:brief 400}",
    "restorable": "a valid attempt is on record, which the next run will accept",
    "stale": "stale, since the study, the lock or the record has changed after it was measured",
    "start_failed": "not run, because the start failed ({said:brief})",
    "gate": "not run, because of {said:brief}",
    "pending": "not run yet",
}


def _missing(values: Values) -> str:
    return fill(f"On {{deployment}}, {{results:list 4}}: {_WHY_MISSING[values['reason']]}.", values)


@finding("problem", "Missing results.", _missing, "opening", listed=12, see="matrix")
def missing_results(study: Study) -> Iterator[Values]:
    for deployment in study.deployments:
        waiting = _why_not_run(study, deployment)
        missing = [(name, _why(own) or waiting) for name, own in deployment.outcomes() if not own.accepted]
        for (reason, said), same in grouped(missing, lambda pair: pair[1]).items():
            results = [name for name, _ in same]
            yield {"deployment": deployment.name, "results": results, "reason": reason, "said": said}


def _why(outcome: Outcome[RoundRecord] | Outcome[ChecksRecord]) -> tuple[str, str] | None:
    if outcome.state == "failed":
        problems = "; ".join(brief(problem.text) for problem in outcome.current[-1].problems)
        return "failed", problems or "not valid"
    return (outcome.state, "") if outcome.state in ("restorable", "stale") else None


def _why_not_run(study: Study, deployment: DeploymentResults) -> tuple[str, str]:
    starts = deployment.current_starts
    if starts and starts[-1].error:
        return "start_failed", starts[-1].error
    checked = [outcome.accepted for outcome in deployment.groups.values() if outcome.accepted]
    results = [result for record in checked for result in record.results]
    results = study.stored_fidelity.judged(deployment.name, results)
    if results and (reasons := unmet(deployment.plan.gates, results)):
        return "gate", reasons[0].text
    return "pending", ""


@finding(
    "warning",
    "Imported and unverified.",
    "These figures come from another tool's result files. dayzero did not measure them, so its validity "
    "checks were not applied, and nothing is proved about the weights, images or hardware.",
    "opening",
    see="method",
)
def imported(study: Study) -> Iterator[Values]:
    if study.manifest.imported:
        yield {}


_DIED = "{deployment} died or hung {times:count time}[[ during {during:list 4}]][[: {said:brief}]]."


@finding("problem", "Server died.", _DIED, listed=4, see="starts")
def server_died(study: Study) -> Iterator[Values]:
    for deployment in study.deployments:
        during = [name for name, own in deployment.outcomes() if any(one.server_died for one in own.current)]
        deaths = [start.died for start in deployment.current_starts if start.died]
        if deaths or during:
            times, said = len(deaths or during), deaths[-1] if deaths else ""
            yield {"deployment": deployment.name, "times": times, "during": during, "said": said}


_FAILED_STARTS = "{failed} of {total:count start} of {deployment} failed: {said:brief}."


@finding("problem", "Failed start.", _FAILED_STARTS, listed=4, see="starts", code="start_failed")
@finding("warning", "Start tried again.", _FAILED_STARTS, listed=2, see="starts", code="start_retried")
def _failed_starts(study: Study, code: str) -> Iterator[Values]:
    """A start with earlier settings, such as a typo since mended, is only in the table of starts."""
    for deployment in study.deployments:
        starts = deployment.current_starts
        errors = [start.error for start in starts if start.error]
        if errors and code == ("start_failed" if starts[-1].error else "start_retried"):
            counts = {"failed": len(errors), "total": len(starts)}
            yield {"deployment": deployment.name, **counts, "said": errors[-1]}


@finding(
    "problem",
    "Failed requests.",
    "In {case} on {deployment}, {failed:count request} failed in {attempts:count attempt} that no table "
    "counts ({said:brief}).",
    listed=3,
    see="failed-rounds",
)
def failed_requests(study: Study) -> Iterator[Values]:
    """A later success does not undo them."""
    uncounted = study.attempts.query("current and not accepted")
    uncounted = uncounted[uncounted["failed_requests"].fillna(0) > 0]
    for (deployment, case), own in uncounted.groupby(["deployment", "case"], sort=False):
        counts = {"failed": int(own["failed_requests"].sum()), "attempts": len(own)}
        yield {"deployment": deployment, "case": case, **counts, "said": own["cause"].iloc[-1] or "set aside"}


_SOAK = "In {case} on {deployment}, {failed:,} of {total:count request} failed[[: {said:brief}]]."


@finding("problem", "Failures in the soak.", _SOAK, listed=4)
def soak_failures(study: Study) -> Iterator[Values]:
    for case in (case for case in study.cases if case.plan.kind == "soak"):
        if failed := round(sum(record.metrics.get("failed") or 0 for record in case.accepted)):
            completed = round(sum(record.metrics.get("completed") or 0 for record in case.accepted))
            notes = [note for one in case.accepted for note in one.notes if note.code == "soak_failures"]
            said = notes[-1].values.get("said") if notes else None
            yield case.where | {"failed": failed, "total": failed + completed, "said": said}


_AGAIN = "On {deployment}, a valid result was replaced by a later attempt for {results:list 4}."
_RETRIED = "On {deployment}, a failed or interrupted attempt was retried for {results:list 4}."


@caveat("warning", "Measured again.", _AGAIN, see="failed-rounds", code="measured_again")
@caveat("warning", "Retried.", _RETRIED, see="failed-rounds", code="retried")
def _replaced(study: Study, code: str) -> Iterator[Values]:
    valid = code == "measured_again"
    for deployment in study.deployments:
        results = [
            name
            for name, own in deployment.outcomes()
            if own.accepted
            and any(one.valid == valid and one.attempt != own.accepted.attempt for one in own.current)
        ]
        if results:
            yield {"deployment": deployment.name, "results": results}
