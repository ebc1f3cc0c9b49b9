"""Sentences about scaling and about who leads. None claims more than the rounds' ranges show."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from dayzero.analysis.families import Contest, Family, contest, load_name, matchups
from dayzero.analysis.quantities import Quantity, headline
from dayzero.analysis.results import CaseResults
from dayzero.analysis.wording import across, fixed, grouped, listing, percent

Sweep = Sequence[CaseResults]
"""One deployment's measured cases of a family, from the lowest load to the highest."""


def scaling(family: Family) -> str:
    """What raising the load from its lowest to its highest gains, and what it costs."""
    if not family.is_sweep:
        return ""
    gain, *costs = (each.fitted(family.cases) for each in headline(family.cases)[:3])
    measured = ([case for case in cases if case.accepted] for cases in family.by_deployment().values())
    sweeps = [cases for cases in measured if cases and family.load(cases[0]) < family.load(cases[-1])]
    sentences = []
    # A deployment that lacks an end has a sentence of its own, so that unlike spans are never mixed.
    for (low, high), same in grouped(sweeps, lambda s: (family.load(s[0]), family.load(s[-1]))).items():
        opening = f"From {low:g} to {high:g} req/s" if family.by_rate else f"From concurrency {low} to {high}"
        changes = [(each, text) for each in (gain, *costs) if (text := _changes(same, each))]
        sentences += [f"{opening}, {each.noun} {text}." for each, text in changes[:1]]
        sentences += [f"{each.name} {text}." for each, text in changes[1:]]
    if sentences and any(len(sweep[end].accepted) == 1 for sweep in sweeps for end in (0, -1)):
        sentences.append("This rests on single rounds, which give no range to judge by.")
    dips = [text for each in (gain, costs[0]) for sweep in sweeps for text in _dips(sweep, each)]
    if dips:
        sentences.append(f"The curves are not monotonic: {listing(dips, 2)}.")
    return " ".join(sentences)


def _changes(sweeps: Sequence[Sweep], quantity: Quantity) -> str:
    """Such as "rises 11.2× on vllm (141.6 to 1585.4 tok/s)"."""
    ratios: dict[str, dict[str, float]] = {}
    for first, *_, last in sweeps:
        low, high = first.stats.get(quantity.metric), last.stats.get(quantity.metric)
        if not low or not high or not low.median:
            continue
        verb = "rises" if high.median > low.median else "falls"
        if min(low.rounds, high.rounds) > 1 and not low.apart_from(high):
            verb = ""
        ends = f" ({quantity.number(low.median)} to {quantity.amount(high.median)})" * (len(sweeps) <= 2)
        ratios.setdefault(verb, {})[first.deployment + ends] = high.median / low.median
    return "; it ".join(
        f"{verb} {across(own, _change)}"
        if verb
        else f"shows no clear change on {listing(own)}, as the rounds' ranges overlap"
        for verb, own in ratios.items()
    )


def _change(ratio: float) -> str:
    return f"{fixed(ratio, 1)}×" if ratio >= 2 else percent(abs(ratio - 1))


def _dips(sweep: Sweep, quantity: Quantity) -> Iterator[str]:
    """Where more load gave a lower figure in every round. With two loads, the ends have said so already."""
    for before, after in pairwise(sweep if len(sweep) > 2 else ()):
        high, low = before.stats.get(quantity.metric), after.stats.get(quantity.metric)
        if high and low and low.median < high.median and low.apart_from(high):
            loads = f"{load_name(after.plan)} than at {load_name(before.plan)}"
            yield f"{quantity.noun} on {after.deployment} is lower at {loads}"


def leaders(cases: Sequence[CaseResults], quantity: Quantity) -> str:
    results = {name: result for name, same in matchups(cases).items() if (result := contest(same, quantity))}
    several = len({case.deployment for case in cases}) > 2
    shown = (name for name in results if results[name].shown)
    won = grouped(shown, lambda name: results[name].best.deployment)
    best = ("highest", "lowest") if several else ("higher", "lower")
    sentences = [
        f"{winner} is {best[not quantity.higher_is_better]} in {_share(names, len(results))}, "
        f"{_margins({name: results[name] for name in names})}{' against the next best' * several}."
        for winner, names in sorted(won.items(), key=lambda pair: -len(pair[1]))
    ]
    reasons = {
        False: f"the rounds' ranges{' of the leaders' * several} overlap",
        True: "a single round gives no range to judge by",
    }
    for single, reason in reasons.items():
        if names := [name for name, each in results.items() if not each.shown and each.single == single]:
            named = f" ({listing(names, 3)})" if 1 < len(names) < len(results) else ""
            sentences.append(f"In {_share(names, len(results))}{named} no difference was shown: {reason}.")
    return " ".join(sentences)


def _share(names: Sequence[str], total: int) -> str:
    if len(names) == 1:
        return names[0]
    if len(names) < total:
        return f"{len(names)} of {total} cases"
    return "both cases" if total == 2 else f"all {total} cases"


def _margins(results: dict[str, Contest]) -> str:
    ranked = sorted(results, key=lambda name: results[name].margin)
    least, most = (percent(results[name].margin) for name in (ranked[0], ranked[-1]))
    return f"by {least}" if least == most else f"by {least} ({ranked[0]}) to {most} ({ranked[-1]})"
