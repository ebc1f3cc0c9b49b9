"""Where the time went: what the chunk times and the engine's log say of why a deployment is that fast."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from statistics import median_high

import pandas as pd

from dayzero.analysis.results import CaseResults, DeploymentResults, Outcome
from dayzero.analysis.settings import calls_of
from dayzero.analysis.study import Study
from dayzero.engines.registry import ENGINES, MEANINGS, usual_spelling
from dayzero.findings.registry import Values, caveat, finding
from dayzero.metrics.diagnosis import diagnosis_metrics
from dayzero.metrics.streams import latencies_ms, succeeded
from dayzero.records import timings
from dayzero.records.base import DamagedRecord
from dayzero.records.rounds import RoundRecord
from dayzero.records.starts import StartRecord
from dayzero.rules.goal import medians
from dayzero.rules.host import was_disturbed
from dayzero.wording import fill, grouped

cause = partial(finding, listed=2, see="diagnosis")
_REMEDY = "[[ Try {remedy}.]]"
_LEAST_STALL_SHARE, _LEAST_STALL_MS = 0.15, 20
_LEAST_CAPPED_SHARE = 0.1
_MERGED = 1.5
_SET_BY_FREEZE = 1.5
_LEAST_FIRST_EXTRA_S = 0.5

Figures = dict[str, float]


class _Case:
    def __init__(self, deployment: DeploymentResults, results: CaseResults) -> None:
        self.deployment, self.results = deployment, results
        outcomes = results.rounds.items()
        self.rounds = {number: _figures(own, own.accepted) for number, own in outcomes if own.accepted}
        self.medians = medians(self.rounds.values())
        tokens_per_step = self.medians.get("spec_acceptance_length") or 1
        self.steps_per_chunk = self.medians.get("tokens_per_chunk", 0) / tokens_per_step

    def values(self, code: str, size: str) -> Values:
        """What every finding states. Its `round` is the one in which the metric `size` is greatest."""
        engine = ENGINES.get(self.deployment.plan.engine)
        return self.results.where | {
            "round": max(self.rounds, key=lambda number: self.rounds[number].get(size, 0)),
            "remedy": engine.remedies.get(code, "") if engine else "",
        }


def _figures(outcome: Outcome[RoundRecord], record: RoundRecord) -> Figures:
    metrics = record.metrics
    if "freezes" not in metrics:  # an earlier release did not store these metrics
        with suppress(DamagedRecord):  # an import has no such file, and the audit names a damaged one
            metrics = diagnosis_metrics(outcome.folder / timings.MEASURED) | metrics
    return {key: value for key, value in metrics.items() if value is not None}


@lru_cache(maxsize=1)
def _cases(study: Study) -> list[_Case]:
    """Those with a valid round. A search overloads the server on purpose, so it is left out."""
    return [
        _Case(deployment, case)
        for deployment in study.deployments
        for case in deployment.cases
        if case.accepted and case.plan.kind != "slo"
    ]


def _greatest_first(found: list[Values], size: str) -> list[Values]:
    """Each deployment comes once before any comes again, so that a page spells out different ones."""
    ranked = sorted(found, key=lambda values: -values[size])
    by_deployment = grouped(ranked, lambda values: values["deployment"])
    return sorted(ranked, key=lambda values: by_deployment[values["deployment"]].index(values))


@cause(
    "info",
    "Prefill stalls.",
    "In {case} on {deployment}, other requests' prefills took {share:percent} of the decode time, in stalls "
    "of about {stall_ms:,.0f} ms." + _REMEDY,
    advice="Smaller steps of prefill shorten each stall, and may lengthen TTFT.",
)
def prefill_stalls(study: Study) -> list[Values]:
    found = [
        case.values("prefill_stalls", "prefill_stall_ratio")
        | {"share": case.medians["prefill_stall_ratio"], "stall_ms": case.medians["prefill_stall_ms"]}
        for case in _cases(study)
        if case.medians.get("prefill_stall_ratio", 0) >= _LEAST_STALL_SHARE
        and case.medians.get("prefill_stall_ms", 0) >= _LEAST_STALL_MS
    ]
    return _greatest_first(found, "share")


def _freeze(values: Values) -> str:
    lengths = " to ".join(dict.fromkeys(f"{values[end]:,.0f}" for end in ("shortest_ms", "longest_ms")))
    times = "once for" if values["most"] == 1 else "up to {most:,} times a round, the longest for"
    text = "In {rounds} of {of:count round} of {case} on {deployment}, every stream was silent "
    text += f"{times} {lengths} ms, and no prefill explains it."
    for latency, (stated, unfrozen) in values["sets"].items():
        text += f" That sets the P95 {latency.upper()} of {stated:,.1f} ms: without it, {unfrozen:,.1f} ms."
    if values["busy_host"]:
        return fill(f"{text} The host was busy, so the cause may lie outside the server.", values)
    return fill(text + _REMEDY, values)


@cause("warning", "Freeze.", _freeze)
def freeze(study: Study) -> list[Values]:
    found = []
    for case in _cases(study):
        # A server that has preempted a request computes its prompt again, which the client cannot see.
        frozen = [own for own in case.rounds.values() if own.get("freezes") and not own.get("preemptions")]
        if lengths := [own["longest_freeze_ms"] for own in frozen]:
            extent = {
                "rounds": len(frozen),
                "of": len(case.rounds),
                "most": max(own["freezes"] for own in frozen),
                "shortest_ms": min(lengths),
                "longest_ms": max(lengths),
                "sets": _set_by_freezes(medians(frozen)),
                "busy_host": any(map(was_disturbed, frozen)),
            }
            found.append(case.values("freeze", "longest_freeze_ms") | extent)
    return _greatest_first(found, "longest_ms")


def _set_by_freezes(typical: Figures) -> dict[str, list[float]]:
    """For each latency whose P95 is far lower without the frozen time: that P95 with it and without."""
    found = {}
    for latency in "ttft", "tpot":
        stated, unfrozen = typical.get(f"p95_{latency}_ms", 0), typical.get(f"p95_unfrozen_{latency}_ms", 0)
        if 0 < _SET_BY_FREEZE * unfrozen <= stated:
            found[latency] = [stated, unfrozen]
    return found


def frozen_figures(findings: pd.DataFrame) -> set[tuple[str, str, str]]:
    """The deployment, case and metric of each figure that a freeze sets in most rounds."""
    return {
        (values["deployment"], values["case"], f"p95_{latency}_ms")
        for values in findings.loc[findings["code"] == "freeze", "values"]
        if 2 * values["rounds"] > values["of"]
        for latency in values["sets"]
    }


def _cap(values: Values) -> str:
    text = "In {case} on {deployment}, at most {cap:count request} ran, and others waited for that during "
    text += "{share:percent} of the round."
    if (values["stated"] or 0) > values["cap"]:
        return fill(f"{text} The command allows {{stated:,}}, so the KV cache may be too small.", values)
    return fill(text + _REMEDY, values)


@cause(
    "warning",
    "Cap on running requests.",
    _cap,
    advice="A higher cap may raise throughput and shorten TTFT, and lengthen TPOT.",
)
def running_cap(study: Study) -> list[Values]:
    """The cap must have held in at least half of the rounds."""
    found = [
        case.values("running_cap", "capped_ratio")
        | {
            "cap": round(case.medians["running_cap"]),
            "share": case.medians["capped_ratio"],
            "stated": _stated_cap(case.deployment),
        }
        for case in _cases(study)
        if median_high(own.get("capped_ratio", 0) for own in case.rounds.values()) >= _LEAST_CAPPED_SHARE
    ]
    return _greatest_first(found, "share")


def _stated_cap(deployment: DeploymentResults) -> int | None:
    values = [call.value(*MEANINGS["Most sequences"]) for call in calls_of(deployment)]
    return min((int(value.text) for value in values if value and value.text.isdecimal()), default=None)


@cause(
    "warning",
    "Merged chunks.",
    "In {case} on {deployment}, a chunk had {tokens:.1f} tokens, against {lightest_tokens:.1f} in {lightest}."
    + _REMEDY,
    advice="The server's front end is behind its engine, and sends several steps at once.",
)
def merged_chunks(study: Study) -> list[Values]:
    """Chunks that grew with the load. Drafts, a stream interval or a gateway enlarge them at any load."""
    found = []
    families = grouped(_cases(study), lambda case: (case.deployment.name, case.results.plan.family))
    for family in families.values():
        lightest = min(family, key=lambda case: case.results.plan.load or 0)
        found += [
            case.values("merged_chunks", "tokens_per_chunk")
            | {
                "tokens": case.medians["tokens_per_chunk"],
                "lightest": lightest.results.name,
                "lightest_tokens": lightest.medians["tokens_per_chunk"],
            }
            for case in family
            if 0 < _MERGED * lightest.steps_per_chunk <= case.steps_per_chunk
        ]
    return _greatest_first(found, "tokens")


@finding(
    "warning",
    "Full KV cache.",
    "In {case} on {deployment}, the engine counted {preemptions:count preemption} a round.",
    advice="More memory for the cache, a smaller type for it, or fewer requests at once would relieve it.",
    see="resources",
)
def full_cache(study: Study) -> list[Values]:
    found = [
        case.results.where | {"preemptions": max(case.medians["preemptions"], 1)}
        for case in _cases(study)
        if any(own.get("preemptions") for own in case.rounds.values())
    ]
    return _greatest_first(found, "preemptions")


def _compiled(values: Values) -> str:
    text = "{deployment} logged {compilations:count compilation} during round {round} of {case}"
    if values["counts"]:
        return fill(f"{text}, whose figures include that time.", values)
    return fill(f"{text}, so the round was measured again.", values)


@cause(
    "warning",
    "Compiled during a round.",
    _compiled,
    advice="A new server makes its first users wait for that too. Send it such requests before they come.",
)
def compiled_in_round(study: Study) -> Iterator[Values]:
    for case in study.cases:
        for number, outcome in case.rounds.items():
            compiled = [own for own in outcome.current if own.valid and own.metrics.get("compilations")]
            if outcome.accepted and compiled:
                yield case.where | {
                    "round": number,
                    "attempt": compiled[-1].attempt,
                    "compilations": compiled[-1].metrics["compilations"],
                    "counts": compiled[-1].attempt == outcome.accepted.attempt,
                }


@finding(
    "info",
    "Slow first request.",
    "After a start of {deployment}, a first request took {seconds:duration} longer than later ones.",
    advice="No round includes that time. Warm a new server up before it gets traffic.",
    listed=3,
    see="starts",
)
def slow_first_request(study: Study) -> Iterator[Values]:
    for deployment in study.deployments:
        starts = [] if deployment.plan.is_external else deployment.serving_starts
        if seconds := max((_first_extra_s(deployment, start) for start in starts), default=0):
            yield {"deployment": deployment.name, "seconds": seconds}


def _first_extra_s(deployment: DeploymentResults, start: StartRecord) -> float:
    """The greater extra time of the request that showed the server to be ready, and of its first warm-up."""
    rounds = [
        (own.accepted, ttft_ms / 1e3, own.folder, case.plan.traits.uniform)
        for case in deployment.cases
        for own in case.rounds.values()
        if own.accepted and own.accepted.start == start.id
        if (ttft_ms := own.accepted.metrics.get("p95_ttft_ms"))
    ]
    if not rounds:
        return 0
    firsts = [(start.first_token_s or 0, min(own[1] for own in rounds))]
    _, later_s, folder, is_uniform = min(rounds, key=lambda own: own[0].started_at or 0)
    with suppress(DamagedRecord):
        for path in folder.glob(f"warmup*{timings.SUFFIX}") if is_uniform else ():
            waits = [latencies_ms(one)[0] / 1e3 for one in timings.read_requests(path) if succeeded(one)]
            firsts.append((min(waits, default=0), later_s))
    extras = (first - later for first, later in firsts if first - later >= max(_LEAST_FIRST_EXTRA_S, later))
    return max(extras, default=0)


@caveat(
    "info",
    "Chosen by the engine.",
    "Where its command leaves the choice, {deployment} ran with {chosen:list}.",
    advice="Another GPU or release may choose otherwise.",
    listed=3,
    see="settings",
)
def engine_choices(study: Study) -> Iterator[Values]:
    for deployment in study.deployments:
        flags = [flag for call in calls_of(deployment) for flag in call.flags]
        stated = {usual_spelling(one.name) for one in flags if [word.text for word in one.values] != ["auto"]}
        chosen = [
            f"{flag} {value}"
            for start in deployment.serving_starts
            for facts in start.log_facts.values()
            for flag, value in facts.chosen.items()
            if flag not in stated
        ]
        if chosen:
            yield {"deployment": deployment.name, "chosen": list(dict.fromkeys(chosen))}
