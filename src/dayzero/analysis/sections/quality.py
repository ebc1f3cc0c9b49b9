"""The groups of checks that give figures too: reasoning modes, recall, accuracy and agreement."""

from collections.abc import Callable, Iterator, Sequence
from statistics import median

from dayzero.analysis.document import (
    Block,
    Cell,
    Chart,
    Column,
    Figure,
    Marked,
    Point,
    Table,
    numbers,
    section,
)
from dayzero.analysis.plots import bars, key
from dayzero.analysis.quantities import Quantity
from dayzero.analysis.results import Stat, StudyResults
from dayzero.analysis.sections.correctness import ERROR, FAULT, Row, label, outcome, rows_of, verdict
from dayzero.analysis.wording import NONE, across, count, fixed, grouped, listing, tokens
from dayzero.records.checks import CheckResult

_SECONDS = Quantity("ttft_ms", "TTFT", "s", 2, divisor=1000)
_MAX_SCORES = 3


def _number(result: CheckResult, fact: str) -> float | None:
    value = result.facts.get(fact)
    return value if isinstance(value, int | float) else None


def _text(value: object) -> str:
    return NONE if value is None else str(value)


def _with(study: StudyResults, group: str, fact: str) -> list[Row]:
    return [row for row in rows_of(study, group) if row[1].facts.get(fact) is not None]


def reasoning(study: StudyResults) -> list[Block]:
    rows: list[list[Cell]] = [
        [
            key(study, name),
            label(result) if result.retest_of else _text(result.facts.get("mode")),
            f"{_text(result.facts.get('correct'))} of {_text(result.facts['repeats'])}",
            _SECONDS.number(result.e2e_ms),
            verdict(result),
        ]
        for name, result in _with(study, "reasoning", "repeats")
    ]
    figures = numbers("Correct", "Median E2E (s)")
    table = Table(
        "One question, asked again in each mode",
        [Column("Deployment"), Column("Mode"), *figures, Column("Result")],
        rows,
        "Times include wrong answers. One question measures no accuracy.",
    )
    return section("Reasoning modes", table.trimmed())


def _tier(result: CheckResult) -> int:
    return int(_number(result, "tier") or 0)


def _recalls(study: StudyResults) -> list[Row]:
    """The original documents that held codes: neither the control nor a retest."""
    rows = _with(study, "recall", "tier")
    return [(name, each) for name, each in rows if not each.retest_of and each.check != "control"]


def _timed(rows: Sequence[Row]) -> list[Row]:
    """After a serving fault, such as a prompt cut short, a time may not be that of its tier."""
    sound = (row for row in rows if row[1].ttft_ms is not None and outcome(row[1]) not in (FAULT, ERROR))
    return sorted(sound, key=lambda row: _tier(row[1]))


def recall_chart(study: StudyResults, name: str) -> list[Chart]:
    timed = _timed(_recalls(study))
    stats = {
        tokens(tier): {
            deployment: Stat.of(result.ttft_ms for _, result in own)
            for deployment, own in grouped(rows, lambda row: row[0]).items()
        }
        for tier, rows in grouped(timed, lambda row: _tier(row[1])).items()
    }
    return bars(study, name, "Long-context TTFT, by context tier in tokens", _SECONDS, stats)


def recall(study: StudyResults) -> list[Block]:
    rows: list[list[Cell]] = [
        [
            key(study, name),
            label(result),
            tokens(_tier(result)),
            *map(_text, (result.facts.get("seed"), result.prompt_tokens, result.completion_tokens)),
            *map(_SECONDS.number, (result.ttft_ms, result.e2e_ms)),
            verdict(result),
        ]
        for name, result in _with(study, "recall", "tier")
    ]
    figures = numbers("Tier", "Seed", "Input tokens", "Output tokens", "TTFT (s)", "E2E (s)")
    columns = [Column("Deployment"), Column("Check"), *figures, Column("Result")]
    intro = (
        "Random codes are hidden at set depths in a long document, and the answer must give each exactly. "
        "A control has no code. This tests that long input is served, not how well the model reasons over it."
    )
    caption = "The median of a tier's requests; error bars run from the lowest to the highest."
    figure = Figure(caption, recall_chart(study, "recall-ttft"))
    table = Table("Every recall request", columns, rows, "Token counts are the server's.").trimmed()
    return section("Long-context recall", figure, table, intro=intro)


def accuracy(study: StudyResults) -> list[Block]:
    rows: list[list[Cell]] = [
        [
            key(study, name),
            *(_text(result.facts.get(fact)) for fact in ("task", "metric")),
            *(fixed(_number(result, fact), 4) for fact in ("score", "stderr", "threshold")),
            _text(result.facts.get("samples")),
            verdict(result) if _number(result, "threshold") is not None else NONE,
        ]
        for name, result in _with(study, "accuracy", "score")
    ]
    names = map(Column, ("Deployment", "Task", "Metric"))
    columns = [*names, *numbers("Score", "Standard error", "Threshold", "Samples"), Column("Result")]
    return section("Accuracy", Table("Scores from lm-evaluation-harness", columns, rows).trimmed())


def agreement(study: StudyResults) -> list[Block]:
    rows: list[list[Cell] | Point] = []
    asked = grouped(_with(study, "agreement", "output"), lambda row: (row[1].check, row[1].prompt))
    for (check, prompt), same in asked.items():
        rows.append(Point(f"{check}:", prompt or ""))
        for name, result in same:
            shown = verdict(result)
            if result.detail.startswith("diverges"):
                where = f"diverges at character {_parting(result)}"
                shown = Marked(where if result.status == "fail" else f"pass; {where}", shown.tone)
            rows.append([key(study, name), _text(result.facts["output"]), shown])
    columns = [Column("Deployment"), Column("Output", "prose"), Column("Result", "label")]
    intro = (
        "Every deployment answers the same prompts at temperature 0, and is held against the first. Rounding "
        "alone can change a close choice of token, so a late divergence says little; early ones on many "
        "prompts point to a kernel or a quantisation. A divergence does not say which side is wrong."
    )
    return section("Agreement", Table("Greedy outputs", columns, rows), intro=intro)


def _parting(result: CheckResult) -> int:
    return int(_number(result, "shared_characters") or 0) + 1


def quality_findings(study: StudyResults) -> Iterator[Point]:
    topics = {"Long-context recall.": _recall_sentences, "Accuracy.": _scores, "Agreement.": _agreements}
    for lead, sentences in topics.items():
        if text := " ".join(sentences(study)):
            yield Point(lead, text)


def _shared(rows: Sequence[Row], phrase: Callable[[list[CheckResult]], str]) -> Iterator[str]:
    """One sentence for all the deployments of which the same is said."""
    phrases = {name: phrase([each for _, each in own]) for name, own in grouped(rows, lambda r: r[0]).items()}
    for text, names in grouped(phrases, phrases.__getitem__).items():
        yield f"{listing(names)} {'each ' * (len(names) > 1)}{text}."


def _recall_sentences(study: StudyResults) -> Iterator[str]:
    def phrase(results: list[CheckResult]) -> str:
        passed = [_tier(result) for result in results if result.status == "pass"]
        longest = f", up to a tier of {tokens(max(passed))} tokens" if passed else ""
        return f"recalled the codes of {len(passed)} of {count(len(results), 'document')}{longest}"

    tried = [row for row in _recalls(study) if row[1].status in ("pass", "fail")]
    yield from _shared(tried, phrase)
    if timed := _timed(tried):
        tier = _tier(timed[-1][1])
        longest = grouped((row for row in timed if _tier(row[1]) == tier), lambda row: row[0])
        waits = {name: median(each.ttft_ms or 0 for _, each in own) for name, own in longest.items()}
        yield f"At the {tokens(tier)}-token tier, the median TTFT is {across(waits, _SECONDS.amount)}."


def _scores(study: StudyResults) -> Iterator[str]:
    rows = _with(study, "accuracy", "score")
    scores = grouped(rows, lambda row: f"{row[1].facts.get('task')} ({row[1].facts.get('metric')})")
    for task, same in list(scores.items())[:_MAX_SCORES]:
        values = {name: _number(result, "score") or 0 for name, result in same}
        errors = [error for _, result in same if (error := _number(result, "stderr")) is not None]
        bound = f", with a standard error of {'up to ' * bool(errors[1:])}{max(errors):.4f}" if errors else ""
        yield f"The score on {task} is {across(values, lambda score: fixed(score, 4))}{bound}."
    if below := [name for name, result in rows if result.status == "fail"]:
        yield f"The threshold is missed on {listing(below)}."


def _agreements(study: StudyResults) -> Iterator[str]:
    def phrase(results: list[CheckResult]) -> str:
        reference = listing(str(result.facts["reference"]) for result in results)
        parted = [_parting(result) for result in results if result.status == "fail"]
        share = f"{len(results) - len(parted)} of {count(len(results), 'greedy prompt')}"
        earliest = f"; the earliest divergence is at character {min(parted)}" if parted else ""
        return f"agreed with {reference} on {share}{earliest}"

    return _shared(_with(study, "agreement", "reference"), phrase)
