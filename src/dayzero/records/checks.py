"""The record of one group of checks."""

from typing import Literal

from pydantic import JsonValue

from dayzero.records.base import Attempt, Part


class CheckResult(Part):
    group: str
    check: str
    status: Literal["pass", "fail", "error", "skipped"]
    """`fail`: the server or the model did wrong. `error`: the check could not be carried out."""
    detail: str = ""
    fault: Literal["serving", "answer"] | None = None
    retest_of: str | None = None
    prompt: str | None = None
    reply: str | None = None
    """The prompt and the reply, shortened for showing. The evidence file has them whole."""
    evidence: str | None = None
    """A file in the attempt's folder."""
    ttft_ms: float | None = None
    e2e_ms: float | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    facts: dict[str, JsonValue] = {}
    """By group. reasoning: mode, repeats, correct (e2e_ms is their median). recall: tier, seed, depths,
    local_tokens, template_tokens, counted_by. accuracy: task, metric, score, stderr, threshold, samples,
    lm_eval. agreement: output (the whole greedy text), and once compared reference and shared_characters."""


class ChecksRecord(Attempt):
    results: list[CheckResult] = []
