"""What was found, in sentences computed from the records."""

from collections.abc import Iterator

from dayzero.analysis.document import Block, Point, Points, section
from dayzero.analysis.families import MATRIX_KINDS, families, load_name, matchups
from dayzero.analysis.quantities import ENERGY, headline
from dayzero.analysis.results import StudyResults
from dayzero.analysis.sections import attempts, capacity, correctness, quality
from dayzero.analysis.sentences import leaders, scaling
from dayzero.analysis.wording import across, grouped, listing


def findings(study: StudyResults) -> list[Block]:
    """A fault comes first: speed matters little on a server that serves wrongly."""
    points = [
        *correctness.fault_findings(study),
        *attempts.crash_findings(study),
        *_leaders(study),
        *_scaling(study),
        *_energy(study),
        *capacity.capacity_findings(study),
        *correctness.check_findings(study),
        *quality.quality_findings(study),
    ]
    return section("Findings", Points(points))


def _leaders(study: StudyResults) -> Iterator[Point]:
    text = [case for case in study.cases if case.plan.kind in ("fixed", "rate")]
    media = [case for case in study.cases if case.plan.kind == "media"]
    for sentences, alike in grouped(headline(text), lambda quantity: leaders(text, quantity)).items():
        if sentences:
            yield Point(f"{listing(quantity.name for quantity in alike)}.", sentences)
    if sentences := leaders(media, headline(media)[0]):
        yield Point("Request throughput with media.", sentences)


def _scaling(study: StudyResults) -> Iterator[Point]:
    """For the widest sweep; the performance page has every family's. With no sweep, one case's figures."""
    if not (measured := families(study, *MATRIX_KINDS)):
        return
    family = max(measured, key=lambda each: len(each.loads))
    if text := scaling(family):
        yield Point(f"Scaling of {family.title}.", text)
        return
    name, cases = next(pair for pair in matchups(family.cases).items() if any(c.accepted for c in pair[1]))
    sentences = [
        f"{each.name} is {across(medians, each.amount)}."
        for each in (quantity.fitted(cases) for quantity in headline(cases)[:3])
        if (medians := each.medians(cases))
    ]
    about = ", ".join(filter(None, [family.shape, load_name(cases[0].plan)]))
    if sentences:
        yield Point(f"{name} ({about})." if about else f"{name}.", " ".join(sentences))


def _energy(study: StudyResults) -> Iterator[Point]:
    cases = [case for case in study.cases if ENERGY.metric in case.stats and case.plan.kind in MATRIX_KINDS]
    ranked = sorted(cases, key=lambda case: case.stats[ENERGY.metric].median)
    ends = [f"{ENERGY.median(case)} J ({case.name} on {case.deployment})" for case in ranked]
    if ends:
        cost = f"from {ends[0]} to {ends[-1]}" if ends[1:] else ends[0]
        yield Point("Energy.", f"One output token costs {cost}. {leaders(cases, ENERGY)}".strip())
