"""Checks that an AllReduce over all ranks gives the right sum and finishes in time."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from dayzero.hardware.vendor import Collective
from dayzero.probes.diagnosis import likely_cause
from dayzero.probes.setting import Setting, Verdict
from dayzero.records.base import Part
from dayzero.remote import calls

GLOO = Collective("gloo", "check that torch works in this environment, and GLOO_SOCKET_IFNAME")
_CLEAN_UP_S = 15


class Report(Part):
    rank: int
    mean_ms: dict[str, float]
    """By size in MiB."""
    problems: list[str] = []


class RanksOutcome(Part):
    reports: list[Report]
    hung: bool
    status: int
    log: str
    networks: list[str] = []
    """NCCL's names of the transports between nodes, such as IB or Socket."""


def probe(setting: Setting) -> Verdict:
    """Run an AllReduce over the GPUs of one process, or over `expect.count` CPU ranks."""
    survey, expect = setting.survey, setting.expect
    on_cpu = expect.accelerator == "none" and not setting.is_helper
    ranks = (expect.count or 0) if on_cpu else len(survey.cards)
    if ranks < 2:
        return Verdict("skipped", "there are no two cards to join")
    collective = survey.vendor.collective if survey.accelerator else GLOO
    if reason := _torch_problem(setting, collective):
        if on_cpu:
            return Verdict("fail", f"{ranks} ranks are expected, but {reason}", "remove expect.count")
        return Verdict("skipped", reason)
    setting.say(f"probing AllReduce over {collective.backend}, {ranks} ranks")
    outcome = _run_ranks(setting, collective.backend, ranks)
    verdict = judge(outcome, collective, ranks, setting.timeout)
    if not (setting.uses_python or on_cpu or outcome.reports or outcome.hung):
        # This engine does not use that torch, so it may work even though torch cannot start.
        return replace(verdict, status="warn")
    return verdict


def across(nodes: list[Setting], head: tuple[str, int]) -> Verdict:
    """Run an AllReduce over the GPUs of all nodes, given in rank order. Nodes without GPUs use their CPU."""
    first = nodes[0]
    counts = [len(node.survey.cards) for node in nodes]
    if len(set(counts)) > 1:
        summary = f"the nodes have different numbers of GPUs: {', '.join(map(str, counts))}"
        return Verdict("fail", summary, "state expect.count, so that each node is given as many")
    collective = first.survey.vendor.collective if counts[0] else GLOO
    backend = collective.backend
    for node in nodes:
        if reason := _torch_problem(node, collective):
            return Verdict("warn", f"the links between the nodes were not tested: {reason}")
    per_node = counts[0] or first.expect.count or 1
    ranks = per_node * len(nodes)
    first.say(f"probing AllReduce over {backend}, {ranks} ranks on {len(nodes)} nodes")

    def run(rank: int) -> RanksOutcome:
        return _run_ranks(nodes[rank], backend, per_node, nodes=len(nodes), node_rank=rank, head=head)

    with ThreadPoolExecutor(len(nodes)) as pool:
        outcome = joined(list(pool.map(run, range(len(nodes)))))
    verdict = judge(outcome, collective, ranks, first.timeout)
    if verdict.status == "pass":
        facts = {"Network between nodes": ", ".join(outcome.networks)} if outcome.networks else {}
        return replace(verdict, summary=f"{len(nodes)} nodes, {verdict.summary}", facts=facts)
    interface = f"{backend.upper()}_SOCKET_IFNAME"
    remedy = f"{verdict.remedy}; check that the nodes reach each other, and set {interface} in env:"
    return replace(verdict, remedy=remedy)


def joined(outcomes: list[RanksOutcome]) -> RanksOutcome:
    """Merge the nodes' outcomes. A failure takes priority over a hang: the others wait for a failed node."""
    failed = [outcome for outcome in outcomes if outcome.status and not outcome.hung]
    return RanksOutcome(
        reports=[report for outcome in outcomes for report in outcome.reports],
        hung=not failed and any(outcome.hung for outcome in outcomes),
        status=next((outcome.status for outcome in failed), 0),
        log="\n".join(outcome.log for outcome in failed or outcomes),
        networks=sorted({name for outcome in outcomes for name in outcome.networks}),
    )


def _torch_problem(setting: Setting, collective: Collective) -> str | None:
    """Why torch cannot run this backend in the server's environment, or None if it can."""
    survey = setting.survey
    if collective.package not in survey.packages:
        return survey.unseen or f"the server's environment has no {collective.package}"
    if collective.backend == "nccl" and survey.packages["torch"].endswith("+cpu"):
        return "this environment's torch is built without CUDA"
    return None


def _run_ranks(setting: Setting, backend: str, ranks: int, **placement: Any) -> RanksOutcome:
    source, limit = calls.script_sources()[f"{calls.SCRIPTS}.rank"], setting.timeout
    arguments = {"rank_source": source, "backend": backend, "ranks": ranks, "limit": limit, **placement}
    return RanksOutcome(**calls.call(setting.shell, "allreduce.probe", limit + _CLEAN_UP_S, **arguments))


def judge(outcome: RanksOutcome, collective: Collective, ranks: int, timeout: float) -> Verdict:
    backend, remedy = collective.backend, collective.remedy
    reports = sorted(outcome.reports, key=lambda report: report.rank)
    evidence = {"backend": backend, "ranks": ranks, "reports": [report.model_dump() for report in reports]}
    reported = {report.rank for report in reports}
    missing_ranks = ", ".join(str(rank) for rank in range(ranks) if rank not in reported)
    if wrong := [f"rank {report.rank}: {problem}" for report in reports for problem in report.problems]:
        summary = "; ".join(wrong[:3])
        remedy = "do not measure on this host; have its operator test the cards and their links"
    elif outcome.hung:
        unfinished = f"rank {missing_ranks}" if missing_ranks else "the launcher"
        summary = f"it hung: {unfinished} did not finish in {timeout:g} s"
        remedy += "; on a slow host, raise timeouts.probe"
    elif missing_ranks or outcome.status:
        errors = re.findall(r"\b\w*(?:Error|Exception): .*", outcome.log)
        reason = errors[0][:300] if errors else f"status {outcome.status}"
        summary = f"a rank ended early: {reason}"
        remedy = likely_cause(outcome.log) or remedy
    else:
        slowest = {size: max(report.mean_ms[size] for report in reports) for size in reports[0].mean_ms}
        times = ", ".join(f"{size} MiB in {ms:.3g} ms" for size, ms in slowest.items())
        summary = f"{backend}, {ranks} ranks: every sum is right; the slowest rank took {times}"
        return Verdict("pass", summary, evidence=evidence | {"slowest_ms": slowest})
    evidence["log"] = outcome.log
    return Verdict("fail", f"{backend}, {ranks} ranks: {summary}", remedy, evidence=evidence)
