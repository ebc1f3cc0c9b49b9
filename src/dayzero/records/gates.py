"""Decides whether the checks that a study names as gates let its matrix start."""

from collections.abc import Sequence

from dayzero.records.checks import CheckResult


def unmet(gates: Sequence[str], results: Sequence[CheckResult]) -> list[str]:
    """One message for each gate that did not pass."""
    messages = []
    for gate in gates:
        covered = [result for result in results if _covers(gate, result)]
        if wrong := [result for result in covered if result.status in ("fail", "error")]:
            first, more = wrong[0], f" (and {len(wrong) - 1} more)" if wrong[1:] else ""
            messages.append(f"gate {gate}: {first.check}: {first.status}: {first.detail}{more}")
        elif not any(result.status == "pass" for result in covered):
            why = f"skipped: {covered[0].detail}" if covered else "it has no result"
            messages.append(f"gate {gate}: {why}")
    return messages


def _covers(gate: str, result: CheckResult) -> bool:
    """A retest never stands in for its original: it counts only for a gate that names it."""
    group, _, check = gate.partition(".")
    if result.group != group:
        return False
    return check == result.check.partition("/")[0] if check else result.retest_of is None
