"""The catalogue of metrics: the label, unit and direction of each one."""

import re
from dataclasses import dataclass, replace

from dayzero.wording import NONE, fixed


@dataclass(frozen=True)
class Metric:
    key: str
    """Its name in records, frames and CSV files."""
    label: str
    unit: str = ""
    """The unit in which it is shown."""
    decimals: int = 0
    divisor: float = 1
    """A stored value divided by this is in `unit`."""
    higher_is_better: bool | None = None
    """None where neither direction is better, as for a temperature."""
    zero: str = ""
    """What is shown in place of a stored 0 that is no measurement."""

    @property
    def title(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit else self.label

    @property
    def noun(self) -> str:
        """The label for use inside a sentence: in lower case, unless it starts with an abbreviation."""
        if self.label[1:2].islower():
            return self.label[0].lower() + self.label[1:]
        return self.label

    def number(self, value: float | None) -> str:
        """Format a stored value as tables show it, in this metric's unit."""
        if value == 0 and self.zero:
            return self.zero
        return NONE if value is None else fixed(value / self.divisor, self.decimals)

    def amount(self, value: float | None) -> str:
        """Format a stored value with its unit."""
        if value == 0 and self.zero:
            return self.zero
        return f"{self.number(value)} {self.unit}".rstrip()

    def in_seconds(self, decimals: int = 2) -> "Metric":
        """The same latency, shown in seconds."""
        return replace(self, unit="s", divisor=1000, decimals=decimals)

    def in_milliseconds(self, decimals: int = 1) -> "Metric":
        return replace(self, unit="ms", divisor=1, decimals=decimals)


_HIGHER, _LOWER = True, False
_MIB_PER_GIB = 1024
_PERCENT = 0.01

_METRICS = (
    Metric("output_throughput", "Output throughput", "tok/s", 1, higher_is_better=_HIGHER),
    Metric("input_throughput", "Input throughput", "tok/s", 1, higher_is_better=_HIGHER),
    Metric("request_throughput", "Request throughput", "req/s", 2, higher_is_better=_HIGHER),
    Metric("total_token_throughput", "Total token throughput", "tok/s", 1, higher_is_better=_HIGHER),
    Metric("steady_output_throughput", "Steady output throughput", "tok/s", 1, higher_is_better=_HIGHER),
    Metric("steady_request_throughput", "Steady request throughput", "req/s", 2, higher_is_better=_HIGHER),
    Metric("request_goodput", "Goodput", "req/s", 2, higher_is_better=_HIGHER),
    Metric("slo_max_rate", "SLO capacity", "req/s", 2, higher_is_better=_HIGHER, zero="none confirmed"),
    Metric("slo_upper_rate", "Lowest rate that missed the SLO", "req/s", 2),
    Metric("search_output_tokens", "Output tokens of the whole search"),
    Metric("completed", "Completed", higher_is_better=_HIGHER),
    Metric("completed_without_text", "Replies without text", higher_is_better=_LOWER),
    Metric("failed", "Failed requests", higher_is_better=_LOWER),
    Metric("failure_ratio", "Failed share", "%", 1, _PERCENT, _LOWER),
    Metric("duration", "Duration", "s", 1, higher_is_better=_LOWER),
    Metric("total_input_tokens", "Input tokens of the round"),
    Metric("total_output_tokens", "Output tokens of the round"),
    Metric("max_concurrent_requests", "Most requests in flight"),
    Metric("cached_ratio", "Cached prompt", "%", 1, _PERCENT),
    Metric("ideal_cached_ratio", "Ideal cached prompt", "%", 1, _PERCENT),
    Metric("max_cached_shortfall", "Largest shortfall of a request's hits", "tokens"),
    Metric("dropped", "Dropped as too long"),
    Metric("sessions", "Sessions"),
    Metric("max_concurrent_sessions", "Most sessions under way"),
    Metric("p99_schedule_lag_ms", "P99 lag behind the schedule", "ms", 2, higher_is_better=_LOWER),
    Metric("p95_client_lag_ms", "P95 client lag", "ms", 2, higher_is_better=_LOWER),
    Metric("p95_chunk_lag_ms", "P95 chunk lag", "ms", 2, higher_is_better=_LOWER),
    Metric("ttft_drift_ratio", "Drift of median TTFT", "%", 1, _PERCENT),
    Metric("tpot_drift_ratio", "Drift of median TPOT", "%", 1, _PERCENT),
    Metric("e2el_drift_ratio", "Drift of median E2E", "%", 1, _PERCENT),
    Metric("spec_acceptance_length", "Acceptance length", "tokens", 2, higher_is_better=_HIGHER),
    Metric("spec_acceptance_rate", "Drafts accepted", "%", 1, _PERCENT, _HIGHER),
    Metric("spec_decode_num_drafts", "Verification steps"),
    Metric("spec_decode_draft_tokens", "Tokens drafted"),
    Metric("spec_decode_accepted_tokens", "Drafted tokens accepted"),
    Metric("prefill_stall_ratio", "Decode time lost to prefills", "%", 1, _PERCENT, _LOWER),
    Metric("prefill_stall_ms", "Typical stall", "ms", 1, higher_is_better=_LOWER),
    Metric("freezes", "Freezes", higher_is_better=_LOWER),
    Metric("longest_freeze_ms", "Longest freeze", "ms", higher_is_better=_LOWER),
    Metric("running_cap", "Cap on running requests"),
    Metric("capped_ratio", "Time at the cap", "%", 1, _PERCENT),
    Metric("tokens_per_chunk", "Tokens in a chunk", decimals=2),
    Metric("compilations", "Compilations in the round"),
    Metric("cards_used", "Cards in use"),
    Metric("energy_j", "Energy", "J", higher_is_better=_LOWER),
    Metric("joules_per_output_token", "Energy per output token", "J", 3, higher_is_better=_LOWER),
    Metric("mean_total_power_w", "Mean power of all cards", "W"),
    Metric("mean_card_utilization_percent", "One card: mean utilisation", "%"),
    Metric("min_card_clock_mhz", "One card: lowest clock", "MHz"),
    Metric("peak_card_utilization_percent", "One card: utilisation", "%"),
    Metric("peak_card_memory_mib", "One card: memory", "GiB", 2, _MIB_PER_GIB),
    Metric("peak_card_power_w", "One card: power", "W"),
    Metric("peak_card_temperature_c", "One card: temperature", "°C"),
    Metric("peak_total_memory_mib", "All cards together: memory", "GiB", 2, _MIB_PER_GIB),
    Metric("peak_total_power_w", "All cards together: power", "W"),
    Metric("mean_server_cpu_percent", "Server CPU, mean of a round", "% of one core"),
    Metric("host_other_cpu_percent", "Other load on the host", "% of one core"),
    Metric("host_cores", "Cores of the host"),
    Metric("host_steal_percent", "Stolen CPU time", "%", 1),
    Metric("host_calibration_ms", "Time of the host's calibration", "ms", 2),
    Metric("peak_server_memory_mib", "Server memory", "GiB", 2, _MIB_PER_GIB),
    Metric("peak_running_requests", "Requests running"),
    Metric("peak_waiting_requests", "Requests waiting"),
    Metric("peak_cache_usage", "KV cache in use", "%", 1, _PERCENT),
    Metric("preemptions", "Preemptions in one round"),
)
METRICS = {entry.key: entry for entry in _METRICS}
"""Every metric except the latency statistics, whose keys follow a pattern such as p95_ttft_ms."""

_LATENCIES = {
    "ttft": ("TTFT", 1),
    "first_turn_ttft": ("TTFT of first turns", 1),
    "later_turn_ttft": ("TTFT of later turns", 1),
    "unfrozen_ttft": ("TTFT less freezes", 1),
    "tpot": ("TPOT", 2),
    "unfrozen_tpot": ("TPOT less freezes", 2),
    "itl": ("ITL", 2),
    "e2el": ("E2E", 1),
    "first_chunk": ("time to the first chunk", 1),
    "first_answer": ("time to the first answer token", 1),
}
_LATENCY_KEY = re.compile(rf"(?:(mean|median|std|max|p\d+(?:\.\d+)?)_)?({'|'.join(_LATENCIES)})_ms")
POSITION_PREFIX = "spec_acceptance_rate_at_"
"""Followed by a position N: the share of verification steps that accepted token N of their draft."""
_POSITION_KEY = re.compile(rf"{POSITION_PREFIX}(\d+)")


def is_metric(key: str) -> bool:
    """Whether a round can have a metric with this key."""
    # Without a statistic, as in ttft_ms, the key belongs to one request and not to a round.
    latency = _LATENCY_KEY.fullmatch(key)
    return bool(latency[1] if latency else key in METRICS or _POSITION_KEY.fullmatch(key))


def metric(key: str) -> Metric:
    """Describe a metric, or one request's latency such as ttft_ms. An unknown key is its own label."""
    if key in METRICS:
        return METRICS[key]
    if match := _LATENCY_KEY.fullmatch(key):
        statistic, latency = match.groups("")
        name, decimals = _LATENCIES[latency]
        label = f"{statistic.capitalize()} {name}".strip()
        described = Metric(key, label, "ms", decimals, higher_is_better=_LOWER)
        return described.in_seconds() if latency == "e2el" else described
    if match := _POSITION_KEY.fullmatch(key):
        return Metric(key, f"Accepted at position {match[1]}", "%", 1, _PERCENT)
    return Metric(key, key, decimals=2)
