"""What else could explain a difference between deployments, such as the hardware or a busy host."""

from collections.abc import Iterator

from dayzero.analysis.circumstances import Circumstances, circumstances
from dayzero.analysis.environment import environment_facts
from dayzero.analysis.settings import differing, settings_by_deployment
from dayzero.analysis.study import Study
from dayzero.findings.registry import Values, caveat, finding
from dayzero.rules.host import slowdown
from dayzero.wording import fill, listing

_LONG_COMPILE_S = 10
_CLAUSES = {
    "hardware": "{deployment} ran on {hardware:list} and {other} on {other_hardware:list}",
    "hosts": "{deployment} and {other} ran on different hosts",
    "slower_host": "the host took {share:percent} longer for the same CPU work while {deployment} ran",
    "compiled": "a start of {deployment} first compiled for {seconds:duration}",
    "loosened": "the gate was loosened for {deployment} ({limits:list})",
}
_BUSY = (
    "in {rounds:count round} on {deployment}, other processes used up to {other_cores:.1f} cores and up to "
    "{stolen_percent:.0f}% of the CPU time was stolen"
)


def _disadvantages(side: Circumstances, other: Circumstances) -> Iterator[Values]:
    if share := slowdown(side.calibrations_ms, other.calibrations_ms):
        yield {"what": "slower_host", "deployment": side.name, "share": share}
    if side.compile_s and side.compile_s >= max(_LONG_COMPILE_S, 2 * (other.compile_s or 0)):
        yield {"what": "compiled", "deployment": side.name, "seconds": side.compile_s}
    if side.loosened:
        yield {"what": "loosened", "deployment": side.name, "limits": side.loosened}


def _unlike(one: Circumstances, other: Circumstances) -> Iterator[Values]:
    names = {"deployment": one.name, "other": other.name}
    if kinds := differing([one.hardware, other.hardware]):
        first, second = (
            [own.hardware[kind] for kind in kinds if kind in own.hardware] or ["the CPU"]
            for own in (one, other)
        )
        yield {"what": "hardware", **names, "hardware": first, "other_hardware": second}
    elif one.hosts and other.hosts and one.hosts != other.hosts:
        yield {"what": "hosts", **names}
    yield from _disadvantages(one, other)
    yield from _disadvantages(other, one)


def _clause(values: Values) -> str:
    return fill(_CLAUSES[values["what"]], values)


def _host_load(side: Circumstances) -> Values:
    return {
        "deployment": side.name,
        "rounds": len(side.disturbed),
        "other_cores": max(metrics.get("host_other_cpu_percent") or 0 for metrics in side.disturbed) / 100,
        "stolen_percent": max(metrics.get("host_steal_percent") or 0 for metrics in side.disturbed),
    }


def other_explanations(one: Circumstances, other: Circumstances) -> list[str]:
    """Clauses that name what differed between the two, for a claim that is read without the findings."""
    clauses = list(map(_clause, _unlike(one, other)))
    for side in one, other:
        if side.disturbed:
            clauses.append(fill(_BUSY, _host_load(side)))
        if side.faking:
            clauses.append(f"{side.name} fakes a part of its work with {listing(side.faking)}")
        if side.random_speculation:
            clauses.append(f"{side.name} speculated on random words in {listing(side.random_speculation, 3)}")
    return clauses


@finding(
    "warning",
    "Unlike conditions.",
    lambda values: f"This could explain a difference: {_clause(values)}.",
    listed=3,
    see="environment",
)
def unlike_conditions(study: Study) -> Iterator[Values]:
    pairs = study.comparisons[["baseline", "candidate"]].drop_duplicates()
    around = {} if pairs.empty else circumstances(study)
    # A deployment is held against the first that it is compared with, so that a sweep gives no square.
    found = {
        (values["what"], values["deployment"], values.get("other")): values
        for baseline, candidate in pairs.drop_duplicates("candidate").itertuples(index=False)
        for values in _unlike(around[candidate], around[baseline])
    }
    return iter(found.values())


@caveat(
    "warning",
    "Other load on the host.",
    f"The host was busy: {_BUSY}.",
    advice="An idle host may be faster.",
    see="resources",
)
def busy_host(study: Study) -> Iterator[Values]:
    return (_host_load(side) for side in circumstances(study).values() if side.disturbed)


@caveat("info", "Different hosts.", "The rounds of {deployment} ran on {hosts} hosts.", see="starts")
def different_hosts(study: Study) -> Iterator[Values]:
    for side in circumstances(study).values():
        if len(side.hosts) > 1:
            yield {"deployment": side.name, "hosts": len(side.hosts)}


@caveat(
    "info",
    "The deployments differ.",
    "They differ in {items:list}.",
    advice="A result belongs to a deployment as a whole.",
    see="settings",
)
def unlike_setups(study: Study) -> Iterator[Values]:
    compared = {*study.comparisons["baseline"], *study.comparisons["candidate"]}
    items = [
        item
        for rows in (settings_by_deployment(study), environment_facts(study))
        for item in differing([rows[name] for name in study.names if name in compared])
        if item.lower() != "engine"  # a different engine is the subject of the comparison
    ]
    if items:
        yield {"items": items}
