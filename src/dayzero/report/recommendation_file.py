"""The recommendation as the file recommendation.json."""

import json

from dayzero.analysis.study import Study
from dayzero.findings.recommendation import undecided
from dayzero.findings.recommendation_reasons import reasons
from dayzero.report.command import whole_command
from dayzero.rules.choice import Choice


def recommendation_json(study: Study, found: Choice) -> str:
    """Return the file's text. What is unknown is null."""
    best, why = found.best, reasons(found)
    latencies = best.load.latencies_ms if best else {}
    data: dict[str, object] = {
        "status": found.status,
        "deployment": best and best.name,
        "flags": best.plan.swept if best else {},
        "command": best and whole_command(study.deployment(best.name)),
        "request_fields": best.request_fields if best else {},
        "requests_per_second": best and best.load.rate,
        "latencies": {found.goal.metric_of(latency): value for latency, value in latencies.items()},
        "replicas": best and best.replicas,
        "gpus": best.gpus * best.replicas if best and best.replicas and best.gpus is not None else None,
        "cost_per_hour": best and best.costs.hour,
        "cost_per_million_output_tokens": best and best.costs.million_output_tokens,
        "currency": best and best.currency,
        "tied": found.tied,
        "undecided": [
            {"reason": values["reason"], "deployments": values["names"], "seconds": values["seconds"]}
            for values in undecided(study)
        ],
        "rejected": [
            {"deployment": name, "flags": candidate.plan.swept, "why": why[name]}
            for name, candidate in found.candidates.items()
            if found.outcome(candidate) not in ("recommended", "tied", "undecided")
        ],
    }
    return json.dumps(data, indent=1, ensure_ascii=False) + "\n"
