"""The checks: serving faults apart from wrong answers, and each retest beside its original."""

from collections import Counter
from collections.abc import Iterator, Sequence

from dayzero.analysis.document import Block, Cell, Column, Marked, Point, Table, Tone, section
from dayzero.analysis.plots import key
from dayzero.analysis.results import StudyResults
from dayzero.analysis.wording import NONE, brief, count, grouped, listing
from dayzero.records.checks import CheckResult

FAULT, WRONG, ERROR = "serving fault", "wrong answer", "error"
_TONES: dict[str, Tone] = {"pass": "good", FAULT: "bad", ERROR: "bad", "skipped": "", "reference": ""}
_OWN_TABLES = ("recall", "accuracy", "agreement")
_LEGEND = (
    "A serving fault is the server's: its protocol, a parser or a status code. A wrong answer is the model's, "
    "in a reply that was served properly. An error is a check that could not be carried out."
)


def outcome(result: CheckResult) -> str:
    if result.status != "fail":
        return (
            "reference" if result.status == "skipped" and "reference for" in result.detail else result.status
        )
    if result.fault == "serving":
        return FAULT
    own_words = {"agreement": "diverges", "accuracy": "below threshold"}
    return own_words.get(result.group, WRONG if result.fault else "fail")


def verdict(result: CheckResult) -> Marked:
    return Marked(outcome(result), _TONES.get(outcome(result), "warn"))


def label(result: CheckResult) -> str:
    return f"{result.check} (retest of {result.retest_of})" if result.retest_of else result.check


def rows_of(study: StudyResults, *groups: str) -> list[tuple[str, CheckResult]]:
    """Each result with its deployment; of all groups, when none is named."""
    pairs = ((name, result) for name, results in study.checks.items() for result in results)
    return [(name, result) for name, result in pairs if not groups or result.group in groups]


def _beside_originals(rows: Sequence[tuple[str, CheckResult]]) -> list[list[tuple[str, CheckResult]]]:
    """One list for each check, over the deployments; a retest follows the check that it repeats."""
    checks = grouped(rows, lambda row: (row[1].group, row[1].check))
    places = {name: place for place, name in enumerate(checks)}

    def place(same: list[tuple[str, CheckResult]]) -> tuple[int, bool]:
        result = same[0][1]
        original = (result.retest_of or result.check).removeprefix(f"{result.group}.")
        return places.get((result.group, original), places[result.group, result.check]), bool(
            result.retest_of
        )

    by_group = grouped(checks.values(), lambda same: same[0][1].group)
    return [same for own in by_group.values() for same in sorted(own, key=place)]


def _qualified(result: CheckResult) -> str:
    return result.group if result.check == result.group else f"{result.group}.{result.check}"


def fault_findings(study: StudyResults) -> Iterator[Point]:
    faulty = (row for row in rows_of(study) if outcome(row[1]) == FAULT)
    for name, rows in grouped(faulty, lambda row: row[0]).items():
        faults = [f"{_qualified(result)}: {brief(result.detail, 160)}" for _, result in rows[:3]]
        more = f"; and {len(rows) - 3} more" if rows[3:] else ""
        yield Point(f"{count(len(rows), FAULT)} on {name}.", f"{'; '.join(faults)}{more}.", "bad")


def check_findings(study: StudyResults) -> Iterator[Point]:
    rows = [row for row in rows_of(study) if row[1].group != "agreement"]
    originals = grouped((row for row in rows if not row[1].retest_of), lambda row: row[0])
    tallies = {name: _tally([result for _, result in own], " of ") for name, own in originals.items()}
    sentences = [
        f"{listing(names)} {'each ' * (len(names) > 1)}passed {tally}."
        for tally, names in grouped(tallies, tallies.__getitem__).items()
        if tally != "skipped"
    ]
    outcomes = {outcome(result) for _, result in rows}
    if FAULT not in outcomes and WRONG in outcomes:
        sentences.append("No serving fault was found: the wrong answers are the model's own.")
    elif FAULT not in outcomes and sentences and ERROR not in outcomes:
        sentences.append("No serving fault was found.")
    if retests := [result for _, result in rows if result.retest_of]:
        sentences.append(
            f"Retests with another prompt, which replace no result, passed {_tally(retests, ' of ')}."
        )
    if sentences:
        yield Point("Checks.", " ".join(sentences), "warn" if ERROR in outcomes else "")


def _tally(results: Sequence[CheckResult], joint: str) -> str:
    """Such as "3/5 (2 wrong answers, 1 skipped)". A skipped check is no part of the total."""
    counts = Counter(map(outcome, results))
    passed, skipped = counts.pop("pass", 0), counts.pop("skipped", 0) + counts.pop("reference", 0)
    if skipped == len(results):
        return outcome(results[0])
    notes = [count(n, word) if word in (FAULT, WRONG, ERROR) else f"{n} {word}" for word, n in counts.items()]
    notes = [note.replace("diverges", "divergent") for note in notes] + [f"{skipped} skipped"] * bool(skipped)
    return f"{passed}{joint}{len(results) - skipped}" + (f" ({', '.join(notes)})" if notes else "")


def _checked(study: StudyResults) -> list[str]:
    return [name for name, results in study.checks.items() if results]


def passed_by_group(study: StudyResults) -> list[Block]:
    def cell(results: list[CheckResult]) -> Cell:
        tones = {verdict(result).tone for result in results}
        order: tuple[Tone, ...] = ("bad", "warn", "good")
        tone = next((each for each in order if each in tones), "")
        return Marked(_tally(results, "/"), tone) if results else NONE

    names = _checked(study)
    rows: list[list[Cell]] = [
        [title, *(cell([result for deployment, result in own if deployment == name]) for name in names)]
        for whole in grouped(rows_of(study), lambda row: row[1].group).values()
        for title, own in grouped(
            whole, lambda row: row[1].group + ", retests" * bool(row[1].retest_of)
        ).items()
    ]
    columns = [Column("Group"), *(Column(key(study, name), "prose") for name in names)]
    return section("Checks", Table("Checks passed in each group", columns, rows, _LEGEND))


def faults(study: StudyResults) -> list[Block]:
    def table(caption: str, *outcomes: str) -> Table:
        rows: list[list[Cell]] = [
            [key(study, name), result.group, label(result), result.detail]
            for name, result in rows_of(study)
            if outcome(result) in outcomes
        ]
        return Table(
            caption, [*map(Column, ("Deployment", "Group", "Check")), Column("What happened", "prose")], rows
        )

    return section(
        "What went wrong",
        table("Serving faults", FAULT),
        table("Checks that could not be carried out", ERROR),
        table("Wrong answers", WRONG, "fail", "below threshold"),
        intro=_LEGEND,
    )


def every_check(study: StudyResults) -> list[Block]:
    names = _checked(study)
    rows: list[list[Cell]] = []
    for same in _beside_originals(rows_of(study)):
        verdicts = {name: verdict(result) for name, result in same}
        rows.append([same[0][1].group, label(same[0][1]), *(verdicts.get(name, NONE) for name in names)])
    columns = [Column("Group"), Column("Check"), *(Column(key(study, name)) for name in names)]
    skipped: list[list[Cell]] = [
        [key(study, name), _qualified(result), result.detail]
        for name, result in rows_of(study)
        if outcome(result) == "skipped"
    ]
    reasons = [Column("Deployment"), Column("Check"), Column("Why", "prose")]
    return section(
        "Every check",
        Table("The result of each check", columns, rows),
        Table("Why checks were skipped", reasons, skipped, folded=True),
    )


def replies(study: StudyResults) -> list[Block]:
    answered = [row for row in rows_of(study) if row[1].reply is not None and row[1].group not in _OWN_TABLES]
    tables = []
    for group, checks in grouped(_beside_originals(answered), lambda same: same[0][1].group).items():
        rows: list[list[Cell]] = []
        for same in checks:
            for prompt, asked in grouped(same, lambda row: row[1].prompt).items():
                rows.append([label(same[0][1]), "prompt", prompt or NONE, ""])
                rows += [
                    ["", key(study, name), each.reply or "(empty)", verdict(each)] for name, each in asked
                ]
        columns = [Column("Check"), Column("From"), Column("Text", "prose"), Column("Result")]
        tables.append(Table(f"The {group} group", columns, rows))
    intro = "Long texts are shortened here. The records keep every request and reply whole."
    return section("Prompts and replies", *tables, intro=intro)
