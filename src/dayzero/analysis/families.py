"""Which cases belong together, and who leads among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dayzero.analysis.quantities import Quantity
from dayzero.analysis.results import CaseResults, StudyResults
from dayzero.analysis.wording import duration, grouped, listing, percent, tokens
from dayzero.records.manifest import PlannedCase

MATRIX_KINDS = ("fixed", "rate", "media")


@dataclass(frozen=True)
class Family:
    """Cases that send the same requests under different loads, on any deployment."""

    name: str
    kind: str
    shape: str
    cases: list[CaseResults]

    @property
    def title(self) -> str:
        return f"{self.name} ({self.shape})" if self.shape else self.name

    @property
    def by_rate(self) -> bool:
        return any(case.plan.rate for case in self.cases)

    @property
    def axis(self) -> str:
        return "Arrival rate (req/s)" if self.by_rate else "Concurrency (requests in flight)"

    def load(self, case: CaseResults) -> float:
        """Zero when an imported case does not state it."""
        return (case.plan.rate if self.by_rate else case.plan.concurrency) or 0

    @property
    def loads(self) -> list[float]:
        """Those that were measured."""
        return sorted({self.load(case) for case in self.cases if case.accepted})

    @property
    def is_sweep(self) -> bool:
        return len(self.loads) > 1 and all(map(self.load, self.cases))

    def by_deployment(self) -> dict[str, list[CaseResults]]:
        groups = grouped(self.cases, lambda case: case.deployment)
        return {name: sorted(cases, key=self.load) for name, cases in groups.items()}


def families(study: StudyResults, *kinds: str) -> list[Family]:
    """Those with a measured case. A name that two deployments use for other requests is two families."""
    cases = (case for case in study.cases if case.plan.kind in kinds)
    groups = grouped(cases, lambda case: (case.plan.family, case.plan.kind, shape(case.plan)))
    return [Family(*key, cases) for key, cases in groups.items() if any(case.accepted for case in cases)]


def matchups(cases: Sequence[CaseResults]) -> dict[str, list[CaseResults]]:
    """By a name for it, each case as every deployment ran it. Only like is set against like."""
    groups = grouped(cases, lambda case: (case.name, shape(case.plan), load_name(case.plan)))
    namesakes = grouped(groups, lambda key: key[0])
    return {
        name if len(namesakes[name]) == 1 else f"{name} ({', '.join(filter(None, rest))})": same
        for (name, *rest), same in groups.items()
    }


def load_name(plan: PlannedCase) -> str:
    parts = (plan.rate and f"{plan.rate:g} req/s", plan.concurrency and f"C{plan.concurrency}")
    return ", ".join(part for part in parts if part)


def shape(plan: PlannedCase) -> str:
    """What a case's requests are, in a few words."""
    settings: dict[str, Any] = plan.settings
    parts = [_lengths(plan), _media(settings["media"]) if settings.get("media") is not None else ""]
    if ratio := settings.get("shared_prefix"):
        parts.append(f"{percent(ratio)} shared prefix")
    if settings.get("api") == "chat":
        parts.append("chat")
    if mix := settings.get("mix"):
        total = sum(share.get("weight", 1) for share in mix.values())
        parts.append(
            listing(f"{percent(share.get('weight', 1) / total)} {name}" for name, share in mix.items())
        )
    if seconds := settings.get("duration"):
        parts.append(f"for {duration(seconds)}")
    if limits := slo_limits(plan):
        parts.append(
            listing(f"{slo_statistic(plan).upper()} {n.upper()} ≤ {ms:g} ms" for n, ms in limits.items())
        )
    return ", ".join(filter(None, parts))


def _lengths(plan: PlannedCase) -> str:
    if not str(dataset := plan.settings.get("dataset", "random")).startswith("random"):
        return f"{dataset} prompts"
    if plan.settings.get("lengths_are_means"):
        return "varying lengths"
    if plan.input_tokens and plan.output_tokens:
        return (
            f"{tokens(plan.input_tokens)}→{'≤' * (plan.kind == 'media')}{tokens(plan.output_tokens)} tokens"
        )
    if plan.output_tokens:
        return f"{'up to ' * (plan.kind == 'media')}{tokens(plan.output_tokens)} output tokens"
    return f"{tokens(plan.input_tokens)} input tokens" if plan.input_tokens else ""


def _media(media: dict[str, Any]) -> str:
    kind = f"{media.get('frames', 16)}-frame video" if media.get("kind") == "video" else "image"
    reuse = "fresh" if media.get("fresh", True) else "repeated"
    return f"{media.get('count', 1)} × {media.get('size', 512)} px {kind}, {reuse}"


def slo_limits(plan: PlannedCase) -> dict[str, float]:
    """In milliseconds, by latency: ttft, tpot or both."""
    slo: Any = plan.settings.get("slo") or {}
    return {name: slo[f"{name}_ms"] for name in ("ttft", "tpot") if slo.get(f"{name}_ms")}


def slo_statistic(plan: PlannedCase) -> str:
    slo: Any = plan.settings.get("slo") or {}
    return f"p{slo.get('percentile', 95):g}"


@dataclass(frozen=True)
class Contest:
    """One metric of one case, on two deployments or more."""

    best: CaseResults
    margin: float
    """How far its median is from the next best, as a share of that."""
    shown: bool
    """Whether its rounds are clear of every other deployment's."""
    single: bool
    """Whether one of them has only one round, and so no range."""


def contest(cases: Sequence[CaseResults], quantity: Quantity) -> Contest | None:
    rivals = [case for case in cases if quantity.metric in case.stats]
    # Under a fixed arrival rate, throughput is what the client offered and not what the server can do.
    offered = quantity.metric.endswith("_throughput") and any(case.plan.rate for case in rivals)
    if len(rivals) < 2 or offered:
        return None
    rivals.sort(key=lambda case: case.stats[quantity.metric].median, reverse=quantity.higher_is_better)
    best, *others = (case.stats[quantity.metric] for case in rivals)
    margin = abs(best.median / others[0].median - 1) if others[0].median else float("inf")
    single = any(stat.rounds == 1 for stat in (best, *others))
    return Contest(rivals[0], margin, all(map(best.apart_from, others)), single)
