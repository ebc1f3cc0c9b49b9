"""The top of a page: what was compared, and whether the run is complete."""

from datetime import UTC, datetime

from dayzero.analysis.environment import HARDWARE, environment_facts
from dayzero.analysis.study import Study
from dayzero.report.text import Point
from dayzero.wording import count, listing


def title(study: Study, page: str = "") -> str:
    manifest = study.manifest
    if page:
        return f"{page}: {manifest.title or manifest.study}"
    return manifest.title or f"Serving benchmark: {manifest.study}"


def scope(study: Study) -> str:
    """What was compared, on what, and when."""
    facts = environment_facts(study)
    models = [own.get("Model") or own.get("Served name") or "" for own in facts.values()]
    hardware = [next((own[name] for name in HARDWARE if name in own), "") for own in facts.values()]
    plans = [deployment.plan for deployment in study.deployments]
    engines = {plan.engine for plan in plans}
    shared = plans[0].engine if len(plans) > 1 and len(engines) == 1 and "openai" not in engines else ""
    names = []
    for plan in plans:
        if not plan.recipe:
            is_told = shared or plan.engine == "openai" or plan.engine in plan.name.lower()
            names.append(plan.name if is_told else f"{plan.name} ({plan.engine})")
    if not names:
        return ""
    if swept := len(plans) - len(names):
        names.append(f"{count(swept, 'candidate')} of a sweep")
    subject = f"compares {len(plans)} deployments" if len(plans) > 1 else "measures one deployment"
    # Said only where it is known of every deployment.
    if all(models):
        subject += f" of {listing(models, 3)}"
    if shared:
        subject += f", served by {shared}"
    if all(hardware):
        subject += f" on {listing(hardware, 3)}"
    groups = {result.group for results in study.checks.values() for result in results}
    parts = [count(study.matrix["label"].nunique(), "case")] if study.cases else []
    if groups:
        parts.append(f"{count(len(groups), 'group')} of checks")
    covers = f" It covers {listing(parts)}{_dates(study)}." if parts else ""
    return f"This study {subject}: {listing(names, 8)}.{covers}"


def _dates(study: Study) -> str:
    records = [record for deployment in study.deployments for record in deployment.accepted]
    times = sorted(record.started_at for record in records if record.started_at)
    if not times or study.manifest.imported:
        return ""
    first, last = (datetime.fromtimestamp(time, UTC).date() for time in (times[0], times[-1]))
    return f", measured on {first}" if first == last else f", measured from {first} to {last}"


def status(study: Study) -> Point:
    """Whether the run is complete."""
    kinds = {
        "round": [bool(outcome.accepted) for case in study.cases for outcome in case.rounds.values()],
        "check run": [bool(outcome.accepted) for own in study.deployments for outcome in own.groups.values()],
    }
    if not study.complete:
        lacking = {noun: done for noun, done in kinds.items() if not all(done)}
        parts = [f"{done.count(False):,} of {count(len(done), noun)}" for noun, done in lacking.items()]
        text = f"There is no valid result for {listing(parts)}. Medians and figures hold valid rounds only."
        return Point("This run is incomplete.", text, "bad")
    parts = [count(len(done), noun) for noun, done in kinds.items() if done]
    text = f"It has {listing(parts) or 'no results'}."
    metrics = [record.metrics for case in study.cases for record in case.accepted]
    # An SLO search reports the requests of one step only, so a total would be wrong.
    searched = any(case.plan.kind == "slo" for case in study.cases)
    has_counts = all(values.get(name) is not None for values in metrics for name in ("completed", "failed"))
    if metrics and has_counts and not searched:
        done = round(sum(values["completed"] or 0 for values in metrics))
        failed = round(sum(values["failed"] or 0 for values in metrics))
        text += f" Of their {count(done + failed, 'request')}, {failed or 'none'} failed."
    if skipped := sum(decision.status != "finalist" for decision in study.screening.decisions.values()):
        text += f" After screening, the rounds of {count(skipped, 'candidate')} were skipped."
    return Point(f"This {'import' if study.manifest.imported else 'run'} is complete.", text, "good")
