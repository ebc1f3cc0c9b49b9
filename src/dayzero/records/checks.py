"""The record of one group of checks."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import JsonValue, ValidationError

from dayzero.records.base import Attempt, DamagedRecord, Part
from dayzero.records.privacy import Answer, Mark, Public


class CheckResult(Part):
    group: Public
    check: Public
    status: Literal["pass", "fail", "error", "skipped"]
    """`fail`: the server or the model did wrong. `error`: the check could not be carried out."""
    detail: Answer = ""
    fault: Literal["serving", "answer"] | None = None
    retest_of: Public | None = None
    prompt: Answer | None = None
    reply: Answer | None = None
    """The prompt and the reply, shortened for showing. The evidence file has them whole."""
    evidence: Public | None = None
    """A file in the attempt's folder."""
    ttft_ms: float | None = None
    e2e_ms: float | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    facts: Annotated[dict[str, JsonValue], Mark.ANSWER] = {}
    """By group. reasoning: mode, repeats, correct (e2e_ms is their median). recall: tier, seed, depths,
    local_tokens, template_tokens, counted_by. accuracy: task, metric, score, stderr, threshold, samples,
    lm_eval. agreement: output (the whole greedy text), and once compared reference and shared_characters."""


class ChecksRecord(Attempt):
    results: list[CheckResult] = []


class EvidenceFile(Part):
    """A JSON file in the attempt's folder, from which results can be derived again."""

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            raise DamagedRecord(f"{path} is missing") from None
        except ValidationError as error:
            raise DamagedRecord(f"{path} is damaged: {error.errors()[0]['msg']}") from None
