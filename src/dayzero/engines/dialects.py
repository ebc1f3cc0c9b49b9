"""Wire facts of each engine. A new engine is one more row.

The rows hold for vLLM 0.30.0, SGLang 1.0.1 and llama.cpp b9222; tests/cluster/test_engines.py checks them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Dialect:
    health: str = "/v1/models"
    version: tuple[str, str] | None = None
    """A route, and the key of its answer that holds the engine's version."""
    tokenize_field: str | None = None
    """The field that carries the text to /tokenize, where there is such a route."""
    reset_cache: str | None = None
    effort_in_template: bool = False
    """Whether reasoning_effort goes inside chat_template_kwargs, and not at the top of the request."""
    gauges: Mapping[str, str] = field(default_factory=dict)
    """Prometheus name: ours."""


DIALECTS = {
    "vllm": Dialect(
        health="/health",
        version=("/version", "version"),
        tokenize_field="prompt",
        reset_cache="/reset_prefix_cache",
        effort_in_template=True,
        gauges={
            "vllm:num_requests_running": "running",
            "vllm:num_requests_waiting": "waiting",
            "vllm:kv_cache_usage_perc": "cache_usage",
            "vllm:num_preemptions_total": "preemptions",
        },
    ),
    "sglang": Dialect(
        health="/health",
        version=("/server_info", "version"),
        tokenize_field="prompt",
        reset_cache="/flush_cache",
        gauges={
            "sglang:num_running_reqs": "running",
            "sglang:num_queue_reqs": "waiting",
            "sglang:token_usage": "cache_usage",
            "sglang:num_retracted_requests_total": "preemptions",
        },
    ),
    "llama.cpp": Dialect(
        health="/health",
        version=("/props", "build_info"),
        tokenize_field="content",
        effort_in_template=True,
        gauges={"llamacpp:requests_processing": "running", "llamacpp:requests_deferred": "waiting"},
    ),
    "openai": Dialect(),
}
