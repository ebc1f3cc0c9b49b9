"""A deployment's settings as rows, so that they can be compared in one table, and searched."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dayzero.analysis.results import DeploymentResults, StudyResults
from dayzero.engines.registry import ENGINES, MEANINGS, RANDOM_WEIGHTS
from dayzero.records.provenance import Weights
from dayzero.records.starts import StartRecord
from dayzero.study.command import parse_command
from dayzero.study.command_arguments import HUB_NAME, Invocation
from dayzero.wording import grouped

_ROW_NAMES = {flag: name for name, flags in MEANINGS.items() for flag in flags}
_ADDRESSES = ("--host", "--port", "port", "url", "host")
_SIMULATING = {name for engine in ENGINES.values() for name in engine.simulating_variables}
_OFF = re.compile(r"(?i)|0|0\.0+|-[\d.]+|false|no?|off")
_SYNTHETIC_ACCEPTANCE = re.compile(r"synthetic[-_]acceptance[-_](?:length|rates)(?!\W*null)")


def settings_by_deployment(study: StudyResults) -> dict[str, dict[str, str]]:
    """Each deployment's rows. The values of a setting that is given several times are joined."""
    settings = {}
    for deployment in study.deployments:
        by_name = grouped(_rows(_without_unconfirmed_models(deployment)), lambda row: row[0])
        settings[deployment.name] = {name: ", ".join(text for _, text in by_name[name]) for name in by_name}
    return settings


def loaded_models(deployment: DeploymentResults, start: StartRecord) -> dict[str, Weights]:
    """The weights that a report may name.

    Earlier versions recorded the pinned model even where the command gave the engine a hub's name.
    """
    stated = deployment.plan.settings.get("model")
    is_pinned = isinstance(stated, dict) and "repo" in stated
    names = (call.model.text for call in calls_of(deployment) if call.model)
    models = dict(start.provenance.models)
    if is_pinned and any(HUB_NAME.fullmatch(name) for name in names):
        models.pop("model", None)
    return models


def _without_unconfirmed_models(deployment: DeploymentResults) -> dict[str, Any]:
    settings: dict[str, Any] = dict(deployment.plan.settings)
    if starts := deployment.serving_starts:
        loaded = {name for start in starts for name in loaded_models(deployment, start)}
        if "model" not in loaded:
            settings.pop("model", None)
        other_models = {name: model for name, model in settings.pop("models", {}).items() if name in loaded}
        if other_models:
            settings["models"] = other_models
    return settings


def calls_of(deployment: DeploymentResults) -> list[Invocation]:
    """The calls of a server in the commands of all its processes."""
    settings: dict[str, Any] = deployment.plan.settings
    commands = (process.get("command") for process in (settings.get("processes") or {"": settings}).values())
    return [call for command in commands if command for call in parse_command(command).calls]


def differing(columns: Sequence[Mapping[str, str]]) -> list[str]:
    """The rows that are not alike in all columns. A column with no rows is unknown, not different."""
    known = [column for column in columns if column]
    names = dict.fromkeys(name for column in known for name in column)
    return [name for name in names if len({column.get(name) for column in known}) > 1]


def faking_settings(settings: Mapping[str, Any]) -> list[str]:
    """Name the settings that make an engine simulate its work. Some public recipes contain them."""
    found = []
    for row, value in _rows(settings):
        name = row.rpartition(": ")[2]
        if name in _SIMULATING and not _OFF.fullmatch(value):
            found.append(name)
        elif (name, value) == RANDOM_WEIGHTS:
            found.append(f"{name} {value}")
        elif match := _SYNTHETIC_ACCEPTANCE.search(f"{name} {value}"):
            found.append(match[0])
    return list(dict.fromkeys(found))


def _rows(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in settings.items():
        if name == "command":
            yield from ((prefix + flag, text) for flag, text in _command_rows(value))
        elif name == "processes":
            for process, process_settings in value.items():
                yield from _rows(process_settings, f"{process}: ")
        elif name == "env":
            yield from ((prefix + variable, str(text)) for variable, text in value.items())
        elif isinstance(value, dict) and value and name != "extra_body":
            yield from _rows(value, f"{prefix}{name}.")
        elif name not in _ADDRESSES:
            yield prefix + name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _command_rows(command: str) -> Iterator[tuple[str, str]]:
    """The variables that the command sets, then its server's program and flags."""
    parsed = parse_command(command)
    for _, word in parsed.assignments:
        name, value = word.partition()
        yield name, value.text
    for call in parsed.calls:
        commands = (word for word in call.wrappers if word not in call.assignments)
        wrappers = (word for word in commands if word.text not in ("exec", "env"))
        yield "Program", " ".join(word.text for word in (*wrappers, *call.program, *call.positionals))
        for flag in call.flags:
            if flag.name not in _ADDRESSES:
                values = " ".join(word.text for word in flag.values)
                yield _ROW_NAMES.get(flag.name, flag.name), values or "yes"
