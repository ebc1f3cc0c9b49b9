"""Compares the chosen pairs of deployments. rules/comparison.py judges each cell."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import pandas as pd

from dayzero.compare.pairs import Pair
from dayzero.compare.sides import Side
from dayzero.errors import DayzeroError
from dayzero.records.catalogue import is_metric, metric
from dayzero.rules.comparison import compare_deployments
from dayzero.wording import listing

PASSED, FAILED, CANNOT_TELL = 0, 1, 3
"""The exit statuses."""


@dataclass(frozen=True)
class Comparison:
    baseline: Side
    candidate: Side
    tolerance: float
    pairs: list[Pair]
    cells: pd.DataFrame
    """As `study.comparisons`, but `baseline` and `candidate` are medians, and `deployment` names the pair."""
    allow_unresolved: bool = False

    def cells_of(self, pair: Pair) -> pd.DataFrame:
        return self.cells[self.cells["deployment"] == pair.name]

    @property
    def is_empty(self) -> bool:
        return self.cells.empty and not any(pair.fidelity for pair in self.pairs)

    @property
    def status(self) -> int:
        regressions = set(self.cells["regression"])
        if self.is_empty or "yes" in regressions or any(pair.gaps for pair in self.pairs):
            return FAILED
        codes = {verdict.code for pair in self.pairs for verdict in pair.fidelity}
        is_open = "unknown" in regressions or "unresolved" in codes
        return CANNOT_TELL if is_open and not self.allow_unresolved else PASSED


def compare_sides(
    baseline: Side,
    candidate: Side,
    tolerance: float,
    pairs: Sequence[str] = (),
    cases: Sequence[str] = (),
    metrics: Sequence[str] = (),
    *,
    allow_unresolved: bool = False,
) -> Comparison:
    chosen = [Pair(baseline, candidate, *names) for names in _paired_names(baseline, candidate, pairs)]
    known = [case for pair in chosen for case in baseline.study.deployment(pair.old).cases]
    for pattern in cases:
        if not any(fnmatchcase(case.name, pattern) for case in known):
            names = listing((case.name for case in known), 30)
            raise DayzeroError(f"--case {pattern} matches no case of {baseline.name}, which has {names}")
    for key in metrics:
        if is_metric(key) and metric(key).higher_is_better is None:
            raise DayzeroError(
                f"--metric {key}: neither direction is worse; choose a throughput or a latency"
            )
        if not any(key in case.stats for case in known):
            raise DayzeroError(f"--metric {key}: {baseline.name} has no such metric; see its summary.csv")
    for pair in chosen:
        pair.match(cases or ["*"], metrics)
    return Comparison(baseline, candidate, tolerance, chosen, _judge(chosen, tolerance), allow_unresolved)


def _paired_names(baseline: Side, candidate: Side, pairs: Sequence[str]) -> list[tuple[str, str]]:
    before, after = baseline.study.names, candidate.study.names
    if not pairs:
        is_one_each = len(before) == len(after) == 1
        return [(before[0], after[0])] if is_one_each else [(name, name) for name in before]
    chosen = [(old, new or old) for old, _, new in (pair.partition("=") for pair in pairs)]
    for pair in chosen:
        for name, side in zip(pair, (baseline, candidate), strict=True):
            if name not in (known := side.study.names):
                raise DayzeroError(f"--pair: {side.name} has no deployment {name}, only {listing(known)}")
    return list(dict.fromkeys(chosen))


def _judge(pairs: list[Pair], tolerance: float) -> pd.DataFrame:
    """Judge all cells at once, so that the correction for their number counts every pair."""
    values = pd.concat(part for pair in pairs for part in pair.values())
    cells = compare_deployments(values, list(values["deployment"].unique()), tolerance)
    medians = values.groupby(["deployment", "case", "metric"])["value"].median()
    for role in "baseline", "candidate":
        cells[role] = cells.join(medians, on=[role, "case", "metric"])["value"]
    ratios = (cells["candidate"] / cells["baseline"]).fillna(1.0)  # 0 against 0 is no change
    return cells.rename(columns={"label": "deployment"}).assign(ratio=ratios)
