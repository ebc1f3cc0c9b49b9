"""Checks the stored scores of the group `fidelity` against their attempt's record and the study.

No verdict is stored. The audit derives them from these scores when it builds the tables and pages again.
"""

import math
from collections.abc import Iterator
from pathlib import Path

from dayzero.checks.fidelity.chats import CHATS
from dayzero.checks.fidelity.run import receipt
from dayzero.publishing.audits.outcome import Audit
from dayzero.publishing.audits.values import check_differences
from dayzero.records.checks import CheckResult
from dayzero.records.scores import MOST_PROBABILITY, SCORES, SERIES, SERIES_OF_0_2, Scores
from dayzero.study.fidelity import CHECKS, Fidelity


def fidelity_problems(
    settings: Fidelity, folder: Path, results: list[CheckResult], audit: Audit
) -> Iterator[str]:
    if not (folder / SCORES).is_file():
        yield f"{SCORES} is missing"
        return
    scores = Scores.read(folder / SCORES)
    is_withheld = scores.private and scores.withheld
    left_out = ["facts"] if is_withheld else []  # they have the digest of the log-probabilities
    if len(results) != 1 or check_differences(results[0], receipt(scores), audit, left_out):
        yield f"{SCORES} does not hold the scores that this attempt recorded"
    if tuple(scores.series) not in (SERIES, SERIES_OF_0_2) or tuple(scores.chats) != tuple(CHATS):
        yield f"{SCORES} has other series or chats than the group takes"
    if scores.private != (settings.texts is not None):
        yield f"{SCORES} and the study disagree on whose texts were scored"
    given = scores.named("given")
    if not given.obstacle and len(given.positions) < settings.positions:
        yield f"{SCORES} has {len(given.positions)} positions, which are fewer than the settings give"
    for name, series in scores.series.items():
        lists = [position.logprobs for position in series.positions]
        if not all(_is_top_list(logprobs, settings.top) for logprobs in lists):
            yield f"the series {name} of {SCORES} holds a list that is no top of a distribution"
    if is_withheld:
        audit.skip("the divergences of single positions in {}, since the texts are private", "fidelity run")
    elif any(position.kl is not None for series in scores.series.values() for position in series.positions):
        yield f"{SCORES} states divergences, which must follow from its log-probabilities"
    audit.checked["check"] += len(CHECKS)


def _is_top_list(logprobs: list[float], top: int) -> bool:
    is_ordered = logprobs == sorted(logprobs, reverse=True)
    return is_ordered and len(logprobs) <= top and math.fsum(map(math.exp, logprobs)) <= MOST_PROBABILITY
