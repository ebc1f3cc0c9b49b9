"""Makes a deployment's commands serve what the study pins, and finds what is known to fail.

It runs when the study file is read, and not in each job.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from dayzero.study.command_arguments import assignments_of
from dayzero.study.command_edits import mended, tidy
from dayzero.study.command_mistakes import beyond_limits, shell_mistake
from dayzero.study.command_review import Change, Outcomes, Refusal, Remark
from dayzero.study.command_serving import ServingReview
from dayzero.study.command_syntax import edited
from dayzero.study.command_weights import WeightsReview
from dayzero.study.deployments import SERVER_KEYS, Deployment
from dayzero.study.pasting import Pasting
from dayzero.study.source import Keys, Mistakes, Place, command_holders
from dayzero.study.weights import lacks_source

_OWN_FIELDS = ("messages", "prompt", "stream")
_SUBMITTING_PROGRAMS = ("kubectl", "helm", "sbatch")
_MAX_CHANGES = 200


@dataclass
class Adapted:
    keys: Keys
    """The deployment's keys, with every change made."""
    changes: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    mistakes: Mistakes = field(default_factory=list)
    """Each with its place in the deployment."""


def adapt(keys: Keys, folder: Path, *, here: bool = False) -> Adapted:
    """Make one change at a time, and review the result again, until nothing is left to change.

    `folder` holds the study. With `here`, the files and variables that a command needs must exist.
    """
    result = Adapted(keys)
    while deployment := _server_of(result.keys, folder):
        if any(beyond_limits(process.command) for process in deployment.launches.values()):
            break
        found = [
            (() if deployment.command else ("processes", name), outcome)
            for name in deployment.launches
            for outcome in _outcomes(deployment, name, here)
        ]
        changed = ((one, _changed(result.keys, at, one)) for at, one in found if isinstance(one, Change))
        change, keys = next((pair for pair in changed if pair[1] != result.keys), (None, keys))
        if change and len(result.changes) < _MAX_CHANGES:
            result.keys = keys
            result.changes.append(change.text)
            continue
        for place, outcome in found:
            if isinstance(outcome, Remark):
                result.remarks.append(outcome.text)
            else:
                cause = ", but `env` sets it; remove it from there" if isinstance(outcome, Change) else ""
                result.mistakes.append(((*place, "command"), outcome.text + cause))
        break
    return result


def as_served(settings: Keys) -> Keys:
    """The server's settings that a study with these keys has today. Earlier releases stored them as typed."""
    keys = adapt(Pasting({}).deployment("", settings) | {"name": ""}, Path()).keys
    deployment = _server_of(keys, Path())
    return deployment.server_settings() if deployment else settings


def _server_of(keys: Keys, folder: Path) -> Deployment | None:
    """The deployment with only the keys of its server, so that a mistake in a case does not stop a review."""
    own = {key: value for key, value in keys.items() if key in (*SERVER_KEYS, "name", "expect")}
    if lacks_source(own.get("model")):
        del own["model"]
    try:
        deployment = Deployment.model_validate(own)
    except ValidationError:
        return None  # the reader reports it
    deployment._folder = folder
    return deployment


def _outcomes(deployment: Deployment, name: str, here: bool) -> Outcomes:
    process = deployment.launches[name]
    calls = process.parsed.calls
    if not (process.port or "PORT" in process.command):  # with a port, it may forward a server to here
        calls = tuple(call for call in calls if call.name not in _SUBMITTING_PROGRAMS)
    for call in calls:
        yield from WeightsReview(deployment, name, call, here).outcomes()
    if calls:
        yield from ServingReview(deployment, name, calls[-1], here).outcomes()
    elif process.parsed.runs(*_SUBMITTING_PROGRAMS):
        yield Refusal(
            "it starts its server elsewhere; give the engine's own command, and see docs/clusters.md"
        )
    elif all(map(assignments_of, process.parsed.steps)):
        yield Refusal("it only sets variables; add the call of the server")


def _changed(keys: Keys, place: Place, change: Change) -> Keys:
    holders = command_holders(keys)
    if change.edits:
        holders[place]["command"] = tidy(edited(tidy(holders[place]["command"]), change.edits))
    holders[place].update(change.process_keys)
    changed = holders[()] | change.deployment_keys
    if "model" in change.deployment_keys and lacks_source(keys.get("model")):
        # What is converted to GGUF is the original weights, and no quantization that the command asks for.
        converted = {"include": ()} if "gguf" in keys["model"] else {}
        changed["model"] = changed["model"] | converted | keys["model"]
    return changed


def shell_mistakes(keys: Keys) -> Iterator[tuple[Place, str]]:
    """Yield what bash would misread in the commands among a deployment's keys."""
    for place, holder in command_holders(keys).items():
        if isinstance(holder.get("command"), str) and (mistake := shell_mistake(mended(holder["command"]))):
            yield (*place, "command"), mistake


def case_mistakes(deployment: Deployment) -> Iterator[tuple[Place, str]]:
    """Yield why the deployment could not serve its cases, with the place in the deployment."""
    bodies: dict[Place, dict[str, Any]] = {(): deployment.extra_body} if deployment.cases else {}
    for name, family in deployment.cases.items():
        bodies["cases", name] = family.extra_body
        bodies |= {("cases", name, "mix", part): share.extra_body for part, share in family.mix.items()}
    for place, body in bodies.items():
        for key in _OWN_FIELDS:
            if key in body:
                yield (*place, "extra_body", key), "dayzero writes this field of a request; remove it"
    for case in deployment.matrix:
        if mistake := case.client_mistake(deployment.url or "", deployment.headers, deployment.extra_body):
            yield ("cases", case.family, "client"), mistake
    context = deployment.stated_context
    for case in deployment.matrix:
        if context and case.context > context:
            needs = f"case {case.name} needs {case.context:,} tokens of context"
            remedy = "shorten the case, or give this deployment its own cases"
            yield (), f"{needs}, but the deployment has {context:,}; {remedy}"
            break
