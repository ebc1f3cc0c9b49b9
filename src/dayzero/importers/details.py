"""The per-request timings that `--save-detailed` and `--output-details` add to a result."""

import math
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from dayzero.records.base import Part, Record
from dayzero.records.privacy import Id, Public, Setting
from dayzero.records.rounds import Metrics

ORIGIN = "origin.json"
_PERCENTILES = {"median": 50, "p90": 90, "p95": 95, "p99": 99}
_Seconds = Annotated[float, Field(ge=0, le=1e9)]


class Details(Part):
    """Times in seconds, with one entry for each request. The generated texts are not imported."""

    ttfts: list[_Seconds]
    itls: list[list[_Seconds]] | None = None
    latencies: list[_Seconds] | None = None
    output_lens: list[Annotated[int, Field(ge=0, le=10**9)]] | None = None

    @model_validator(mode="after")
    def _require_equal_lengths(self) -> Self:
        if any(values is not None and len(values) != len(self.ttfts) for _, values in self):
            raise ValueError("the lists of timings differ in length")
        return self

    def statistics(self) -> dict[str, float]:
        """Every latency statistic, defined as the client that took these timings defines it."""
        gaps = self.itls or []
        latencies = self.latencies or [
            first + math.fsum(rest) for first, rest in zip(self.ttfts, gaps, strict=False)
        ]
        requests = zip(self.ttfts, latencies, self.output_lens or [], strict=False)
        samples = {
            "ttft": self.ttfts,
            "tpot": [(end - first) / (tokens - 1) for first, end, tokens in requests if tokens > 1],
            "itl": [gap for request in gaps for gap in request],
            "e2el": latencies,
        }
        found: dict[str, float] = {}
        for quantity, values in samples.items():
            if values:
                statistics = {name: float(np.percentile(values, rank)) for name, rank in _PERCENTILES.items()}
                statistics |= {"mean": float(np.mean(values)), "std": float(np.std(values))}
                found |= {f"{name}_{quantity}_ms": value * 1000 for name, value in statistics.items()}
        return found


class Origin(Record):
    """What an imported round was made from. It is stored in the attempt's folder."""

    fingerprint: Id
    model: Setting | None = None
    stated: Metrics
    details: Details | None = None
    computed: dict[Public, float] = {}
    """Computed exactly from the details. The file's own figures agree with these only within rounding."""

    def contradicted(self) -> set[str]:
        """The quantities, such as tpot, for which the file's figures and its timings disagree."""
        return {
            key.split("_")[1]
            for key, value in self.computed.items()
            if not math.isclose(self.stated.get(key) or value, value, rel_tol=1e-3, abs_tol=0.01)
        }

    def metrics(self) -> Metrics:
        """The file's own figures, and those that follow exactly from them or from its timings."""
        doubted = self.contradicted()
        supported = {key: value for key, value in self.computed.items() if key.split("_")[1] not in doubted}
        metrics: Metrics = {**supported, **self.stated}
        for key, value in self.stated.items():
            if key.startswith("p50_"):
                metrics.setdefault(key.replace("p50", "median"), value)
        for rate, total in ("output_throughput", "total_output_tokens"), ("request_throughput", "completed"):
            count, duration = metrics.get(total), metrics.get("duration")
            if count and duration:
                metrics.setdefault(rate, count / duration)
        return metrics
