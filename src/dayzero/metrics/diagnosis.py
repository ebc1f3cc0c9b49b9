"""The metrics that say where a round's time went."""

from pathlib import Path

import numpy as np

from dayzero.metrics.chunks import time_within
from dayzero.metrics.requests import known
from dayzero.metrics.timeline import Timeline
from dayzero.records import timings
from dayzero.records.rounds import Metrics


def diagnosis_metrics(path: Path) -> Metrics:
    """Compute them from a raw file. Another client's times cannot tell its own delays from the server's."""
    if timings.read_header(path).client != "dayzero":
        return {}
    timeline = Timeline.read(path)
    rows, stall_us = timeline.rows, timeline.stall_us
    if not rows.size:
        return {}
    metrics: Metrics = {
        "tokens_per_chunk": float(rows["tokens"].sum() / rows["chunks"].sum()),
        "prefill_stall_ratio": timeline.stall_share,
        "prefill_stall_ms": stall_us and stall_us / 1e3,
        "freezes": len(timeline.freezes),
    }
    if timeline.running_cap:
        metrics["running_cap"] = timeline.running_cap
        metrics["capped_ratio"] = float(
            np.diff(timeline.held).sum() / (rows["last"].max() - rows["sent"].min())
        )
    if timeline.freezes.size:
        metrics["longest_freeze_ms"] = float(np.diff(timeline.freezes).max() / 1e3)
        before_first = time_within(timeline.freezes, rows["sent"], rows["first"])
        per_token = time_within(timeline.freezes, rows["first"], rows["last"]) / np.maximum(
            rows["tokens"] - 1, 1
        )
        for latency, frozen_us in ("ttft", before_first), ("tpot", per_token):
            if (unfrozen := known(rows[latency] - frozen_us)).size:
                metrics[f"p95_unfrozen_{latency}_ms"] = float(np.percentile(unfrozen, 95) / 1e3)
    return metrics
