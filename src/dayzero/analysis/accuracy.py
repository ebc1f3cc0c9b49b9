"""Compares the accuracy of deployments sample by sample.

Two deployments of one model get mostly the same samples right. Only the samples on which they differ say
anything, so a paired interval is much narrower than the two standard errors suggest.
"""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations
from typing import TYPE_CHECKING, Any

import pandas as pd
from scipy import stats

from dayzero.analysis.results import Outcome
from dayzero.metrics.accuracy import SampleKey, SampleScore, higher_is_better, is_mean, sample_scores
from dayzero.records.checks import ChecksRecord

if TYPE_CHECKING:
    from dayzero.analysis.study import Study

Samples = dict[SampleKey, SampleScore]

_CONFIDENCE = 0.95
_FALSE_DISCOVERY_RATE = 0.05
_NAME_COLUMNS = ["baseline", "candidate", "task", "metric"]
_NUMBER_COLUMNS = {
    "samples": "int64",
    "unpaired": "int64",
    "baseline_score": "float64",
    "candidate_score": "float64",
    "gained": "Int64",
    "lost": "Int64",
    "same_replies": "Int64",
    "difference": "float64",
    "low": "float64",
    "high": "float64",
    "p_value": "float64",
}


def accuracy_comparisons_frame(study: Study) -> pd.DataFrame:
    by_score: dict[tuple[str, str], dict[str, Samples]] = defaultdict(dict)
    directions = {}
    scored = [deployment for deployment in study.deployments if "accuracy" in deployment.groups]
    for deployment in scored if len(scored) > 1 else []:  # one alone needs no evidence to be read
        for task, metric, score, output in _scores(deployment.groups["accuracy"]):
            samples = sample_scores(output, task, metric)
            by_score[task, metric][deployment.name] = samples if is_mean(score, samples) else {}
            directions[task, metric] = higher_is_better(output, task, metric)

    rows = [
        dict(zip(_NAME_COLUMNS, (baseline, candidate, *score), strict=True))
        | compare_samples(samples[baseline], samples[candidate])
        for score, samples in by_score.items()
        for baseline, candidate in combinations(samples, 2)
    ]
    frame = pd.DataFrame(rows, columns=[*_NAME_COLUMNS, *_NUMBER_COLUMNS]).astype(_NUMBER_COLUMNS)
    tested = frame.dropna(subset="p_value").groupby(["baseline", "candidate"])["p_value"]
    adjusted = tested.transform(stats.false_discovery_control).reindex(frame.index)
    is_better = (frame["difference"] > 0) == [directions[row["task"], row["metric"]] for row in rows]
    is_unresolved = (adjusted > _FALSE_DISCOVERY_RATE) | ((frame["low"] <= 0) & (frame["high"] >= 0))
    verdicts = is_better.map({True: "better", False: "worse"}).astype(object)
    verdicts = verdicts.mask(is_unresolved, "unresolved").mask(frame["difference"].isna(), "not compared")
    return frame.assign(verdict=verdicts)


def _scores(outcome: Outcome[ChecksRecord]) -> Iterator[tuple[str, str, float, dict[str, Any]]]:
    """Yield each score's task, metric and value, with lm-eval's output. That is empty if it is damaged."""
    if not outcome.accepted:
        return
    for path in sorted(outcome.folder.glob("evidence/*.json")):
        output = {}
        with suppress(ValueError):
            output = json.loads(path.read_bytes())
        for result in outcome.accepted.results:
            score = result.facts.get("score")
            if result.evidence == f"evidence/{path.name}" and isinstance(score, int | float):
                yield str(result.facts["task"]), str(result.facts["metric"]), score, output


def compare_samples(baseline: Samples, candidate: Samples) -> dict[str, Any]:
    """Subtract the baseline's score from the candidate's, over the samples with the same prompt in both."""
    pairs = [(baseline[key], candidate[key]) for key in baseline if key in candidate]
    counts = {"samples": len(pairs), "unpaired": len(baseline) + len(candidate) - 2 * len(pairs)}
    if len(pairs) < 2:
        return counts
    before = [one.score for one, _ in pairs]
    after = [other.score for _, other in pairs]
    gained = sum(other.score > one.score for one, other in pairs)
    lost = sum(other.score < one.score for one, other in pairs)
    if {*before, *after} <= {0, 1}:
        low, high, p_value = _paired_shares(gained, lost, len(pairs))
    else:
        low, high, p_value = _paired_means(before, after)
    return counts | {
        "baseline_score": math.fsum(before) / len(pairs),
        "candidate_score": math.fsum(after) / len(pairs),
        "gained": gained,
        "lost": lost,
        "same_replies": sum(one.replies == other.replies for one, other in pairs),
        "difference": (math.fsum(after) - math.fsum(before)) / len(pairs),
        "low": low,
        "high": high,
        "p_value": p_value,
    }


def _paired_shares(gained: int, lost: int, samples: int) -> tuple[float, float, float]:
    """Bonett and Price's interval, which keeps a width when no sample differs, and McNemar's exact test."""
    up = (gained + 1) / (samples + 2)
    down = (lost + 1) / (samples + 2)
    error = math.sqrt((up + down - (up - down) ** 2) / (samples + 2))
    low, high = stats.norm.interval(_CONFIDENCE, up - down, error)
    p_value = stats.binomtest(gained, gained + lost).pvalue if gained + lost else 1.0
    return max(float(low), -1), min(float(high), 1), float(p_value)


def _paired_means(before: list[float], after: list[float]) -> tuple[float, float, float]:
    """The paired t-test. Differences that are all equal give no interval."""
    if len({other - one for one, other in zip(before, after, strict=True)}) == 1:
        return math.nan, math.nan, 1.0
    test = stats.ttest_rel(after, before)
    low, high = test.confidence_interval(_CONFIDENCE)
    return float(low), float(high), float(test.pvalue)
