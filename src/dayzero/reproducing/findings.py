"""Says which of the original's findings a reproduction confirms, and what differed in the environment."""

from collections import Counter
from collections.abc import Iterator
from operator import itemgetter
from typing import Literal, NamedTuple, get_args

from dayzero.analysis import load
from dayzero.analysis.study import Study
from dayzero.compare.pairs import Pair
from dayzero.compare.sides import Side
from dayzero.compare.verdicts import Comparison, compare_sides
from dayzero.publishing.audits.values import fits
from dayzero.records.layout import ResultsDir
from dayzero.reproducing.values import PLACEHOLDER
from dayzero.wording import count, fixed, listing, printable

FindingStatus = Literal["did not hold", "not measured", "not settled", "held"]
_OUTCOMES = get_args(FindingStatus)
_cell = itemgetter("baseline", "candidate", "case", "metric")
_CLAIMS = {"better": "is better than", "worse": "is worse than", "same": "is the same as"}


class Finding(NamedTuple):
    kind: Literal["recommendation", "comparison", "check"]
    outcome: FindingStatus
    text: str


class Reproduction:
    def __init__(self, original: ResultsDir, repeated: ResultsDir) -> None:
        before, after = load(original), load(repeated)
        self.findings = [
            *_recommendation(before, after),
            *_comparisons(before, after),
            *_checks(before, after),
        ]
        self.succeeded = not any(one.outcome in ("did not hold", "not measured") for one in self.findings)
        sides = Side("the original", before), Side("the reproduction", after)
        self.comparison = compare_sides(*sides, before.margin)


def _recommendation(before: Study, after: Study) -> Iterator[Finding]:
    """Test the original's choice again. It holds if the two share a deployment, tied ones included."""
    old, new = before.recommendation, after.recommendation
    if not (old and old.best):
        return
    chosen = [old.best.name, *old.tied]
    text = f"the goal is best met by {listing(chosen)}"
    if new and new.best and {new.best.name, *new.tied} & set(chosen):
        # A winner that now only ties is like a comparison that is now unresolved.
        yield Finding("recommendation", "not settled" if new.tied and not old.tied else "held", text)
    elif not new or not set(chosen) & set(after.rounds["deployment"]):
        yield Finding("recommendation", "not measured", text)
    elif new.status == "undecided":
        yield Finding("recommendation", "not settled", text)
    else:
        yield Finding(
            "recommendation", "did not hold", f"{text}, now by {new.best.name if new.best else 'none'}"
        )


def _comparisons(before: Study, after: Study) -> Iterator[Finding]:
    """Test each comparison of the original again. Only a confirmed verdict is a finding, or overturns one."""
    repeated = {_cell(row): row for row in after.comparisons.to_dict("records")}
    for old in before.comparisons.to_dict("records"):
        if old["confirmed"] and (claim := _CLAIMS.get(old["verdict"])):
            text = f"{old['candidate']} {claim} {old['baseline']} in {old['metric']} of {old['case']}"
            new = repeated.get(_cell(old))
            if not new:
                yield Finding("comparison", "not measured", text)
                continue
            text += f": ratio {fixed(old['ratio'], 2)}, now {fixed(new['ratio'], 2)}"
            if new["verdict"] == old["verdict"]:
                yield Finding("comparison", "held", text)
            elif new["confirmed"] and new["verdict"] in _CLAIMS:
                yield Finding("comparison", "did not hold", f"{text} ({new['verdict']})")
            else:
                yield Finding("comparison", "not settled", text)


def _checks(before: Study, after: Study) -> Iterator[Finding]:
    """Test each check of the original again. One that was skipped or could not run is not a finding."""
    repeated = {(row["deployment"], row["name"]): row for row in after.check_results.to_dict("records")}
    for old in before.check_results.to_dict("records"):
        if old["status"] in ("pass", "fail"):
            text = f"{old['name']} on {old['deployment']}: {old['outcome']}"
            new = repeated.get((old["deployment"], old["name"]))
            if not new or new["status"] not in ("pass", "fail"):
                yield Finding("check", "not measured", text)
            elif new["outcome"] == old["outcome"]:
                yield Finding("check", "held", text)
            else:
                yield Finding("check", "did not hold", f"{text}, now {new['outcome']}")


def reproduction_text(reproduction: Reproduction) -> str:
    """Write Markdown that also reads well in a terminal, and ends with the counts."""
    lines = ["## Against the original", ""]
    for pair in reproduction.comparison.pairs:
        differences = _differences(reproduction.comparison, pair)
        lines += [f"{pair.name}:", *(f"- {line}" for line in differences), ""]
    lines += ["## Findings", ""]
    for outcome in _OUTCOMES:
        # Checks that held are many, and are only counted.
        shown = [
            f"- {finding.text}"
            for finding in reproduction.findings
            if finding.outcome == outcome and (finding.kind, outcome) != ("check", "held")
        ]
        if shown:
            lines += [f"{outcome.capitalize()}:", *shown, ""]
    for kind, noun in ("comparison", "confirmed comparison"), ("check", "check result"):
        counts = Counter(finding.outcome for finding in reproduction.findings if finding.kind == kind)
        if not counts:
            lines.append(f"The original has no {noun} with a verdict.")
            continue
        others = "".join(f", {counts[outcome]:,} {outcome}" for outcome in _OUTCOMES[:-1] if counts[outcome])
        lines.append(f"Of the original's {count(counts.total(), noun)}, {counts['held']:,} held{others}.")
    return "\n".join(" ".join(printable(line).split()) for line in lines) + "\n"


def _differences(comparison: Comparison, pair: Pair) -> Iterator[str]:
    remarks = [*(gap.text for gap in pair.gaps), *pair.notes]
    if pair.gaps and not pair.metrics:  # nothing was measured, so the environment explains nothing
        yield from remarks
        return
    for metric, ratios in comparison.cells_of(pair).groupby("metric", sort=False)["ratio"]:
        span = dict.fromkeys(fixed(ratio, 2) for ratio in (min(ratios), max(ratios)))
        yield f"{metric} is {' to '.join(span)} times the original's"
    differed = [
        f"{fact} differed: {old or 'not recorded'} → {new or 'not recorded'}"
        for fact, (old, new) in pair.environment.items()
        if old != new and not _differs_by_placeholders(old, new)
    ]
    yield from differed or ["no difference in the environment is on record"]
    yield from remarks


def _differs_by_placeholders(old: str, new: str) -> bool:
    """Whether the two are the same but for values that the site withheld."""
    unquoted = str.maketrans("", "", "\"'")
    pieces = [piece.rstrip("/") for piece in PLACEHOLDER.split(old.translate(unquoted))]
    return fits(pieces, new.translate(unquoted))
