"""The groups of checks that give figures too: reasoning modes, recall, accuracy and agreement."""

from collections.abc import Iterator, Sequence

from dayzero.analysis.document import Block, Cell, Chart, Column, Figure, Point, Table, section
from dayzero.analysis.plots import bars, key
from dayzero.analysis.quantities import Quantity
from dayzero.analysis.results import Stat, StudyResults
from dayzero.analysis.sections.correctness import label, rows_of, verdict
from dayzero.analysis.wording import NONE, count, fixed, grouped, listing, tokens
from dayzero.records.checks import CheckResult

_SECONDS = Quantity("ttft_ms", "TTFT", "s", 2, divisor=1000)


def _number(result: CheckResult, fact: str) -> float | None:
    value = result.facts.get(fact)
    return value if isinstance(value, int | float) else None


def _text(value: object) -> str:
    return NONE if value is None else str(value)


def _numbers(*titles: str) -> list[Column]:
    return [Column(title, "number") for title in titles]


def _with(study: StudyResults, group: str, fact: str) -> list[tuple[str, CheckResult]]:
    return [row for row in rows_of(study, group) if row[1].facts.get(fact) is not None]


def reasoning(study: StudyResults) -> list[Block]:
    rows: list[list[Cell]] = [
        [
            key(study, name),
            label(result) if result.retest_of else _text(result.facts.get("mode")),
            f"{_text(result.facts.get('correct'))} of {_text(result.facts['repeats'])}",
            _SECONDS.number(result.e2e_ms),
            _text(result.completion_tokens),
            verdict(result),
        ]
        for name, result in _with(study, "reasoning", "repeats")
    ]
    numbers = _numbers("Correct", "Median E2E (s)", "Output tokens")
    table = Table(
        "One question, asked again in each mode",
        [Column("Deployment"), Column("Mode"), *numbers, Column("Result")],
        rows,
        "Times include wrong answers. One question measures no accuracy.",
    )
    return section("Reasoning modes", table.trimmed())


def _tier(result: CheckResult) -> int:
    return int(_number(result, "tier") or 0)


def _recalls(study: StudyResults) -> list[tuple[str, CheckResult]]:
    """The original documents that held codes: neither the control nor a retest."""
    rows = _with(study, "recall", "tier")
    return [
        (name, each) for name, each in rows if not each.retest_of and not each.check.startswith("control")
    ]


def recall_chart(study: StudyResults, name: str) -> list[Chart]:
    timed = sorted(
        (row for row in _recalls(study) if row[1].ttft_ms is not None), key=lambda row: _tier(row[1])
    )
    stats = {
        tokens(tier): {
            deployment: Stat.of(result.ttft_ms for _, result in own)
            for deployment, own in grouped(rows, lambda row: row[0]).items()
        }
        for tier, rows in grouped(timed, lambda row: _tier(row[1])).items()
    }
    return bars(study, name, "Long-context TTFT, by context tier", _SECONDS, stats)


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
    numbers = _numbers("Tier", "Seed", "Input tokens", "Output tokens", "TTFT (s)", "E2E (s)")
    columns = [Column("Deployment"), Column("Check"), *numbers, Column("Result")]
    intro = (
        "Random codes are hidden at set depths in a long document, and the answer must give each exactly. A "
        "control has no code. This shows that long input is served, and not how well the model reasons over it."
    )
    return section(
        "Long-context recall",
        Figure(
            "Median over a tier's requests; error bars from least to greatest.",
            recall_chart(study, "recall-ttft"),
        ),
        Table("Every recall request", columns, rows, "Token counts are the server's.").trimmed(),
        intro=intro,
    )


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
    columns = [*names, *_numbers("Score", "Standard error", "Threshold", "Samples"), Column("Result")]
    return section("Accuracy", Table("Scores from lm-evaluation-harness", columns, rows).trimmed())


def agreement(study: StudyResults) -> list[Block]:
    rows: list[list[Cell]] = []
    for (check, prompt), same in grouped(
        _with(study, "agreement", "output"), lambda r: (r[1].check, r[1].prompt)
    ).items():
        rows.append([check, "prompt", prompt or NONE, "", ""])
        for name, result in same:
            shared = _number(result, "shared_characters")
            parting = (
                f"{shared + 1:.0f}" if shared is not None and result.detail.startswith("diverges") else ""
            )
            rows.append(["", key(study, name), _text(result.facts["output"]), parting, verdict(result)])
    columns = [
        Column("Check"),
        Column("From"),
        Column("Text", "prose"),
        *_numbers("Parts at character"),
        Column("Result"),
    ]
    intro = (
        "Every deployment continues the same prompts at temperature 0, and is held against the first. Rounding "
        "alone can change a close choice of token, so a late divergence says little; early ones on many prompts "
        "point to a kernel or a quantisation. A divergence does not say which side is wrong."
    )
    return section("Agreement", Table("Greedy outputs", columns, rows).trimmed(), intro=intro)


def quality_findings(study: StudyResults) -> Iterator[Point]:
    topics = (
        ("Long-context recall.", _recalls(study), _recall_sentence),
        ("Accuracy.", _with(study, "accuracy", "score"), _accuracy_sentence),
        ("Agreement.", _with(study, "agreement", "reference"), _agreement_sentence),
    )
    for lead, rows, sentence in topics:
        by_deployment = grouped((row for row in rows if row[1].status != "error"), lambda row: row[0])
        sentences = [sentence(name, [result for _, result in own]) for name, own in by_deployment.items()]
        if text := " ".join(filter(None, sentences)):
            yield Point(lead, text)


def _recall_sentence(name: str, results: Sequence[CheckResult]) -> str:
    if not (tried := [result for result in results if result.status != "skipped"]):
        return ""
    passed = sum(result.status == "pass" for result in tried)
    longest = max(map(_tier, tried))
    wait = Stat.of(result.ttft_ms for result in tried if _tier(result) == longest)
    timing = f", where the median TTFT is {_SECONDS.amount(wait.median)}" if wait else ""
    return f"{name} passed {passed} of {count(len(tried), 'document')}; its longest tier is {tokens(longest)}{timing}."


def _accuracy_sentence(name: str, results: Sequence[CheckResult]) -> str:
    def score(result: CheckResult) -> str:
        error = _number(result, "stderr")
        text = fixed(_number(result, "score"), 4) + ("" if error is None else f" ± {fixed(error, 4)}")
        below = f", below the threshold of {result.facts.get('threshold')}" * (result.status == "fail")
        return f"{text} on {result.facts.get('task')} ({result.facts.get('metric')}{below})"

    return f"{name} scores {listing(map(score, results), 3)}."


def _agreement_sentence(name: str, results: Sequence[CheckResult]) -> str:
    reference = listing(str(result.facts["reference"]) for result in results)
    parted = [_number(result, "shared_characters") or 0 for result in results if result.status == "fail"]
    text = f"{name} agrees with {reference} on {len(results) - len(parted)} of {count(len(results), 'greedy prompt')}"
    return text + (f"; the earliest divergence is at character {min(parted) + 1:.0f}." if parted else ".")
