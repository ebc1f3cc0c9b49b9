"""The metrics that a report shows, with their names, units and decimals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dayzero.analysis.results import CaseResults
from dayzero.analysis.wording import NONE, fixed


@dataclass(frozen=True)
class Quantity:
    metric: str
    name: str
    unit: str
    decimals: int
    divisor: float = 1
    higher_is_better: bool = False

    @property
    def title(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name

    @property
    def noun(self) -> str:
        """Its name inside a sentence."""
        return self.name[0].lower() + self.name[1:] if self.name[1].islower() else self.name

    def in_seconds(self, decimals: int = 2) -> "Quantity":
        return replace(self, unit="s", divisor=1000, decimals=decimals)

    def number(self, value: float | None) -> str:
        return NONE if value is None else fixed(value / self.divisor, self.decimals)

    def amount(self, value: float | None) -> str:
        return f"{self.number(value)} {self.unit}"

    def median(self, case: CaseResults | None) -> str:
        stat = case.stats.get(self.metric) if case else None
        return self.number(stat.median if stat else None)

    def medians(self, cases: Sequence[CaseResults]) -> dict[str, float]:
        """By deployment, of cases that are each on another."""
        return {case.deployment: stat.median for case in cases if (stat := case.stats.get(self.metric))}

    def span(self, case: CaseResults) -> str:
        stat = case.stats.get(self.metric)
        return f"{self.number(stat.min)} to {self.number(stat.max)}" if stat else NONE

    def fitted(self, cases: Sequence[CaseResults]) -> "Quantity":
        """In seconds, where milliseconds would run to five digits."""
        longest = max((case.stats[self.metric].max for case in cases if self.metric in case.stats), default=0)
        return self.in_seconds() if self.unit == "ms" and longest >= 10_000 else self


THROUGHPUT = Quantity("output_throughput", "Output throughput", "tok/s", 1, higher_is_better=True)
REQUEST_RATE = Quantity("request_throughput", "Request throughput", "req/s", 2, higher_is_better=True)
ENERGY = Quantity("joules_per_output_token", "Energy per output token", "J", 3)
CACHED = Quantity("cached_ratio", "Cached prompt", "%", 1, divisor=0.01)
SLO_RATE = Quantity("slo_max_rate", "SLO capacity", "req/s", 2, higher_is_better=True)
GOODPUT = Quantity("request_goodput", "Goodput", "req/s", 2, higher_is_better=True)

_LATENCIES = {"ttft": ("TTFT", 1), "tpot": ("TPOT", 2), "itl": ("ITL", 2), "e2el": ("E2E", 1)}
_TAIL = ("p95", "p99", "p90", "median", "mean")


def latency(statistic: str, name: str) -> Quantity:
    """Such as ("p95", "ttft")."""
    label, decimals = _LATENCIES[name]
    quantity = Quantity(f"{statistic}_{name}_ms", f"{statistic.capitalize()} {label}", "ms", decimals)
    return quantity.in_seconds() if name == "e2el" else quantity


def tail(cases: Sequence[CaseResults], name: str) -> Quantity:
    """The P95; or, where another tool did not report that, the statistic that the most cases have."""
    options = (latency(statistic, name) for statistic in _TAIL)
    return max(options, key=lambda each: sum(each.metric in case.stats for case in cases))


def headline(cases: Sequence[CaseResults]) -> list[Quantity]:
    """What the cases of one kind are judged by. A reply to media has no fixed length, so no tok/s."""
    if any(case.plan.kind == "media" for case in cases):
        return [REQUEST_RATE, latency("median", "e2el"), tail(cases, "ttft"), tail(cases, "e2el")]
    return [THROUGHPUT, *(tail(cases, name) for name in ("ttft", "tpot", "e2el"))]
