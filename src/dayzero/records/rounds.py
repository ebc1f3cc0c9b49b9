"""The record of one round."""

from typing import Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, computed_field, model_serializer, model_validator

from dayzero.records.base import Attempt, Noted, Part
from dayzero.records.privacy import Fields, Public, Said, Setting

Metrics = dict[Public, int | float | None]
"""Under `vllm bench serve`'s key names, such as output_throughput and p95_ttft_ms."""


class SloStep(Noted):
    """One rate that a search tried. Its problems say why it did not meet the objective."""

    rate: float
    met: bool
    unresolved: bool = False
    """It showed neither that the objective holds nor that it does not."""
    metrics: Metrics = {}

    @property
    def outcome(self) -> str:
        if self.met:
            return "met"
        return "unresolved" if self.unresolved else "missed"


class Window(Part):
    """A slice of a soak, for showing drift."""

    start_s: float
    end_s: float
    metrics: Metrics = {}


class WarmupAnswer(Part):
    """The server's answer to a warm-up request that asks about a picture or other media."""

    answer: Said
    right: bool


class RoundRecord(Attempt):
    """One attempt at a round. In the file, the metrics are at the top level beside the other fields.

    `started_at` and `ended_at` bound the measured requests, without the warm-up.
    """

    definitions: int = 1
    """The version of the rules that gave its metrics and its verdict; see records/definitions.py."""
    judged_from: int | None = None
    """Of 0.2, which copied an attempt to judge it by other limits: the attempt that measured it."""
    counts_are_wrong: bool = False
    """The warm-up's token counts were all wrong, so later rounds of the case would be invalid too."""
    client: Public = "dayzero"
    imported_from: Setting | None = None
    """The name of another tool's result file. Such a round has passed no gate of ours."""
    imported_columns: dict[Literal["start_group", "date", "engine_version"], Public] = Field(
        {}, exclude_if=lambda columns: not columns
    )
    """What an imported rounds.csv says of the round, where a measured one has the record of its start."""
    seed: int | None = None
    prompts: Public | None = None
    """How the prompts were sent: ids, text, media, dataset, or several of these joined by +."""
    prompts_sha256: Public | None = None
    request: Fields = {}
    """Every field sent beside the prompt: sampling parameters and extra_body."""
    steps: list[SloStep] = []
    windows: list[Window] = []
    kinds: dict[Public, Metrics] = {}
    """The metrics of each kind of request in a soak's mix."""
    warmup_answers: list[WarmupAnswer] = []
    metrics: Metrics = {}

    @property
    def has_own_text(self) -> bool:
        """Whether it sent the text of a data set or a log."""
        return self.prompts == "dataset"

    @property
    def measured_in(self) -> int:
        return self.judged_from or self.attempt

    @computed_field(alias="doubts")
    def doubt_sentences(self) -> list[dict[str, Any]]:
        return [
            {"code": note.code, "text": note.text, "metrics": note.doubted_metrics} for note in self.doubts
        ]

    @model_validator(mode="before")
    @classmethod
    def _collect_metrics(cls, data: Any) -> Any:
        if not isinstance(data, dict) or "metrics" in data:
            return data
        fields = cls.model_fields  # slow to look up, and a record has a hundred keys
        numbers = (key for key, value in data.items() if value is None or type(value) in (int, float))
        return data | {"metrics": {key: data[key] for key in numbers if key not in fields}}

    @model_serializer(mode="wrap")
    def _flatten_metrics(self, handler: SerializerFunctionWrapHandler) -> dict[str, Any]:
        data: dict[str, Any] = handler(self)
        metrics: dict[str, Any] = data.pop("metrics", {})
        return data | metrics
