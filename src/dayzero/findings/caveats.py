"""What limits the reading of the figures: few requests, wide spread, and what was not proved."""

import re
from collections.abc import Iterator

from dayzero.analysis.headline import MATRIX_KINDS, headline
from dayzero.analysis.study import Study
from dayzero.findings.registry import Values, caveat
from dayzero.records.catalogue import metric

_FEW_REQUESTS = 50
_WIDE_THROUGHPUT, _WIDE_LATENCY = 0.10, 0.25
"""The range over the rounds, as a share of their median."""


@caveat(
    "info",
    "P95 from few requests.",
    "A round of {case} on {deployment} has only {requests:count request}.",
    advice="Such a P95 does not predict the tail in production.",
)
def few_requests(study: Study) -> Iterator[Values]:
    for case in study.cases:
        requests = round(case.medians.get("completed") or case.requests or 0)
        if 0 < requests < _FEW_REQUESTS and any(re.match(r"p9\d", key) for key in case.stats):
            yield case.where | {"requests": requests}


@caveat("info", "One round only.", "Nothing is known of the spread of {case} on {deployment}.")
def one_round(study: Study) -> Iterator[Values]:
    return (case.where for case in study.cases if len(case.accepted) == 1 and case.plan.kind != "soak")


def _spread(values: Values) -> str:
    shown = metric(values["metric"])
    ends = f"{shown.number(values['min'])} to {shown.amount(values['max'])}"
    return f"The rounds of {values['case']} on {values['deployment']} run from {ends} in {shown.noun}."


@caveat("info", "Wide spread.", _spread)
def wide_spread(study: Study) -> list[Values]:
    """The widest comes first."""
    metrics = {kind: headline(study.matrix[study.matrix["kind"] == kind]) for kind in MATRIX_KINDS}
    wide = []
    for case in study.cases:
        for shown in metrics.get(case.plan.kind, ()):
            if (stat := case.stats.get(shown.key)) and stat.median > 0:
                share = (stat.max - stat.min) / stat.median
                if share > (_WIDE_THROUGHPUT if shown.higher_is_better else _WIDE_LATENCY):
                    spread = {"metric": shown.key, "min": stat.min, "max": stat.max, "share": share}
                    wide.append(case.where | spread)
    return sorted(wide, key=lambda values: -values["share"])


@caveat("info", "Different starts.", "The rounds of {deployment} come from {starts} starts.", see="starts")
def different_starts(study: Study) -> Iterator[Values]:
    """Several starts are no caveat where the study asks for them."""
    for deployment in study.deployments:
        used = {record.start for case in deployment.cases for record in case.accepted} - {""}
        if len(used) > 1 and all(case.plan.starts == 1 for case in deployment.cases):
            yield {"deployment": deployment.name, "starts": len(used)}


@caveat(
    "info",
    "Already running.",
    "dayzero did not start {deployment}, and cannot prove which weights or settings served.",
    see="settings",
)
def already_running(study: Study) -> Iterator[Values]:
    return ({"deployment": own.name} for own in study.deployments if own.plan.is_external and own.accepted)


_PROBE = "The {probe} probe on {deployment} ({status}): {said:brief}."


@caveat("warning", "Probe warning.", _PROBE, listed=3, see="probes", code="probe_warning")
@caveat("warning", "Probe waived.", _PROBE, listed=3, see="probes", code="probe_waived")
def _probes(study: Study, code: str) -> Iterator[Values]:
    """Each probe comes once before any comes again, so that a page spells out different ones."""
    waived = code == "probe_waived"
    probes = study.probes[study.probes["waived"] == waived].drop_duplicates(["deployment", "probe", "status"])
    if not waived:
        probes = probes[probes["status"].isin(["warn", "fail"])]
    probes = probes.assign(repeat=probes.groupby("probe").cumcount()).sort_values("repeat", kind="stable")
    for row in probes.to_dict("records"):
        yield {key: row[key] for key in ("deployment", "probe", "status")} | {"said": row["summary"]}
