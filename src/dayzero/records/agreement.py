"""Holds each deployment's greedy outputs against those of the first."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest

from dayzero.records.checks import CheckResult

_EXCERPT = 30


def compare(results: Mapping[str, Sequence[CheckResult]]) -> dict[str, list[CheckResult]]:
    """The final rows, by deployment in study order. A row without an output is left as it is.

    The reference for a prompt is the first deployment that answered it. Its own row is `skipped`:
    a divergence does not say which side is wrong.
    """
    answered: dict[object, dict[str, str]] = {}
    for deployment, rows in results.items():
        for row in rows:
            if (output := _output(row)) is not None:
                answered.setdefault(_question(row), {})[deployment] = output
    return {
        deployment: [
            row if _output(row) is None else _judged(row, deployment, answered[_question(row)])
            for row in rows
        ]
        for deployment, rows in results.items()
    }


def _output(row: CheckResult) -> str | None:
    output = row.facts.get("output")
    return output if row.group == "agreement" and isinstance(output, str) else None


def _question(row: CheckResult) -> object:
    return row.check, row.prompt, str(row.facts.get("max_tokens"))


def _judged(row: CheckResult, deployment: str, outputs: dict[str, str]) -> CheckResult:
    reference, *others = outputs
    if deployment == reference:
        detail = (
            f"the reference for {', '.join(others)}" if others else "no other deployment answered this prompt"
        )
        return row.model_copy(update={"status": "skipped", "detail": detail})
    ours, theirs = outputs[deployment], outputs[reference]
    shared = next((at for at, (a, b) in enumerate(zip_longest(ours, theirs)) if a != b), len(ours))
    enough = row.facts.get("min_characters")
    agrees = ours == theirs or (isinstance(enough, int) and shared >= enough)
    detail = f"the same {shared} characters as {reference}"
    if ours != theirs:
        detail = (
            f"diverges from {reference} at character {shared + 1}, after {ours[:shared][-_EXCERPT:]!r}: "
            f"{ours[shared:][:_EXCERPT]!r} here, {theirs[shared:][:_EXCERPT]!r} there"
        )
    return row.model_copy(
        update={
            "status": "pass" if agrees else "fail",
            "fault": None if agrees else "answer",
            "detail": detail,
            "facts": row.facts | {"reference": reference, "shared_characters": shared},
        }
    )
