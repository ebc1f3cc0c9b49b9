"""Judges one deployment's scores: against those of its reference, and against each other.

No verdict is stored. Gates, reports, `compare` and `audit` all ask this module, so a new limit or another
reference takes effect without measuring again.
"""

import math
from dataclasses import dataclass, field, replace
from statistics import fmean, median
from typing import Any

from dayzero.metrics.divergence import Pair, by_text, mean_kl, p99_kl, pairs_of, top_agreement
from dayzero.metrics.fidelity_intervals import mean_interval
from dayzero.records.checks import CheckResult
from dayzero.records.fidelity_codes import CODES, OTHER_COUNT, TRUSTED, WORST, Status
from dayzero.records.manifest import PlannedFidelity
from dayzero.records.scores import Obstacle, Scores
from dayzero.study.fidelity import CHECKS, GROUP
from dayzero.wording import fill

SHARED_SERIES = {"reference": "given", "long": "long"}
"""For each check, the series that is compared with the reference's."""
AGAINST_ITSELF = {
    "decode": ("prefilled", "generated"),
    "under_load": ("generated", "under_load"),
    "cached": ("cold", "hit"),
}
"""For each check, the trusted series and the tested one."""
FLOOR_SERIES = ("plain", "swapped")
FLOOR_SERIES_OF_0_2 = ("given", "given_again")
LARGEST_SHORTFALL = 0.25
"""In nats. Two logits in half precision may swap places within this."""
NOISIEST_FLOOR = 5
"""A floor of more than this many times the limit, or what is accepted, would hide real faults."""


@dataclass(frozen=True)
class Reference:
    name: str
    scores: Scores | None
    is_itself: bool = False


@dataclass(frozen=True)
class Verdict:
    check: str
    code: str
    facts: dict[str, Any] = field(default_factory=dict)
    pairs: list[Pair] = field(default_factory=list)
    words: dict[str, Any] = field(default_factory=dict)
    """What only its sentence needs."""

    @property
    def status(self) -> Status:
        return CODES[self.code][0]

    @property
    def detail(self) -> str:
        return fill(CODES[self.code][1], self.facts | self.words)

    def result(self) -> CheckResult:
        facts = self.facts | {"code": self.code}
        return CheckResult(group=GROUP, check=self.check, status=self.status, detail=self.detail, facts=facts)


def noise_floor(scores: Scores) -> float | None:
    """The mean KL that a server's own rounding gives, in the median text.

    Another shape of the request does not show it, since many kernels then give the same bits. A swap of two
    distant tokens hardly changes what the model should predict, but changes each sum that is rounded later.
    Now and then a text does repeat the swapped words, and would set a mean alone.
    It uses neither decoding, nor load, nor a shared cache, so no fault of those can excuse itself.
    """
    names = FLOOR_SERIES_OF_0_2 if scores.is_of_0_2 else FLOOR_SERIES
    if not (pairs := pairs_of(*(scores.named(name).positions for name in names))):
        return None
    return mean_kl(pairs) if scores.is_of_0_2 else median(map(fmean, by_text(pairs, lambda pair: pair.kl)))


def judge(scores: Scores, reference: Reference, limits: PlannedFidelity) -> list[Verdict]:
    """One verdict for each check of the group."""
    return [
        against_itself(check, scores, limits)
        if check in AGAINST_ITSELF
        else _against_reference(check, scores, reference, limits)
        for check in CHECKS
    ]


def against_itself(check: str, scores: Scores, limits: PlannedFidelity) -> Verdict:
    expected, found = map(scores.named, AGAINST_ITSELF[check])
    obstacle, generated = found.obstacle or expected.obstacle, found.positions
    if check == "decode":
        drafted = scores.named("drafted")
        generated = generated + drafted.positions
        if drafted.obstacle and drafted.obstacle.status == "error":
            obstacle = obstacle or drafted.obstacle
    if obstacle:
        return Verdict(check, obstacle.status, words={"said": obstacle.reason})
    if not (pairs := pairs_of(expected.positions, found.positions)):
        return Verdict(check, "no_positions")
    verdict = _by_divergence(check, pairs, TRUSTED[check], [scores], limits)
    # Speculation that accepts too much leaves the probabilities right, and the tokens wrong.
    strays = sum((position.shortfall or 0) > LARGEST_SHORTFALL for position in generated)
    if strays and verdict.status != "fail":
        facts = verdict.facts | {"strays": strays}
        return Verdict(check, "strays", facts, pairs, {"tokens": len(generated)})
    return verdict


def _against_reference(check: str, scores: Scores, reference: Reference, limits: PlannedFidelity) -> Verdict:
    facts = {"reference": reference.name}
    if obstacle := obstacle_of(check, scores):
        return Verdict(check, obstacle.status, facts, words={"said": obstacle.reason})
    if reference.is_itself:
        return Verdict(check, "is_reference", facts | {"is_reference": True, "floor": noise_floor(scores)})
    if reference.scores is None:
        return Verdict(check, "no_reference", facts)
    if obstacle := obstacle_of(check, reference.scores):
        return Verdict(check, f"reference_{obstacle.status}", facts, words={"said": obstacle.reason})
    if check == "template":
        return _by_token_counts(scores, reference.scores, reference.name)
    # One side may have had the time for more samples, but both begin with the same.
    expected, found = (side.named(SHARED_SERIES[check]).positions for side in (reference.scores, scores))
    begin_alike = expected and found and expected[0].context == found[0].context
    if not begin_alike or scores.reference not in (None, reference.name):
        return Verdict(check, "other_tokens", facts)
    sides = [reference.scores, scores]
    verdict = _by_divergence(check, pairs_of(expected, found), reference.name, sides, limits)
    return replace(verdict, facts=facts | verdict.facts)


def obstacle_of(check: str, scores: Scores) -> Obstacle | None:
    """What keeps one side from taking part in a comparison with another deployment."""
    if check != "template":
        return scores.named(SHARED_SERIES[check]).obstacle
    obstacles = [chat.obstacle for chat in scores.chats.values() if chat.obstacle]
    if errors := [obstacle for obstacle in obstacles if obstacle.status == "error"]:
        return errors[0]
    return obstacles[0] if obstacles and len(obstacles) == len(scores.chats) else None


def _by_divergence(
    check: str, pairs: list[Pair], against: str, sides: list[Scores], limits: PlannedFidelity
) -> Verdict:
    """Pass or fail only if the whole interval of the mean is on one side of the threshold.

    The first of `sides` is trusted. Release 0.2 scored too little for an interval, so its mean decides.
    """
    floor, mean = noise_floor(sides[0]), mean_kl(pairs)
    interval = mean_interval(by_text(pairs, lambda pair: pair.kl))
    low, high = (mean, mean) if any(side.is_of_0_2 for side in sides) else interval
    accepted = 0 if check in AGAINST_ITSELF else limits.accept or 0
    threshold = max(limits.limit, accepted, limits.floor_multiple * (floor or 0))
    if low > threshold:
        code = "diverges"
    elif high <= limits.limit:
        code = "within"
    elif high <= accepted:
        code = "accepted"
    elif floor and floor > NOISIEST_FLOOR * max(limits.limit, limits.accept or 0):
        code = "too_noisy"
    else:
        code = "within" if high <= threshold else "unresolved"
    facts = {
        "mean_kl": mean,
        "mean_kl_low": interval[0],
        "mean_kl_high": interval[1],
        "p99_kl": p99_kl(pairs),
        "top_agreement": top_agreement(pairs),
        "positions": len(pairs),
        "texts": len({pair.found.text for pair in pairs}),
        "depth": max(pair.found.depth for pair in pairs),
        "floor": floor,
        "threshold": threshold,
    }
    words = {"against": against, "same_top": sum(pair.same_top for pair in pairs), "worst": _worst(pairs)}
    return Verdict(check, code, facts, pairs, words)


def _worst(pairs: list[Pair]) -> str:
    pair = max(pairs, key=lambda pair: pair.kl)
    if pair.found.before is None:
        return ""
    return WORST.format(
        before=pair.found.before,
        found=pair.found.likeliest,
        p=math.exp(pair.found.logprobs[0]),
        expected=pair.expected.likeliest,
        expected_p=math.exp(pair.expected.logprobs[0]),
    )


def _by_token_counts(scores: Scores, reference: Scores, name: str) -> Verdict:
    counts = {
        chat: (own, reference.chats[chat])
        for chat, own in scores.chats.items()
        if own.prompt_tokens and chat in reference.chats and reference.chats[chat].prompt_tokens
    }
    different = [
        OTHER_COUNT.format(chat=chat, ours=ours.prompt_tokens, theirs=theirs.prompt_tokens)
        for chat, (ours, theirs) in counts.items()
        if ours.prompt_tokens != theirs.prompt_tokens
        and not (ours.with_strict and ours.with_strict == theirs.with_strict)
    ]
    left_out = [chat for chat in scores.chats if chat not in counts]
    if not counts:
        code = "no_chats"
    elif different:
        code = "other_counts"
    else:
        code = "some_chats" if left_out else "same_counts"
    words = {"different": "; ".join(different), "left_out": left_out, "all_chats": len(scores.chats)}
    return Verdict("template", code, {"reference": name, "chats": len(counts)}, words=words)
