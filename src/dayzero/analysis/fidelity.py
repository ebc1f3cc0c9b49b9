"""The frames of the group `fidelity`: a row for each check, and a row for each compared position."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd

from dayzero.metrics.divergence import by_text
from dayzero.metrics.fidelity_intervals import p99_interval, share_interval
from dayzero.rules.fidelity import Verdict
from dayzero.study.fidelity import GROUP

if TYPE_CHECKING:
    from dayzero.analysis.study import Study

FIGURES = ("mean_kl", "p99_kl", "top_agreement")
"""Each has an interval, in the columns that end in _low and _high."""
_NUMBERS = [*(name + end for name in FIGURES for end in ("", "_low", "_high")), "floor", "threshold"]
_COUNTS = ["positions", "texts", "depth", "strays"]
_OUTCOME_BY_CODE = {"is_reference": "reference", "accepted": "accepted", "unresolved": "unresolved"}
_POSITION_COLUMNS = [
    "deployment",
    "check",
    "text",
    "depth",
    "kl",
    "before",
    "expected",
    "expected_probability",
    "found",
    "found_probability",
]


def fidelity_frame(study: Study) -> pd.DataFrame:
    rows = [{"deployment": name} | verdict_row(verdict) for name, verdict in _verdicts(study)]
    names = ["deployment", "check", "status", "outcome", "reference", "detail"]
    frame = pd.DataFrame(rows, columns=[*names, *_NUMBERS, *_COUNTS])
    return frame.astype(dict.fromkeys(_NUMBERS, "float64") | dict.fromkeys(_COUNTS, "Int64"))


def verdict_row(verdict: Verdict) -> dict[str, Any]:
    """A verdict with its figures and their intervals."""
    outcome = "diverges" if verdict.status == "fail" else verdict.status
    row: dict[str, Any] = verdict.facts | {
        "check": verdict.check,
        "status": verdict.status,
        "outcome": _OUTCOME_BY_CODE.get(verdict.code, outcome),
        "detail": verdict.detail,
    }
    if verdict.pairs:
        row["p99_kl_low"], row["p99_kl_high"] = p99_interval(by_text(verdict.pairs, lambda pair: pair.kl))
        agreements = by_text(verdict.pairs, lambda pair: pair.same_top)
        row["top_agreement_low"], row["top_agreement_high"] = share_interval(agreements)
    return row


def positions_frame(study: Study) -> pd.DataFrame:
    rows = [
        (
            name,
            verdict.check,
            pair.found.text,
            pair.found.depth,
            pair.kl,
            pair.found.before,
            pair.expected.likeliest,
            math.exp(pair.expected.logprobs[0]) if pair.found.kl is None else math.nan,
            pair.found.likeliest,
            math.exp(pair.found.logprobs[0]) if pair.found.kl is None else math.nan,
        )
        for name, verdict in _verdicts(study)
        for pair in verdict.pairs
    ]
    return pd.DataFrame(rows, columns=_POSITION_COLUMNS).astype({"kl": "float64"})


def _verdicts(study: Study) -> Iterator[tuple[str, Verdict]]:
    for deployment in study.deployments:
        if GROUP in deployment.groups and deployment.groups[GROUP].accepted:
            for verdict in study.stored_fidelity.verdicts(deployment.name):
                yield deployment.name, verdict
