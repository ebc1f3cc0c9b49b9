"""What else could explain a difference between two deployments, such as the hardware or a busy host."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dayzero.analysis.environment import HARDWARE, environment_facts
from dayzero.analysis.settings import faking_settings
from dayzero.analysis.speculation import on_random_words
from dayzero.analysis.study import Study
from dayzero.records.rounds import Metrics
from dayzero.rules.host import was_disturbed
from dayzero.study.cases import Validity


@dataclass(frozen=True)
class Circumstances:
    """The conditions of one deployment's accepted rounds."""

    name: str
    hardware: Mapping[str, str]
    hosts: frozenset[str]
    calibrations_ms: Sequence[float]
    disturbed: Sequence[Metrics]
    """The metrics of each round that the host disturbed."""
    compile_s: float | None
    """The longest that one of its starts spent compiling."""
    loosened: Sequence[str]
    """The limits of the gate that are looser than by default, each as `key: limit`."""
    faking: Sequence[str]
    """Its settings that simulate a part of the work."""
    random_speculation: Sequence[str]
    """The cases in which it speculated on random words."""


def circumstances(study: Study) -> dict[str, Circumstances]:
    """Return the circumstances of each deployment, by name."""
    facts = environment_facts(study)
    used = study.starts.merge(study.rounds[["deployment", "start"]].drop_duplicates())
    found = {}
    for deployment in study.deployments:
        name = deployment.name
        rounds = [record.metrics for case in deployment.cases for record in case.accepted]
        starts = used[used["deployment"] == name]
        found[name] = Circumstances(
            name,
            {kind: facts[name][kind] for kind in HARDWARE if kind in facts[name]},
            frozenset(starts["host"].dropna()),
            calibrations_ms=[ms for metrics in rounds if (ms := metrics.get("host_calibration_ms"))],
            disturbed=list(filter(was_disturbed, rounds)),
            compile_s=max(starts["compile_s"].dropna(), default=None),
            loosened=_loosened(deployment.plan.validity),
            faking=faking_settings(deployment.plan.settings),
            random_speculation=[case.name for case in on_random_words(study, deployment)],
        )
    return found


def _loosened(stated: Mapping[str, object]) -> list[str]:
    """Return the limits above their defaults. Every limit of the gate is an upper limit."""
    defaults = Validity().model_dump()
    limits = {key: limit for key, limit in stated.items() if isinstance(limit, int | float)}
    return [f"{key}: {limit:g}" for key, limit in limits.items() if limit > defaults.get(key, limit)]
