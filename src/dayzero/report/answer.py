"""The answer that opens a report: two sentences, whatever weakens them, and a small table."""

import json
import math

import pandas as pd

from dayzero.analysis.shapes import shape
from dayzero.analysis.study import Study
from dayzero.analysis.swept import changes_text
from dayzero.findings.recommendation_reasons import latency_name, miss, per_size, rate, reasons
from dayzero.report.fidelity_views import kl_text, share_text
from dayzero.report.text import Point
from dayzero.report.views.findings import by_kind
from dayzero.rules.candidate import Candidate
from dayzero.rules.choice import Choice
from dayzero.wording import count, listing, money, percent, signed_percent, significant

_MOST_RULED_OUT = 3
_TO_ACCEPT = (
    " It is quantised. To allow that, give “fidelity: {accept: …}” the highest mean KL that you accept."
)


def answer(study: Study, found: Choice) -> Point:
    details = [*_weaknesses(study, found), *_ruled_out(study, found)]
    if best := found.best:
        what = f"Deploy {best.name}."
        if found.tied:
            what = f"Deploy {best.name}, or {listing(found.tied, 3)}: a tie."
        elif recipe := best.plan.recipe:
            changes = changes_text(best.plan.swept, found.candidates[recipe].plan.swept)
            what = f"Deploy {best.name}, which is {recipe} with {changes}."
        is_sure = study.complete and not any(point.tone for point in details)
        return Point(what, _how_sure(found, best), "good" if is_sure else "warn", details)
    if found.status == "none":
        return Point("No deployment meets the goal.", _nearest(found), "bad", details)
    leader = found.leader
    so_far = f"{leader.name} has the best figures so far, but a rerun could change that." if leader else ""
    return Point("Not decided yet.", so_far, "warn", details)


def _how_sure(found: Choice, best: Candidate) -> str:
    starts = 1 if best.plan.is_external else len({reading.record.start for reading in best.load.readings})
    measured = f"on {count(starts, 'start')} of its server"
    if not found.leads:
        only = "is the only sound deployment that keeps" if len(found.candidates) > 1 else "keeps"
        return f"It {only} the goal, measured {measured}."
    if found.tied:
        return f"{count(starts, 'start')} of each show no difference that the measurement can resolve."
    # Against what one would deploy without the study, or else against the next best.
    lead = min(found.leads.values(), key=lambda lead: (not lead.other.is_default, lead.ratio))
    name = lead.other.name
    sure = f"confirmed {measured}" if lead.confirmed else "measured once, but by more than starts differ"
    if lead.standing == "needs more":
        return f"It serves the demand with a smaller fleet than {name}, whose replicas have another size."
    if lead.missed:
        return f"It keeps the goal at {lead.missed.case.name}, where {name} does not; that is {sure}."
    high = f"to {signed_percent(lead.high - 1)}" if math.isfinite(lead.high) else "or more"
    interval = f" (95% interval: {signed_percent(lead.low - 1)} {high})" if lead.confirmed else ""
    return f"It serves {percent(lead.ratio - 1)} more{per_size(found, lead)} than {name}{interval}, {sure}."


def _nearest(found: Choice) -> str:
    missed = {one.name: load for one in found.with_outcome("misses the goal") if (load := one.shown.nearest)}
    if not missed:
        return "The table of candidates says what rules out each one."
    name = min(missed, key=lambda name: missed[name].distance)
    return f"The nearest was {name}: {miss(found.goal, missed[name])}."


def _weaknesses(study: Study, found: Choice) -> list[Point]:
    """The first finding of each code that bears on the answer."""
    points = []
    for kind, same in by_kind(study.findings):
        if kind.section == "recommendation" and kind.severity != "info":
            points += [Point(kind.title, kind.say(values), "warn") for values in same[: kind.listed]]
        elif found.best and kind.severity in ("problem", "doubt"):
            own = [values for values in same if values.get("deployment") == found.best.name]
            points += [Point(kind.title, kind.say(values), "warn") for values in own[: kind.listed]]
    return points


def _ruled_out(study: Study, found: Choice) -> list[Point]:
    """Name the deployments that are not sound, since their speed may tempt."""
    why, quantised = reasons(found), set(study.findings.query("code == 'quantised'")["deployment"])
    points = []
    for name, candidate in found.candidates.items():
        if flaw := candidate.flaw:
            by_fidelity = flaw.code == "diverges" or flaw.values.get("gate", "").startswith("fidelity")
            remedy = _TO_ACCEPT if by_fidelity and name in quantised else ""
            points.append(Point(f"Not {name}:", f"{why[name]}.{remedy}"))
    return points[:_MOST_RULED_OUT]


def figures_of(study: Study, found: Choice, best: Candidate) -> pd.DataFrame:
    """The small table: a few short rows, so that a phone shows it whole."""
    goal, load, costs, replicas = found.goal, best.load, best.costs, best.replicas
    rows = {"Requests": shape(load.case, with_limits=False)}
    if goal.demand:
        rows["Demand"] = rate(goal.demand)
    if replicas:
        gpus = f", on {count(replicas * best.gpus, 'GPU')}" if best.gpus else ""
        rows["Replicas"] = f"{replicas:,}{gpus}, with {percent(goal.headroom)} headroom"
    elif best.gpus:
        rows["GPUs of a replica"] = str(best.gpus)
    pace = "arriving at random" if load.case.settings.arrivals == "poisson" else "arriving evenly"
    if not load.case.traits.open_loop:
        pace = f"{load.case.concurrency or 1:,} at a time"
    elif load.case.settings.trace:
        pace = "arriving as in the trace"
    rows["One replica serves"] = f"{rate(load.rate)}, {pace}"
    for latency, value in load.latencies_ms.items():
        rows[latency_name(goal, latency)] = f"{significant(value)} ms (limit: {goal.limits[latency]:,g} ms)"
    if costs.hour:
        label = "Cost at the demand" if goal.demand else "Cost of a replica"
        rows[label] = f"{money(costs.hour, best.currency)} an hour"
    if costs.million_output_tokens:
        rows["A million output tokens"] = money(costs.million_output_tokens, best.currency)
    rows |= _divergence(study, found, best)
    if fields := best.request_fields:
        rows["Every request must carry"] = json.dumps(fields, ensure_ascii=False)
    return pd.DataFrame({"value": rows}).rename_axis("item")


def _divergence(study: Study, found: Choice, best: Candidate) -> dict[str, str]:
    """Say how close its answers are to its reference's. If it is the reference, take the next best."""
    leads = found.leads
    unsound = study.fidelity.query("status in ['fail', 'error']")["deployment"]
    sound = study.fidelity[~study.fidelity["deployment"].isin(unsound)]
    rows = sound.query("check == 'reference' and status == 'pass'").to_dict("records")
    passed = {frozenset([row["deployment"], row["reference"]]): row for row in rows}
    for other in *sorted(leads, key=lambda name: leads[name].ratio), *found.candidates:
        if row := passed.get(frozenset([best.name, other])):
            same, kl = share_text(row["top_agreement"]), kl_text(row["mean_kl"])
            return {f"Answers against {other}": f"{same} the same top token, mean KL {kl}"}
    return {}
