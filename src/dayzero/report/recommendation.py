"""Shows the recommendation: the answer that opens the report, the goal's charts, and the candidates."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import pandas as pd

from dayzero.analysis.swept import METRICS
from dayzero.findings.recommendation_reasons import latency_name, reasons
from dayzero.records.catalogue import metric
from dayzero.report import figures
from dayzero.report.answer import answer, figures_of
from dayzero.report.command import whole_command
from dayzero.report.tables import Marked
from dayzero.report.text import Point, Tone
from dayzero.report.views.findings import by_kind
from dayzero.rules.candidate import Candidate
from dayzero.rules.choice import Choice
from dayzero.wording import NONE, listing, money, signed_percent, significant

if TYPE_CHECKING:
    from dayzero.report.page import Page

MOST_IN_COLOUR, GREY, RED, GREEN = 5, "#aab2bd", "#b3261e", "#17693a"
CHANGED = [metric(key) for key in METRICS]


def show_opening(page: Page) -> None:
    study = page.study
    if not (found := study.recommendation):
        return
    page.notices([answer(study, found)])
    if best := found.best:
        takes = figures_of(study, found, best)
        page.table(takes, f"What {best.name} takes", labels=["item"], prose=["value"])
        page.code(whole_command(study.deployment(best.name)) or "", "Its command", folded=True)


def show_section(page: Page) -> None:
    if not (found := page.study.recommendation):
        return
    remarks = page.study.findings.query("severity == 'info'")
    own = [(kind, same[0]) for kind, same in by_kind(remarks) if kind.section == "recommendation"]
    costs = _costs(found.best) if found.best else []
    page.points([*(Point(kind.title, kind.say(values)) for kind, values in own), *costs])
    _show_charts(page, found)
    _show_candidates(page, found)


def _costs(best: Candidate) -> list[Point]:
    costs, said = best.costs, []
    by_unit = {"GPU-hours": costs.gpu_hours, "kWh in the GPUs": costs.kwh}
    if taken := [f"{significant(value)} {unit}" for unit, value in by_unit.items() if value]:
        said.append(f"A million output tokens take {listing(taken)}.")
    if costs.million_tokens:
        said.append(
            f"Counting input too, a million tokens cost {money(costs.million_tokens, best.currency)}."
        )
    return [Point("Costs.", " ".join(said))] if said else []


def _show_charts(page: Page, found: Choice) -> None:
    """Draw each limited latency against the rate, so that every limit shows. Without limits, draw TPOT."""
    loads, goal = page.study.goal_loads, found.goal
    gpus = loads["gpus_per_replica"].fillna(0).astype(float)
    unit = "GPU" if gpus.all() else "replica"
    loads = loads.assign(rate=loads["requests_per_second"] / (gpus if unit == "GPU" else 1))
    if not goal.limits:
        loads["tpot_ms"] = 1000 / loads["tokens_per_second_per_user"]
    for place, latency in enumerate(goal.limits or ["tpot"]):
        points = loads.dropna(subset=f"{latency}_ms")
        if points.empty:
            continue
        name = latency_name(goal, latency) if goal.limits else "Median TPOT"
        _, axes = plt.subplots(num=f"goal {latency}" if place else "goal frontier")
        _draw_loads(page, found, axes, points.assign(latency=points[f"{latency}_ms"]))
        if limit := goal.limits.get(latency):
            axes.axhline(limit, color=GREEN, linewidth=1, label="limit")
        axes.set_title(f"{name} against load: {goal.case}")
        axes.set(xlabel=f"Requests/s per {unit}", ylabel=f"{name} (ms)")
        figures.from_zero(axes)
        figures.from_zero(axes, "x", headroom=1.08)
    caption = "A mark is one load. A hollow one broke a limit, or does not count for another reason."
    if not loads["in_full"].all():
        caption += " A candidate that was only screened has one round for each load."
    page.figures(caption)


def _draw_loads(page: Page, found: Choice, axes: Any, points: pd.DataFrame) -> None:
    leading = [found.leader.name] if found.leader else []
    coloured = list(dict.fromkeys([*leading, *found.leads, *points["deployment"]]))[:MOST_IN_COLOUR]
    for name, own in points.groupby("deployment", sort=False):
        look = page.line(str(name)) if name in coloured else {"color": GREY, "marker": "o", "label": "others"}
        if not own["sound"].all():
            look = {"color": RED, "marker": "x", "label": "ruled out"}
        # A search is no step of the ladder, so no line leads to it.
        is_search = own["case"] == found.goal.capacity_case
        axes.plot(own["rate"][~is_search], own["latency"][~is_search], linewidth=0.9, **look)
        if is_search.any():
            star = look | {"marker": "*", "markersize": 10, "label": "capacity under arrivals"}
            axes.plot(own["rate"][is_search], own["latency"][is_search], linestyle="", **star)
        missed = own[~own["kept"]]
        axes.plot(missed["rate"], missed["latency"], linestyle="", mfc="white", **look)
    chosen = points[points["best"] & (points["outcome"] == "recommended")]
    if not chosen.empty:
        ring = {"color": figures.INK, "mfc": "none", "markersize": 13}
        axes.plot(chosen["rate"], chosen["latency"], "o", label="recommended", **ring)


def _show_candidates(page: Page, found: Choice) -> None:
    if len(found.candidates) == 1 and found.best:
        return
    why = reasons(found)

    def rank(candidate: Candidate) -> tuple[bool, bool, float]:
        return candidate is not found.best, not candidate.answer.loads, -candidate.shown.rate

    rows, note = [], ""
    for candidate in sorted(found.candidates.values(), key=rank):
        outcome, rate = found.outcome(candidate), significant(candidate.shown.rate)
        tone: Tone = "bad" if candidate.flaw else "good" if outcome in ("recommended", "tied") else ""
        if not candidate.shown.best:
            rate = NONE
        elif not candidate.answer.loads:
            rate, note = f"{rate}*", "* From one screening round, which supports no recommendation."
        cost = money(candidate.costs.million_output_tokens, candidate.currency)
        rows.append(
            (candidate.name, Marked(outcome, tone), rate, candidate.replicas, cost, why[candidate.name])
        )
    numbers = ["Requests/s within the goal", "replicas", "A million output tokens"]
    table = pd.DataFrame(rows, columns=["candidate", "outcome", *numbers, "why"], dtype=object)
    page.table(table, "The candidates", note, numbers=numbers, labels=["candidate"], prose=["why"])


def _change(effect: dict[Any, Any], key: str) -> str:
    ratio, low, high = (signed_percent(effect[f"{key}_{part}"] - 1) for part in ("ratio", "low", "high"))
    return ratio if low == high else f"{ratio} ({low} to {high})"


def show_effects(page: Page, effects: pd.DataFrame) -> None:
    rows = [
        {
            "band": f"{effect['setting']} on {effect['recipe']}, in {effect['family']}",
            "value": effect["value"],
            "against": effect["against"] or NONE,
            "pairs": effect["pairs"],
            "at": effect["cases"],
            **{shown.label: _change(effect, shown.key) for shown in CHANGED},
            "failures": f"{effect['failed']} of {effect['tried']}" if effect["failed"] else NONE,
        }
        for effect in effects.to_dict("records")
    ]
    note = "With several pairs, a change is their geometric mean, and then their range."
    if (effects["pairs"] == 0).any():
        note += " A value with no pair was not measured beside a deployment that differs only in it."
    if effects["failed"].any():
        note += " Failures are the deployments with that value that failed a start, a gate or a round."
    labels = ["value", "against", "at", *(shown.label for shown in CHANGED)]
    page.table(pd.DataFrame(rows), "The change that each value made", note, band="band", labels=labels)
