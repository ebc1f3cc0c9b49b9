"""What a reader must know before acting on the recommendation, or what would decide it.

The report opens with each warning here.
"""

import math
from collections.abc import Callable, Iterator
from functools import wraps
from statistics import median

from dayzero.analysis.attempts import durations
from dayzero.analysis.circumstances import circumstances
from dayzero.analysis.study import Study
from dayzero.findings.circumstances import other_explanations
from dayzero.findings.recommendation_reasons import PER_SIZE, miss
from dayzero.findings.registry import Values, finding
from dayzero.records.note_codes import Severity
from dayzero.rules.candidate import Candidate, Reason, measured_gpus
from dayzero.rules.choice import Choice
from dayzero.rules.durations import START, usual_seconds
from dayzero.rules.host import was_disturbed
from dayzero.rules.search import USUAL_REQUESTS, USUAL_REQUESTS_TO_CONFIRM
from dayzero.rules.steps import fewest_requests
from dayzero.study.goal import DEFAULT_STARTS
from dayzero.wording import fill

AboutBest = Callable[[Study, Choice, Candidate], Iterator[Values]]


def caution(title: str, sentence: str, severity: Severity = "warning") -> Callable[[AboutBest], AboutBest]:
    """Register a finding about the recommended deployment. Without one, it is not looked for."""

    def register(find: AboutBest) -> AboutBest:
        @finding(severity, title, sentence, "recommendation")
        @wraps(find)
        def about_best(study: Study) -> Iterator[Values]:
            if (found := study.recommendation) and (best := found.best):
                yield from ({"deployment": best.name} | values for values in find(study, found, best))

        return find

    return register


@caution(
    "No count of replicas.",
    "No search has confirmed its capacity under arrivals, and a ladder does not size a fleet. “dayzero run” "
    "on a study with this goal adds the search.",
)
def no_capacity(study: Study, found: Choice, best: Candidate) -> Iterator[Values]:
    if found.goal.demand and not best.replicas:
        yield {}


@caution("Left untried:", "{names:list 4}. Nothing here shows that the best is not among them.")
def candidates_untried(study: Study, found: Choice, best: Candidate) -> Iterator[Values]:
    if names := [candidate.name for candidate in found.with_outcome("untried")]:
        yield {"names": names}


@caution(
    "Answers not compared.",
    "No fidelity check shows that {deployment} still answers as its recipe does. Add “checks: [fidelity]”.",
)
def answers_not_compared(study: Study, found: Choice, best: Candidate) -> Iterator[Values]:
    rows = study.fidelity
    passed = rows[(rows["check"] == "reference") & (rows["status"] == "pass")]
    compared = {*passed["deployment"], *passed["reference"]}
    if best.plan.recipe and best.name not in compared:
        yield {}


@caution(
    "Screened on a busy host.",
    "The host had other work while {names:list 4} lost in screening, which may be why. “dayzero rerun” with "
    "a candidate's name screens it again.",
)
def screened_on_busy_host(study: Study, found: Choice, best: Candidate) -> Iterator[Values]:
    lost = (one for one in found.with_outcome("dropped", "misses the goal") if not one.answer.loads)
    busy = [one for one in lost if any(was_disturbed(load.worst.metrics) for load in one.screened.loads)]
    if busy:
        yield {"names": [one.name for one in busy]}


@caution(
    "Near a limit.",
    "At {case}, {over} of {requests:count request} broke a limit. That keeps the goal as measured, but does "
    "not show that it stays kept. A lighter load does.",
)
def percentile_not_shown(study: Study, found: Choice, best: Candidate) -> Iterator[Values]:
    if not best.load.shows(found.goal):
        over, requests = best.load.sample
        yield {"case": best.load.case.name, "over": over, "requests": requests}


@caution(
    "Short rounds.",
    "The rounds of {case} have no steady window, so their ramp and drain lower the rate. Raise “requests”.",
)
def no_steady_window(study: Study, found: Choice, best: Candidate) -> Iterator[Values]:
    readings = best.load.readings
    if not (best.load.is_search or study.manifest.imported or all(one.figures.is_steady for one in readings)):
        yield {"case": best.load.case.name}


@caution(
    "Speculation on random words.",
    "Drafts are not accepted at the rate of real prompts there. Give the goal a case with a “dataset”.",
)
def speculates_on_random_words(study: Study, found: Choice, best: Candidate) -> Iterator[Values]:
    is_random = best.load.case.traits.random_words and not best.load.readings[0].record.has_own_text
    if is_random and best.load.medians.get("spec_acceptance_length"):
        yield {"case": best.load.case.name}


@caution(
    "Long requests left out.",
    "The answer does not cover {share:percent} of the requests, which exceed the context of {case}.",
)
def demand_not_covered(study: Study, found: Choice, best: Candidate) -> Iterator[Values]:
    if dropped := best.load.medians.get("dropped"):
        completed = best.load.medians.get("completed", 0)
        yield {"case": best.load.case.name, "share": dropped / (dropped + completed)}


@caution("Unlike conditions.", "This could explain the choice: {explanations:list 3}.")
def choice_may_be_confounded(study: Study, found: Choice, best: Candidate) -> Iterator[Values]:
    around = circumstances(study) if found.leads else {}
    clauses = [text for name in found.leads for text in other_explanations(around[name], around[best.name])]
    if clauses:
        yield {"explanations": list(dict.fromkeys(clauses))}


@caution("A lighter load missed the goal:", "{miss}.")
def lighter_load_missed(study: Study, found: Choice, best: Candidate) -> Iterator[Values]:
    lighter = [load for load in best.answer.loads if load.missed and load.case.load < best.load.case.load]
    if lighter:
        yield {"case": lighter[-1].case.name, "miss": miss(found.goal, lighter[-1])}


@caution("Not chosen by price.", "There is no price for {names:list}, so the choice is by rate {per}.")
def not_chosen_by_price(study: Study, found: Choice, best: Candidate) -> Iterator[Values]:
    contenders = [best, *(lead.other for lead in found.leads.values())]
    lacking = [candidate.name for candidate in contenders if not candidate.hourly_price]
    if 0 < len(lacking) < len(contenders):
        yield {"names": lacking, "per": PER_SIZE[found.basis]}


@caution(
    "Unlike hardware.",
    "The GPUs of some deployments are unknown, so the choice is by rate per replica. Give each a price.",
)
def gpus_not_comparable(study: Study, found: Choice, best: Candidate) -> Iterator[Values]:
    if found.basis == "replicas" and any(candidate.gpus for candidate in found.contenders):
        yield {}


@caution("Only what was measured.", "No heavier load missed the goal, so a replica may serve more.", "info")
def limit_not_reached(study: Study, found: Choice, best: Candidate) -> Iterator[Values]:
    if best.load.is_search:
        if any(reading.missed_at is None for reading in best.load.readings):
            yield {}
    elif found.goal.limits and best.load is best.answer.loads[-1]:
        yield {}


@caution(
    "No count of replicas.",
    "The rate holds for {concurrency:count request} in flight. Requests that arrive at random queue more, so "
    "give the goal a “demand” to size a fleet.",
    "info",
)
def closed_loop_only(study: Study, found: Choice, best: Candidate) -> Iterator[Values]:
    if not (found.goal.demand or best.load.case.traits.open_loop):
        yield {"case": best.load.case.name, "concurrency": best.load.case.concurrency or 1}


@caution(
    "GPUs not measured.",
    "No telemetry shows the GPUs of {deployment}. Their number is the study's “devices” or “expect.count”, "
    "if it states one.",
    "info",
)
def gpus_not_measured(study: Study, found: Choice, best: Candidate) -> Iterator[Values]:
    if best.gpus != 0 and not measured_gpus(best.load.readings):
        yield {}


@caution("No cost.", "{deployment} has no known GPU. Give “price: {{hour: …}}” for a whole replica.", "info")
def no_gpu_to_price(study: Study, found: Choice, best: Candidate) -> Iterator[Values]:
    if best.plan.price and not best.hourly_price:
        yield {}


_REMEDIES = {
    "incomplete": "Results are still missing for {names:list}. Finish the run.",
    "no_capacity": (
        "No search has found the capacity of {names:list} under arrivals, and a ladder can rank them "
        "wrongly. “dayzero run” on a study with this goal adds the search."
    ),
    "unanswered": (
        "The records do not show whether {names:list} can keep the goal; the table of candidates says why. "
        "Measure with more requests."
    ),
    "too_few_requests": (
        "{requests:count request} on {names:list}, {over} of them over a limit, do not show that the limits "
        "hold. Raise “requests” until there are {needed:,} distinct ones, or give the goal a “demand”."
    ),
    "measured_once": "{names:list} had one start each, and starts differ by luck. Set “starts: {starts}”.",
    "more_starts": "The starts of {names:list} differ too much to tell them apart. Set “starts: {starts}”.",
    "cannot_restart": (
        "{names:list} cannot be told apart on one start, and dayzero cannot restart a server at a “url”. "
        "Give each a “command”."
    ),
    "no_load_missed": "{names:list} were not both loaded to their limit. Add a heavier load, or a “demand”.",
    "one_price_for_two_sizes": (
        "{names:list} have one “price.hour”, but {gpus[0]} and {gpus[1]} GPUs. Give “gpu_hour”, or each its "
        "own price."
    ),
    "fidelity_unresolved": (
        "The answers of {names:list} may or may not diverge beyond the limit. Raise “fidelity.budget”, or "
        "allow that divergence with “fidelity.accept”."
    ),
    "reference_disputed": (
        "The answers of {names:list} differ from those of {reference}, and nothing shows which are right. "
        "Name the one that you trust as “fidelity.reference”."
    ),
}
_NEED_NO_SERVER = ("one_price_for_two_sizes", "reference_disputed")
_NEED_MORE_STARTS = ("measured_once", "more_starts")
_MOST_STARTS = 10


def _sentence(values: Values) -> str:
    text = _REMEDIES[values["reason"]] + "[[ Each start needs a round, so also set “rounds: {rounds}”.]]"
    if values["seconds"] == 0:
        return fill(f"{text} Nothing needs to be measured again.", values)
    return fill(text + "[[ That takes about {seconds:rough_duration}.]]", values)


@finding("warning", "To decide it:", _sentence, "recommendation", listed=4)
def undecided(study: Study) -> Iterator[Values]:
    if not (found := study.recommendation):
        return
    for question in _merged(found.open_questions):
        values: Values = question.values | {"reason": question.code, "starts": DEFAULT_STARTS}
        cases = {name: found.candidates[name].plan.cases for name in values["names"]}
        if question.code == "more_starts":
            have = max(case.starts for case in cases[values["names"][0]])
            wanted = have + (values["more_starts"] or _MOST_STARTS)
            values["starts"] = max(have + 1, min(wanted, _MOST_STARTS))
        has_few_rounds = any(case.rounds < values["starts"] for own in cases.values() for case in own)
        if question.code in _NEED_MORE_STARTS and has_few_rounds:
            values["rounds"] = values["starts"]
        if question.code == "too_few_requests":
            enough = fewest_requests(found.goal.percentile) * (1 + values["over"])
            values["needed"] = max(enough, 2 * values["requests"])
        needs_server = question.code not in _NEED_NO_SERVER
        yield values | {"seconds": _seconds(study, found, values) if needs_server else 0}


def _merged(questions: list[Reason]) -> list[Reason]:
    """Join the questions that one remedy answers, such as those about each of several rivals."""
    merged: dict[str, Reason] = {}
    for code, values in questions:
        names = [*merged[code].values["names"], *values["names"]] if code in merged else values["names"]
        if code not in merged or code not in _NEED_NO_SERVER:
            merged[code] = Reason(code, values | {"names": list(dict.fromkeys(names))})
    return list(merged.values())


def _seconds(study: Study, found: Choice, values: Values) -> float | None:
    """Estimate the remedy's time from the starts and rounds on record. None if there is none to go by."""
    ended, total = durations(study), 0.0
    for name in values["names"]:
        cases = study.deployment(name).plan.cases
        have = max((case.starts for case in cases), default=1)
        start_s = usual_seconds(ended, name, START)
        if start_s is None:
            return None
        one_start_s = start_s + sum(usual_seconds(ended, name, case.name) or 0 for case in cases)
        rates = [load.rate for load in found.candidates[name].loads]
        match values["reason"]:
            case "measured_once" | "more_starts" | "cannot_restart":
                total += max(values["starts"] - have, 1) * one_start_s
            case "no_capacity" if rates:
                searched = USUAL_REQUESTS + (DEFAULT_STARTS - 1) * USUAL_REQUESTS_TO_CONFIRM
                total += DEFAULT_STARTS * start_s + searched / median(rates)
            case "incomplete":
                left = (len(case.rounds) - len(case.accepted) for case in study.deployment(name).cases)
                total += min(max([1, *left]), have) * one_start_s
            case "fidelity_unresolved":  # only the user knows by how much the budget will be raised
                return None
            case "too_few_requests":
                total += have * start_s + values["needed"] / found.candidates[name].shown.rate
            case _:
                total += have * one_start_s
    return total if math.isfinite(total) and total else None
