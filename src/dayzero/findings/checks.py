"""What the checks found wrong. The tables of the correctness page have what passed."""

from collections.abc import Iterator

from dayzero.analysis.check_results import ERROR, FAULT, WRONG
from dayzero.analysis.study import Study
from dayzero.findings.registry import Values, finding
from dayzero.records.tool_calls import SERVING

_CHECKS = "On {deployment}, {checks:list 2}: {said:brief 170}."


def _by_cause(study: Study, *outcomes: str) -> Iterator[Values]:
    """Give each cause once for each deployment, since one broken parser fails many checks."""
    checks = study.check_results[study.check_results["outcome"].isin(outcomes)]
    for (deployment, said), same in checks.groupby(["deployment", "detail"], sort=False):
        yield {"deployment": deployment, "checks": list(same["name"]), "said": said}


@finding("problem", "Serving faults.", _CHECKS, listed=4, see="Serving faults")
def serving_fault(study: Study) -> Iterator[Values]:
    return _by_cause(study, FAULT)


@finding(
    "warning",
    "Checks that could not be carried out.",
    _CHECKS,
    listed=2,
    see="Checks that could not be carried out",
)
def check_error(study: Study) -> Iterator[Values]:
    return _by_cause(study, ERROR)


@finding("warning", "Below the threshold.", _CHECKS, listed=2, see="Wrong answers")
def below_threshold(study: Study) -> Iterator[Values]:
    return _by_cause(study, "below threshold")


@finding("warning", "Wrong answers.", "{deployment} failed {checks:list 4}.", listed=2, see="Wrong answers")
def wrong_answers(study: Study) -> Iterator[Values]:
    checks = study.check_results[study.check_results["outcome"].isin([WRONG, "fail"])]
    for deployment, own in checks.groupby("deployment", sort=False):
        yield {"deployment": deployment, "checks": list(own["name"])}


@finding(
    "problem",
    "Tool calls lost by the parser or the server.",
    "On {deployment}, in {requests:,} of {total:count request}, {what_happened}[[, {pattern}]].",
    listed=3,
    see="Failures by cause",
)
def tool_call_fault(study: Study) -> Iterator[Values]:
    totals, failures = study.tool_call_requests["deployment"].value_counts(), study.tool_call_failures
    for row in failures[failures["blame"].isin(SERVING)].to_dict("records"):
        keys = "deployment", "cause", "what_happened", "blame", "requests", "pattern"
        yield {key: row[key] for key in keys} | {"total": int(totals[row["deployment"]])}


@finding(
    "warning",
    "Accuracy differs.",
    "Sample by sample, {deployment} did {verdict} than {baseline} on {task} ({metric}): {difference:+.4f}, "
    "with a 95% interval from {low:+.4f} to {high:+.4f}.",
    listed=3,
    see="Sample by sample",
)
def accuracy_differs(study: Study) -> Iterator[Values]:
    scores = study.accuracy_comparisons
    for row in scores[scores["verdict"].isin(["better", "worse"])].to_dict("records"):
        keys = "baseline", "verdict", "task", "metric", "difference", "low", "high"
        yield {"deployment": row["candidate"]} | {key: row[key] for key in keys}
