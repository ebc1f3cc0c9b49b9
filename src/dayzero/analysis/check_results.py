"""The results of a study's checks, and their frame, which tells serving faults from wrong answers."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import pandas as pd
from pydantic import JsonValue

from dayzero.analysis.results import Outcome
from dayzero.records.checks import CheckResult, ChecksRecord
from dayzero.records.fidelity_codes import is_unresolved
from dayzero.records.notes import joined
from dayzero.records.scores import SCORES
from dayzero.study.checks import RETESTS

if TYPE_CHECKING:
    from dayzero.analysis.study import Study

FAULT, WRONG, ERROR = "serving fault", "wrong answer", "error"
_EXCERPT_CHARACTERS = 30
_FAILURE_BY_GROUP = {
    "agreement": "diverges",
    "fidelity": "diverges",
    "accuracy": "below threshold",
    "tool_calls": "below threshold",
}
_FIELDS = [name for name in CheckResult.model_fields if name not in ("evidence", "facts")]
_NUMBERS = {"ttft_ms": "float64", "e2e_ms": "float64", "prompt_tokens": "Int64", "completion_tokens": "Int64"}
_FACTS = {
    "mode": "object",
    "repeats": "Int64",
    "correct": "Int64",
    "tier": "Int64",
    "seed": "Int64",
    "task": "object",
    "metric": "object",
    "score": "float64",
    "stderr": "float64",
    "threshold": "float64",
    "samples": "Int64",
    "output": "object",
    "reference": "object",
    "shared_characters": "Int64",
}
"""The facts that have a column, with its type. The column `facts` holds all of them."""


def judged_checks(study: Study) -> dict[str, list[CheckResult]]:
    """By deployment, with agreement and fidelity judged across the deployments."""
    judged = {}
    for deployment in study.deployments:
        results = []
        for group, outcome in deployment.groups.items():
            results += _group_results(group, outcome)
        judged[deployment.name] = study.stored_fidelity.judged(deployment.name, results)
    return with_agreement(judged)


def _group_results(job: str, outcome: Outcome[ChecksRecord]) -> list[CheckResult]:
    if outcome.accepted:
        return outcome.accepted.results
    group, check = job.removesuffix(RETESTS), job
    if outcome.state != "failed":
        return [CheckResult(group=group, check=check, status="skipped", detail="not run")]
    # A check that kills the server makes its own attempt invalid, but it is the most important finding.
    last = outcome.current[-1]
    faults = [
        result for result in last.results if result.status in ("fail", "error") and result.evidence != SCORES
    ]
    return [*faults, CheckResult(group=group, check=check, status="error", detail=joined(last.problems))]


def with_agreement(results: Mapping[str, Sequence[CheckResult]]) -> dict[str, list[CheckResult]]:
    """Compare the greedy outputs of the group `agreement`. `results` are by deployment, in study order.

    A row without an output is left as it is. The reference for a prompt is the first deployment that
    answered it. Its own row is `skipped`, because a divergence does not say which side is wrong.
    """
    answered: dict[object, dict[str, str]] = defaultdict(dict)
    for deployment, rows in results.items():
        for row in rows:
            if row.group == "agreement" and isinstance(output := row.facts.get("output"), str):
                answered[_question(row)][deployment] = output
    return {
        deployment: [_against_reference(row, deployment, answered[_question(row)]) for row in rows]
        for deployment, rows in results.items()
    }


def _question(row: CheckResult) -> object:
    return row.group, row.check, row.prompt, str(row.facts.get("max_tokens"))


def _against_reference(row: CheckResult, deployment: str, outputs: dict[str, str]) -> CheckResult:
    def verdict(status: str, detail: str, **facts: JsonValue) -> CheckResult:
        changes = {"status": status, "fault": "answer" if status == "fail" else None, "detail": detail}
        return row.model_copy(update=changes | {"facts": row.facts | facts})

    if deployment not in outputs:
        return row
    reference, *others = outputs
    if not others:
        return verdict("skipped", "no other deployment answered this prompt")
    if deployment == reference:
        return verdict("skipped", f"the reference for {', '.join(others)}", is_reference=True)
    ours, theirs = outputs[deployment], outputs[reference]
    shared = len(os.path.commonprefix([ours, theirs]))  # noqa: RUF071
    min_characters = row.facts.get("min_characters")
    agrees = ours == theirs or (isinstance(min_characters, int) and shared >= min_characters)
    if ours == theirs:
        detail = f"the same {shared} characters as {reference}"
    else:
        before = ours[:shared][-_EXCERPT_CHARACTERS:]
        after = slice(shared, shared + _EXCERPT_CHARACTERS)
        detail = (
            f"diverges from {reference} at character {shared + 1}, after {before!r}: "
            f"{ours[after]!r} here, {theirs[after]!r} there"
        )
    return verdict("pass" if agrees else "fail", detail, reference=reference, shared_characters=shared)


def check_results_frame(study: Study) -> pd.DataFrame:
    rows = []
    for deployment, results in study.checks.items():
        for result in results:
            label = f"{result.check} (retest of {result.retest_of})" if result.retest_of else result.check
            name = result.group if result.check == result.group else f"{result.group}.{result.check}"
            derived = {"deployment": deployment, "outcome": _outcome(result), "label": label, "name": name}
            rows.append(dict.fromkeys(_FACTS) | result.facts | dict(result) | derived)
    frame = pd.DataFrame(rows, columns=["deployment", *_FIELDS, "outcome", "label", "name", *_FACTS, "facts"])
    return frame.astype(_FACTS | _NUMBERS)


def _outcome(result: CheckResult) -> str:
    if result.facts.get("is_reference"):
        return "reference"
    if is_unresolved(result):
        return "unresolved"
    if result.status != "fail":
        return result.status
    if result.fault == "serving":
        return FAULT
    return _FAILURE_BY_GROUP.get(result.group, WRONG if result.fault else "fail")
