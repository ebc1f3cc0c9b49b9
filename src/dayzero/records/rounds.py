"""The record of one round."""

from typing import Any

from pydantic import JsonValue, SerializerFunctionWrapHandler, model_serializer, model_validator

from dayzero.records.base import Attempt, Part

Metrics = dict[str, int | float | None]
"""Under `vllm bench serve`'s key names, such as output_throughput and p95_ttft_ms."""


class SloStep(Part):
    rate: float
    met: bool
    problems: list[str] = []
    metrics: Metrics = {}


class Window(Part):
    """A slice of a soak, for showing drift."""

    start_s: float
    end_s: float
    metrics: Metrics = {}


class RoundRecord(Attempt):
    """In the file, the metrics stand at the top level beside the other fields.

    `started_at` and `ended_at` bound the measured requests, without the warm-up.
    """

    client: str = "dayzero"
    imported_from: str | None = None
    """The name of another tool's result file. Such a round has passed no gate of ours."""
    seed: int | None = None
    prompts_sha256: str | None = None
    request: dict[str, JsonValue] = {}
    """Every field sent beside the prompt: sampling parameters and extra_body."""
    steps: list[SloStep] = []
    windows: list[Window] = []
    metrics: Metrics = {}

    @model_validator(mode="before")
    @classmethod
    def _gather(cls, data: Any) -> Any:
        if not isinstance(data, dict) or "metrics" in data:
            return data
        others = {key: value for key, value in data.items() if key not in cls.model_fields}
        return data | {
            "metrics": {key: v for key, v in others.items() if v is None or type(v) in (int, float)}
        }

    @model_serializer(mode="wrap")
    def _flatten(self, handler: SerializerFunctionWrapHandler) -> dict[str, Any]:
        data: dict[str, Any] = handler(self)
        metrics: dict[str, Any] = data.pop("metrics", {})
        return data | metrics
