"""How the figures were made, and the command that makes them again."""

from dayzero.analysis.document import Block, Code, Heading, Paragraph, Point, Points, present
from dayzero.analysis.results import StudyResults
from dayzero.analysis.wording import listing

_TERMS = {
    "TTFT": "runs from sending a request to its first non-empty chunk of output; reasoning counts.",
    "TPOT": "is the time from a request's first output chunk to its last, over its output tokens less one.",
    "E2E": "is the time that a whole request takes.",
    "Output throughput": "is successful output tokens over the round's duration, ramp and drain included.",
}
_STATISTICS = (
    "A percentile is taken within one round. A table cell is the median of the rounds' values, metric by "
    "metric, and never a pooled percentile. A deployment is said to lead only when all its rounds are better "
    "than all those of the others. That describes this run, and is no statistical test."
)
_GATE = (
    "Token counts are the server's own. A round counts only if its requests ended properly, their lengths "
    "were as asked, the load was reached, the prefix cache did not help unasked, and the client kept up. "
    "Warm-up requests are not counted."
)
_KINDS = {
    "fixed": "Fixed-length cases keep a set number of requests in flight, with no limit on the rate.",
    "rate": "Cases with an arrival rate send on a schedule, and count latency from the scheduled time.",
    "media": "Media cases send generated images or video, and their replies end when the model stops.",
    "slo": "An SLO search tries one arrival rate after another, and keeps the highest that met the limits.",
    "soak": "A soak holds one arrival rate for a set time; its failed requests are part of its result.",
}
_CHECKS = (
    "A check that fails is either a serving fault (protocol, parser or status code) or a wrong answer from "
    "the model. One that could not be carried out is an error. Checks show that a path works; they do not "
    "measure a model's ability."
)
_IMPORTED = (
    "Each metric keeps the definition of the tool that measured it. vLLM's client, for one, counts TTFT to "
    "the first chunk of any kind."
)


def method(study: StudyResults) -> list[Block]:
    manifest = study.manifest
    blocks: list[Block | None] = [Heading("Method")]
    if study.cases and manifest.imported:
        blocks += [Paragraph(_IMPORTED), Paragraph(_STATISTICS)]
    elif study.cases:
        kinds = {case.plan.kind for case in study.cases}
        load = " ".join(text for kind, text in _KINDS.items() if kind in kinds)
        blocks += [
            Points([Point(*term) for term in _TERMS.items()]),
            Paragraph(f"{load} {_GATE} {_clients(study)}".strip()),
            Paragraph(_STATISTICS),
        ]
    if any(study.checks.values()):
        blocks.append(Paragraph(_CHECKS))
    version = f" with dayzero {manifest.dayzero_version}" if manifest.dayzero_version else ""
    caption = f"To {'repeat the import' if manifest.imported else 'reproduce the study'}{version}:"
    return present(*blocks, Code(manifest.command, caption))


def _clients(study: StudyResults) -> str:
    names = [case.name for case in study.cases if any(each.client == "vllm" for each in case.accepted)]
    return f"The load of {listing(names)} came from vllm bench serve." if names else ""
