"""What was found, in sentences computed from the records."""

from collections.abc import Iterator, Sequence

from dayzero.analysis.document import Block, Point, Points, section
from dayzero.analysis.families import MATRIX_KINDS, Contest, Family, contest, families, load_name, matchups
from dayzero.analysis.quantities import ENERGY, Quantity, headline
from dayzero.analysis.results import CaseResults, StudyResults
from dayzero.analysis.sections import attempts, capacity, correctness, quality
from dayzero.analysis.wording import fixed, grouped, listing, percent

_MAX_SWEEPS = 2


def findings(study: StudyResults) -> list[Block]:
    """A fault comes first: speed matters little on a server that serves wrongly."""
    points = [
        *correctness.fault_findings(study),
        *attempts.crash_findings(study),
        *_scaling_findings(study),
        *_leader_findings(study),
        *_energy_findings(study),
        *capacity.capacity_findings(study),
        *correctness.check_findings(study),
        *quality.quality_findings(study),
    ]
    return section("Findings", Points(points))


def _scaling_findings(study: StudyResults) -> Iterator[Point]:
    """For the widest sweeps; the performance page has every family's."""
    measured = families(study, *MATRIX_KINDS)
    for family in sorted(measured, key=lambda each: -len(each.loads))[:_MAX_SWEEPS]:
        if text := scaling(family):
            yield Point(f"Scaling of {family.title}.", text)
        elif family is measured[0] and (text := _level(family)):
            yield Point(f"{family.title}.", text)


def _level(family: Family) -> str:
    gain = headline(family.cases)[0]
    amounts = [
        f"{gain.amount(case.stats[gain.metric].median)} on {case.deployment}"
        + (f" at {load}" if (load := load_name(case.plan)) else "")
        for case in family.cases
        if gain.metric in case.stats
    ]
    return f"{gain.name} is {listing(amounts)}." if amounts else ""


def scaling(family: Family) -> str:
    """What raising the load from its lowest to its highest gains, and what it costs."""
    gain, *costs = headline(family.cases)
    sweeps = {
        name: measured
        for name, cases in family.by_deployment().items()
        if len(measured := [case for case in cases if gain.metric in case.stats]) > 1
    }
    sentences = []
    for (low, high), names in grouped(sweeps, lambda name: _ends(sweeps[name])).items():
        own = [sweeps[name] for name in names]
        if not family.is_sweep or low == high:
            continue
        sentences.append(f"From {low} to {high}, {gain.noun} {_changes(own, gain)}.")
        sentences += [
            f"{cost.name} {text}." for cost in costs[:2] if (text := _changes(own, cost.fitted(family.cases)))
        ]
        sentences += filter(None, (_peak(cases, gain) for cases in own))
    return " ".join(sentences)


def _ends(cases: Sequence[CaseResults]) -> tuple[str, str]:
    return load_name(cases[0].plan), load_name(cases[-1].plan)


def _changes(sweeps: Sequence[Sequence[CaseResults]], quantity: Quantity) -> str:
    """Such as "rises to 11.2× on vllm (141.6 to 1585.4 tok/s)"."""
    phrases = []
    for first, *_, last in sweeps:
        low, high = first.stats.get(quantity.metric), last.stats.get(quantity.metric)
        if not low or not high or not low.median:
            continue
        where = f"on {first.deployment}"
        if len(sweeps) <= 2:
            where += f" ({quantity.number(low.median)} to {quantity.amount(high.median)})"
        ratio = high.median / low.median
        change = f"{fixed(ratio, 1)}×" if ratio >= 2 else f"by {percent(abs(ratio - 1))}"
        if low.apart_from(high):
            phrases.append(("rises" if ratio > 1 else "falls", f"{change} {where}"))
        elif min(low.rounds, high.rounds) == 1:
            phrases.append((f"is, in a single round, {'up' if ratio >= 1 else 'down'}", f"{change} {where}"))
        else:
            phrases.append(("shows no difference beyond the rounds' ranges", where))
    verbs = grouped(phrases, lambda phrase: phrase[0])
    return "; it ".join(f"{verb} {listing(text for _, text in same)}" for verb, same in verbs.items())


def _peak(cases: Sequence[CaseResults], gain: Quantity) -> str:
    best = max(cases, key=lambda case: case.stats[gain.metric].median)
    peak = best.stats[gain.metric]
    if best is cases[0] or not peak.apart_from(cases[-1].stats[gain.metric]):
        return ""
    return f"On {best.deployment}, {gain.noun} peaks earlier, at {load_name(best.plan)} ({gain.amount(peak.median)})."


def _leader_findings(study: StudyResults) -> Iterator[Point]:
    text = [case for case in study.cases if case.plan.kind in ("fixed", "rate")]
    media = [case for case in study.cases if case.plan.kind == "media"]
    subjects = [("", text, each) for each in [*headline(text), ENERGY]]
    subjects += [(" with media", media, each) for each in headline(media)[:2]]
    for suffix, cases, quantity in subjects:
        if sentences := leaders(cases, quantity):
            yield Point(f"{quantity.name}{suffix}.", sentences)


def leaders(cases: Sequence[CaseResults], quantity: Quantity) -> str:
    results = {name: result for name, same in matchups(cases).items() if (result := contest(same, quantity))}
    several = len({case.deployment for case in cases}) > 2
    won = grouped(
        (name for name in results if results[name].shown), lambda name: results[name].best.deployment
    )
    sentences = [
        f"{winner} is {'highest' if quantity.higher_is_better else 'lowest'} in "
        f"{_share(names, len(results))}, {_margins({name: results[name] for name in names}, several)}."
        for winner, names in sorted(won.items(), key=lambda pair: -len(pair[1]))
    ]
    reasons = {
        False: f"the {'leading ' * several}deployments' ranges over the rounds overlap",
        True: "a single round gives no range to judge by",
    }
    for single, reason in reasons.items():
        if names := [
            name for name, result in results.items() if not result.shown and result.single == single
        ]:
            named = f" ({listing(names, 3)})" if 1 < len(names) < len(results) else ""
            sentences.append(f"In {_share(names, len(results))}{named} no difference was shown: {reason}.")
    return " ".join(sentences)


def _share(names: Sequence[str], total: int) -> str:
    if len(names) == 1:
        return names[0]
    return (
        f"{len(names)} of {total} cases"
        if len(names) < total
        else "both cases"
        if total == 2
        else f"all {total} cases"
    )


def _margins(results: dict[str, Contest], several: bool) -> str:
    ranked = sorted(results, key=lambda name: results[name].margin)
    least, most = (percent(results[name].margin) for name in (ranked[0], ranked[-1]))
    text = f"by {least}" if least == most else f"by {least} ({ranked[0]}) to {most} ({ranked[-1]})"
    return text + " against the next best" * several


def _energy_findings(study: StudyResults) -> Iterator[Point]:
    cases = (case for case in study.cases if ENERGY.metric in case.stats and case.plan.kind in MATRIX_KINDS)
    phrases = []
    for name, own in grouped(cases, lambda case: case.deployment).items():
        ranked = sorted(own, key=lambda case: case.stats[ENERGY.metric].median)
        ends = dict.fromkeys(f"{ENERGY.median(case)} J ({case.name})" for case in (ranked[0], ranked[-1]))
        phrases.append(f"{' to '.join(ends)} on {name}")
    if phrases:
        yield Point("Energy.", f"One output token costs {listing(phrases)}.")
