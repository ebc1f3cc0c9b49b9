"""Decides whether the checks that a study names as gates let its matrix start."""

from collections.abc import Sequence

from dayzero.records.checks import CheckResult
from dayzero.records.notes import Note, note
from dayzero.study.checks import DECIDING


def unmet(gates: Sequence[str], results: Sequence[CheckResult]) -> list[Note]:
    """Make a note for each gate that did not pass. Its code is `gate_failed` only if a check did fail."""
    return [problem for gate in gates if (problem := _problem(gate, results))]


def _problem(gate: str, results: Sequence[CheckResult]) -> Note | None:
    covered = [result for result in results if _covers(gate, result)]
    if failed := next((result for result in covered if result.status in ("fail", "error")), None):
        return note("gate_failed", gate=gate, check=failed.check, status=failed.status, said=failed.detail)
    deciding = [result for result in covered if DECIDING.get(gate) in (None, result.check)]
    if not deciding:
        return note("gate_not_run", gate=gate)
    # The reference of a group that compares deployments passes, with nothing to be compared with.
    if any(result.status == "pass" or result.facts.get("is_reference") is True for result in deciding):
        return None
    return note("gate_skipped", gate=gate, said=deciding[0].detail)


def _covers(gate: str, result: CheckResult) -> bool:
    """Whether a result counts for a gate. A retest counts only for a gate that names it."""
    if gate == result.group:
        return result.retest_of is None
    return gate == f"{result.group}.{result.check.partition('/')[0]}"
