"""Each start of a server: its probes, its topology, how long it took, and why it failed."""

from datetime import UTC, datetime
from typing import Any

from dayzero.analysis.document import (
    Block,
    Cell,
    Chart,
    Code,
    Column,
    Figure,
    Marked,
    Table,
    Tone,
    numbers,
    section,
)
from dayzero.analysis.environment import host_labels
from dayzero.analysis.plots import key
from dayzero.analysis.results import StudyResults
from dayzero.analysis.wording import NONE, duration, grouped, listing
from dayzero.records.starts import ProbeResult, StartRecord

_TONES: dict[str, Tone] = {"pass": "good", "warn": "warn", "fail": "bad", "skipped": ""}


def _probes(study: StudyResults) -> list[tuple[str, ProbeResult]]:
    return [
        (each.name, probe) for each in study.deployments for s in each.serving_starts for probe in s.probes
    ]


def probes(study: StudyResults) -> list[Block]:
    """Deployments on one host mostly find the same, so equal results share a row."""
    ran: list[list[Cell]] = []
    skipped: list[list[Cell]] = []
    for cells, same in grouped(_probes(study), lambda pair: _probe_cells(pair[1])).items():
        names = list(dict.fromkeys(name for name, _ in same))
        where = "all" if len(names) == len(study.names) > 1 else listing(names, 100)
        probe = same[0][1]
        (skipped if probe.status == "skipped" and not probe.waived else ran).append([*cells, where])
    columns = [Column("Probe"), Column("Result", "label"), Column("Evidence", "prose"), Column("On", "label")]
    return section(
        "Probes",
        Table("What the probes found", columns, sorted(ran, key=lambda row: str(row[0]))),
        Table("Probes that were skipped", columns, skipped, folded=True),
        intro="Probes run in the server's own environment, most of them before the weights load.",
    )


def _probe_cells(probe: ProbeResult) -> tuple[str, Marked, str]:
    name = probe.name if probe.process == "server" else f"{probe.name} ({probe.process})"
    result = (
        Marked(f"{probe.status}, waived", "warn")
        if probe.waived
        else Marked(probe.status, _TONES[probe.status])
    )
    return name, result, probe.summary + (f"\nRemedy: {probe.remedy}" if probe.remedy else "")


def topology(study: StudyResults) -> list[Block]:
    linked = [pair for pair in _probes(study) if pair[1].name == "topology" and pair[1].evidence.get("cards")]
    charts, tables = [], []
    for number, same in enumerate(grouped(linked, lambda pair: repr(pair[1].evidence)).values(), 1):
        evidence: dict[str, Any] = same[0][1].evidence
        names, cards = study.naming(name for name, _ in same), evidence["cards"]
        if len(links := evidence.get("links") or []) == len(cards) > 1:
            labels = [
                f"{card['index']}" + ("" if card.get("numa") is None else f" (NUMA {card['numa']})")
                for card in cards
            ]
            title = f"Links between cards: {names}"
            charts.append(
                Chart(f"topology-{number}", title, "grid", "Card", "Card", categories=labels, grid=links)
            )
        if cards[1:] or cards[0].get("numa") is not None:
            tables.append(_cards(f"The cards of {names}", cards, evidence.get("nodes") or {}))
    figure = Figure("The link between each pair of cards; darker is closer.", charts)
    return section("GPU and NUMA topology", figure, *tables)


def _cards(caption: str, cards: list[dict[str, Any]], cpus: dict[str, str]) -> Table:
    titles = {"index": "Card", "model": "Model", "numa": "NUMA node", "cpus": "CPUs", "nvlinks": "NVLinks up"}
    placed = (card | {"cpus": cpus.get(str(card.get("numa")))} for card in cards)
    rows = [[NONE if card.get(name) is None else str(card[name]) for name in titles] for card in placed]
    return Table(caption, list(map(Column, titles.values())), rows).trimmed()


def _between(start: float | None, end: float | None) -> str:
    return NONE if start is None or end is None else duration(end - start)


def _outcome(start: StartRecord, current: bool) -> Cell:
    earlier = "" if current else ", earlier settings"
    if start.error or start.died:
        return Marked(("failed" if start.error else "died") + earlier, "bad")
    return ("ready" if start.ready_at else "never ready") + earlier


def starts(study: StudyResults) -> list[Block]:
    hosts = host_labels(study)
    rows: list[list[Cell]] = []
    causes = []
    for deployment in study.deployments:
        for number, start in enumerate(deployment.starts, 1):
            times = _between(start.began_at, start.launched_at), _between(start.launched_at, start.ready_at)
            served = sum(record.start == start.id for record in deployment.accepted)
            began = datetime.fromtimestamp(start.began_at, UTC).strftime("%Y-%m-%d %H:%M")
            outcome = _outcome(start, start in deployment.current_starts)
            host = hosts.get(start.host, NONE)
            rows.append([key(study, deployment.name), str(number), outcome, *times, str(served), began, host])
            if cause := start.error or start.died:
                verb = "failed" if start.error else "ended"
                causes.append(Code(cause, f"Why start {number} of {deployment.name} {verb}"))
    columns = [
        Column("Deployment"), Column("Start", "number"), Column("Outcome", "label"),
        *numbers("Verifying and probes", "Launch to ready", "Results served"),
        Column("Began (UTC)"), Column("Host"),
    ]  # fmt: skip
    note = "File and compilation caches are not controlled, so these times rank no cold starts."
    return section("Server starts", Table("Every start", columns, rows, note).trimmed(), *causes)
