"""The score of each sample, from the output of lm-evaluation-harness."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

SampleKey = tuple[str, int, str, str, str]
"""A sample's task, number and hashes. It is equal in two runs only if both sent the same prompt."""


class SampleScore(NamedTuple):
    score: float
    replies: object


def members(by_task: Mapping[str, Any], task: str) -> Mapping[str, Any]:
    """Keep the entry of one task. A group of tasks has no entry, and stands for all that are there."""
    return {task: by_task[task]} if task in by_task else by_task


def higher_is_better(output: Mapping[str, Any], task: str, metric: str) -> bool:
    return output.get("higher_is_better", {}).get(task, {}).get(metric.partition(",")[0]) is not False


def is_finite(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def sample_scores(output: Mapping[str, Any], task: str, metric: str) -> dict[SampleKey, SampleScore]:
    """Read each sample's score. The result is empty unless every sample has one number for `metric`.

    `metric` may name a filter after a comma.
    """
    metric_name, _, filter_name = metric.partition(",")
    scores = {}
    for name, samples in members(output.get("samples", {}), task).items():
        for sample in samples:
            if sample.get("filter") != (filter_name or "none"):
                continue
            if not is_finite(score := sample.get(metric_name)):
                return {}
            hashes = sample["doc_hash"], sample["prompt_hash"], sample["target_hash"]
            scores[name, sample["doc_id"], *hashes] = SampleScore(float(score), sample["resps"])
    return scores


def is_mean(score: float, samples: Mapping[SampleKey, SampleScore]) -> bool:
    """Whether a stated score is the mean of its samples. A perplexity or a BLEU score is not."""
    total = math.fsum(sample.score for sample in samples.values())
    return bool(samples) and math.isclose(score, total / len(samples), abs_tol=1e-6)
