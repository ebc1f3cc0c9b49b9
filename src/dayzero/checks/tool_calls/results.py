"""Turns the verdicts into the group's check results. No text of a request or of a reply goes into them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from scipy.stats import binomtest

from dayzero.records.checks import CheckResult
from dayzero.records.tool_calls import CAUSES, EVIDENCE, GROUP, OWN, RATES, SERVING, Rate, Trial
from dayzero.study.check_settings import ToolCalls
from dayzero.wording import listing

SIGNIFICANCE = 0.01
"""The highest probability that `streaming` fails a correct server."""
_FAULTS: dict[str | None, str] = {"server": "serving", "parser": "serving", "model": "answer"}
"""The fault of a failed rate, if more than half of its misses have it."""


def results_of(trials: Sequence[Trial], settings: ToolCalls) -> list[CheckResult]:
    return [_parser(trials), _streaming(trials), *(_rate(rate, trials, settings.threshold) for rate in RATES)]


def _result(check: str, status: Any, detail: str, **more: Any) -> CheckResult:
    return CheckResult(group=GROUP, check=check, status=status, detail=detail, evidence=EVIDENCE, **more)


def _parser(trials: Sequence[Trial]) -> CheckResult:
    """Fails on one fault that is proved to be the parser's or the server's, whatever the model got wrong."""
    verdicts = [exchange.verdict for trial in trials for exchange in trial.exchanges().values()]
    unanswered = sum(verdict.cause == "not_answered" for verdict in verdicts)
    faults = [verdict for verdict in verdicts if verdict.blame in SERVING]
    blames = Counter(verdict.blame for verdict in verdicts)
    facts = {
        "requests": len(verdicts),
        "serving_faults": len(faults),
        "model_faults": blames["model"],
        "unknown_faults": blames["unknown"] - unanswered,
        "unanswered": unanswered,
    }
    others = f"the model's faults: {facts['model_faults']:,}; of unknown origin: {facts['unknown_faults']:,}"
    if faults:
        counts = Counter(str(verdict.cause) for verdict in faults).most_common()
        causes = listing((f"{CAUSES.get(cause, cause)} ({number:,})" for cause, number in counts), 3)
        detail = f"{len(faults):,} of {len(verdicts):,} requests were served wrongly: {causes}"
        return _result("parser", "fail", f"{detail}; {others}", fault="serving", facts=facts)
    if unanswered:
        detail = (
            f"{unanswered:,} of {len(verdicts):,} requests got no answer or were not admitted; "
            "check the key, the url and the server's log, or lower the concurrency"
        )
        return _result("parser", "error", detail, facts=facts)
    if not any("declared" in verdict.marks for verdict in verdicts):
        return _result("parser", "skipped", f"no reply had a call; {others}", facts=facts)
    return _result("parser", "pass", f"no serving fault in {len(verdicts):,} requests; {others}", facts=facts)


def _streaming(trials: Sequence[Trial]) -> CheckResult:
    """McNemar's exact test. The model does not know whether it is streamed, so only serving can differ."""
    pairs = [(trial.streamed.verdict.cause, trial.unstreamed.verdict.cause) for trial in trials]
    pairs = [pair for pair in pairs if "not_answered" not in pair]
    if not any(None in pair for pair in pairs):
        return _result("streaming", "skipped", "no question was answered rightly in either mode")
    only_streamed = sum(streamed is not None and unstreamed is None for streamed, unstreamed in pairs)
    only_unstreamed = sum(streamed is None and unstreamed is not None for streamed, unstreamed in pairs)
    differing = only_streamed + only_unstreamed
    p_value = float(binomtest(only_streamed, differing).pvalue) if differing else 1.0
    detail = (
        f"of {len(pairs):,} questions, {only_streamed:,} failed only when streamed, "
        f"and {only_unstreamed:,} only when not (p = {p_value:.2g})"
    )
    facts = {"only_streamed": only_streamed, "only_unstreamed": only_unstreamed, "p_value": p_value}
    if p_value < SIGNIFICANCE:
        return _result("streaming", "fail", detail, fault="serving", facts=facts)
    return _result("streaming", "pass", detail, facts=facts)


def _rate(rate: Rate, trials: Sequence[Trial], threshold: float) -> CheckResult:
    """Judge each source and mode apart.

    A question's two replies are not independent, so one interval over both modes would be too narrow.
    """
    counted = defaultdict(list)
    for trial in trials:
        for mode, exchange in trial.exchanges().items():
            if rate in exchange.verdict.marks:
                counted[OWN if trial.question.kind == OWN else "generated", mode].append(exchange.verdict)
    parts, phrases, misses = [], [], []
    for (source, mode), verdicts in sorted(counted.items()):
        right = sum(verdict.marks[rate] for verdict in verdicts)
        low, high = map(float, binomtest(right, len(verdicts)).proportion_ci(method="wilson"))
        parts.append(
            {"source": source, "mode": mode, "right": right, "total": len(verdicts), "low": low, "high": high}
        )
        name = f"own {mode}" if source == OWN else mode
        phrases.append(f"{name} {right:,} of {len(verdicts):,} ({low:.1%} to {high:.1%})")
        if right / len(verdicts) < threshold:
            misses += [verdict for verdict in verdicts if not verdict.marks[rate]]
    if not parts:
        return _result(rate, "skipped", "no reply counts in this rate")
    detail = f"{RATES[rate]}: {', '.join(phrases)}; threshold {threshold * 100:g}%"
    facts = {"parts": parts, "threshold": threshold}
    if not misses:
        return _result(rate, "pass", detail, facts=facts)
    faults = Counter(_FAULTS.get(verdict.blame) for verdict in misses)
    [(fault, number)] = faults.most_common(1)
    return _result(rate, "fail", detail, fault=fault if number > len(misses) / 2 else None, facts=facts)
