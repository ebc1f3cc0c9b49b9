"""Where the work was not that of real traffic, not what the study asked for, or not the same for all."""

from collections.abc import Iterator

from dayzero.analysis.results import CaseResults
from dayzero.analysis.settings import faking_settings
from dayzero.analysis.speculation import on_random_words, reports_drafts, speculates
from dayzero.analysis.study import Study
from dayzero.findings.registry import Values, caveat, finding
from dayzero.rules.hits import is_below_ideal
from dayzero.rules.work import does_less_work, reply_tokens
from dayzero.wording import grouped


@finding(
    "warning",
    "Faked result.",
    "With {settings:list}, a part of the work of {deployment} is simulated.",
    advice="Such figures are not those of serving the model.",
    listed=2,
    see="settings",
)
def faked(study: Study) -> Iterator[Values]:
    for deployment in study.deployments:
        if deployment.accepted and (settings := faking_settings(deployment.plan.settings)):
            yield {"deployment": deployment.name, "settings": settings}


@finding(
    "warning",
    "Speculation on random words.",
    "In {case}, {deployment} made drafts on random words[[, and {accepted:percent} of them were accepted]].",
    advice="A model tends to repeat itself after such prompts, so far fewer drafts may be accepted on real "
    "ones. Measure with “dataset:”.",
    see="speculation",
)
def speculation_on_random_words(study: Study) -> Iterator[Values]:
    for deployment in study.deployments:
        for case in on_random_words(study, deployment):
            yield case.where | {"accepted": case.medians.get("spec_acceptance_rate")}


@caveat(
    "info",
    "Acceptance unknown.",
    "Speculative decoding is on for {deployment}, but no draft was reported.",
    advice="None was made, or the server's metrics are off.",
    see="settings",
)
def drafts_unreported(study: Study) -> Iterator[Values]:
    for deployment in study.deployments:
        is_measured = any(case.accepted for case in deployment.cases) and not study.manifest.imported
        if is_measured and speculates(deployment) and not reports_drafts(deployment):
            yield {"deployment": deployment.name}


@caveat(
    "warning",
    "Hits below the ideal.",
    "In {case} on {deployment}, {cached:percent} of the input was cached, of a possible {ideal:percent}.",
    advice="The prefix cache may be off, too small, or spread over replicas.",
    see="replay",
)
def hits_below_ideal(study: Study) -> Iterator[Values]:
    for case in study.cases:
        if (ideal := case.medians.get("ideal_cached_ratio")) and is_below_ideal(dict(case.medians), ideal):
            yield case.where | {"cached": case.medians["cached_ratio"], "ideal": ideal}


@caveat(
    "warning",
    "Dropped requests.",
    "Each round of {case} on {deployment} left out {dropped:count request} as too long for the context.",
    advice="The figures hold for the shorter ones only.",
    see="replay",
)
def requests_dropped(study: Study) -> Iterator[Values]:
    for case in study.cases:
        if "dropped" in case.stats and case.stats["dropped"].max:
            yield case.where | {"dropped": case.stats["dropped"].max}


def _compared(study: Study) -> Iterator[list[CaseResults]]:
    """Each case as every deployment ran it. rules/likeness.py gave them their labels."""
    labelled = grouped(zip(study.matrix["label"], study.cases, strict=True), lambda pair: pair[0])
    return ([case for _, case in same] for same in labelled.values())


@caveat(
    "warning",
    "Different cases under one name.",
    "The lengths or the load of {case} differ between deployments.",
    advice="Only like is compared with like.",
    see="matrix",
)
def unlike_cases(study: Study) -> Iterator[Values]:
    labels = study.matrix.groupby("case", sort=False)["label"].nunique()
    return ({"case": name} for name in labels.index[labels > 1])


def _unlike_options(cases: list[CaseResults]) -> list[str]:
    options = [case.sent.options for case in cases]
    keys = dict.fromkeys(key for own in options for key in own)
    return [key for key in keys if any(own.get(key) != options[0].get(key) for own in options)]


@caveat("warning", "Different requests.", "In {case}, the deployments differ in {options:list}.")
def unlike_requests(study: Study) -> Iterator[Values]:
    for cases in _compared(study):
        if options := _unlike_options(cases):
            yield {"case": cases[0].name, "options": options}


@caveat("info", "Different prompts.", "The deployments got different prompts in {case}.")
def unlike_prompts(study: Study) -> Iterator[Values]:
    for cases in _compared(study):
        hashes = {
            (number, outcome.accepted.prompts_sha256)
            for case in cases
            for number, outcome in case.rounds.items()
            # Searches take different numbers of steps, and so of prompts.
            if outcome.accepted and outcome.accepted.prompts_sha256 and case.plan.kind != "slo"
        }
        if len(hashes) > len({number for number, _ in hashes}) and not _unlike_options(cases):
            yield {"case": cases[0].name}


@finding(
    "warning",
    "Shorter replies.",
    "In {case}, the mean reply has {shortest:,.0f} tokens on {deployment} and {longest:,.0f} on {other}.",
    advice="Shorter replies end sooner, so they win no comparison; “force_length” makes them equal.",
)
def shorter_replies(study: Study) -> Iterator[Values]:
    for cases in _compared(study):
        free = [one for one in cases if not one.plan.traits.exact_output and reply_tokens(one.medians) > 0]
        longest = max(free, key=lambda case: reply_tokens(case.medians), default=None)
        for case in free:
            if longest and does_less_work(case.medians, longest.medians) == "shorter_replies":
                lengths = {"shortest": reply_tokens(case.medians), "longest": reply_tokens(longest.medians)}
                yield case.where | lengths | {"other": longest.deployment}
