"""The checks: serving faults apart from wrong answers, and each retest beside its original."""

from collections import Counter
from collections.abc import Iterator, Sequence

from dayzero.analysis.document import Block, Cell, Column, Marked, Point, Table, Tone, section
from dayzero.analysis.plots import key
from dayzero.analysis.results import StudyResults
from dayzero.analysis.wording import NONE, brief, count, grouped, listing
from dayzero.records.checks import CheckResult

Row = tuple[str, CheckResult]
"""A result with its deployment."""
FAULT, WRONG, ERROR = "serving fault", "wrong answer", "error"
_TONES: dict[str, Tone] = {"pass": "good", FAULT: "bad", ERROR: "bad", "skipped": "", "reference": ""}
_OWN_TABLES = ("recall", "accuracy", "agreement")
_LEGEND = (
    "A serving fault breaks the protocol, a parser or a status code. A wrong answer came in a reply that was "
    "served properly. An error is a check that could not be carried out."
)


def outcome(result: CheckResult) -> str:
    if result.group == "agreement" and result.detail.startswith("the reference"):
        return "reference"
    if result.status != "fail":
        return result.status
    if result.fault == "serving":
        return FAULT
    own_words = {"agreement": "diverges", "accuracy": "below threshold"}
    return own_words.get(result.group, WRONG if result.fault else "fail")


def verdict(result: CheckResult) -> Marked:
    return Marked(outcome(result), _TONES.get(outcome(result), "warn"))


def label(result: CheckResult) -> str:
    return f"{result.check} (retest of {result.retest_of})" if result.retest_of else result.check


def rows_of(study: StudyResults, *groups: str) -> list[Row]:
    """Of all groups, when none is named."""
    pairs = ((name, result) for name, results in study.checks.items() for result in results)
    return [(name, result) for name, result in pairs if not groups or result.group in groups]


def _beside_originals(rows: Sequence[Row]) -> list[list[Row]]:
    """One list for each check, over the deployments; a retest follows the check that it repeats."""
    checks = grouped(rows, lambda row: (row[1].group, row[1].check))
    places = {name: place for place, name in enumerate(checks)}

    def place(same: list[Row]) -> tuple[int, bool]:
        result = same[0][1]
        own = places[result.group, result.check]
        return places.get((result.group, result.retest_of or result.check), own), bool(result.retest_of)

    by_group = grouped(checks.values(), lambda same: same[0][1].group)
    return [same for own in by_group.values() for same in sorted(own, key=place)]


def _qualified(result: CheckResult) -> str:
    return result.group if result.check == result.group else f"{result.group}.{result.check}"


def fault_findings(study: StudyResults) -> Iterator[Point]:
    """Deployments of one engine tend to share their faults, and then share a finding."""
    faulty = grouped((row for row in rows_of(study) if outcome(row[1]) == FAULT), lambda row: row[0])
    causes = {name: _causes([result for _, result in rows]) for name, rows in faulty.items()}
    for (number, details), names in grouped(faulty, lambda name: (len(faulty[name]), causes[name])).items():
        where = f"{'each of ' * (len(names) > 1)}{listing(names)}"
        yield Point(f"{count(number, FAULT)} on {where}.", "", "bad", details)


def _causes(results: Sequence[CheckResult]) -> tuple[Point, ...]:
    """One broken parser fails many checks, so each cause is said once."""
    causes = [
        Point("", f"{listing(map(_qualified, same), 2)}: {cause}")
        for cause, same in grouped(results, lambda result: brief(result.detail, 170)).items()
    ]
    more = Point("", f"The table of serving faults has {len(causes) - 3} more causes.")
    return (*causes[:3], more) if causes[4:] else tuple(causes)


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
    if sentences and not outcomes & {FAULT, ERROR}:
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
        if not results:
            return NONE
        worst = min((verdict(result).tone for result in results), key=["bad", "warn", "good", ""].index)
        return Marked(_tally(results, "/"), worst)

    def title(row: Row) -> str:
        return row[1].group + ", retests" * bool(row[1].retest_of)

    names = _checked(study)
    rows: list[list[Cell]] = [
        [group, *(cell([result for deployment, result in own if deployment == name]) for name in names)]
        for whole in grouped(rows_of(study), lambda row: row[1].group).values()
        for group, own in grouped(whole, title).items()
    ]
    columns = [Column("Group"), *(Column(key(study, name), "label") for name in names)]
    return section("Checks", Table("Checks passed in each group", columns, rows, _LEGEND))


def faults(study: StudyResults) -> list[Block]:
    def table(caption: str, *outcomes: str) -> Table:
        rows: list[list[Cell] | Point] = []
        chosen = [row for row in rows_of(study) if outcome(row[1]) in outcomes]
        for check, same in grouped(chosen, lambda row: f"{row[1].group}.{label(row[1])}").items():
            rows.append(Point(check, ""))
            rows += [[key(study, name), result.detail] for name, result in same]
        return Table(caption, [Column("Deployment"), Column("What happened", "prose")], rows)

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
    columns = [Column("Group"), Column("Check", "label")]
    columns += [Column(key(study, name), "label") for name in names]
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
        rows: list[list[Cell] | Point] = []
        for same in checks:
            # A check named x/y judges the replies of x again, so they are repeated only where it fails.
            if "/" in same[0][1].check and all(each.status == "pass" and not each.e2e_ms for _, each in same):
                continue
            for prompt, asked in grouped(same, lambda row: row[1].prompt).items():
                rows.append(Point(f"{label(same[0][1])}:", prompt or ""))
                rows += [[key(study, name), each.reply or "", verdict(each)] for name, each in asked]
        columns = [Column("Deployment"), Column("Reply", "prose"), Column("Result", "label")]
        tables.append(Table(f"The {group} group", columns, rows))
    intro = "Long texts are shortened here. The records keep every request and reply whole."
    return section("Prompts and replies", *tables, intro=intro)
