"""Scrubs settings that stand under the keys of a study file. A key that is in no table here holds a setting.

A table names a key alone, or after the section that it is in.
"""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any, get_args

from pydantic import BaseModel

from dayzero.publishing.scrubbing import Scrubber
from dayzero.study.schema import Study

_BY_NAME = {"deployments", "cases", "processes", "models", "mix", "modes", "custom_checks", "retests"}
"""These map names to sections."""
_NAMES = {
    *("study", "title", "name", "family", "recipe", "extends", "engine", "repo", "revision", "include"),
    *("cases", "modes", "checks", "gates", "waive", "group", "of", "reference", "case", "tasks", "metric"),
    *("currency", "effort", "thinking_mode", "no_code", "api_key_env", "gpu_resource", "encoding", "field"),
    *("expect.model", "dataset.file", "trace.file", "markers", "report"),
}
_PROMPTS = {
    *("custom_checks.prompt", "custom_checks.expect", "messages.content", "retests.prompt", "retests.expect"),
    *("reasoning.prompt", "reasoning.expect", "agreement.prompts", "recall.instruction"),
}
_FIELDS = {"env", "extra_body", "flags", "sweep", "generation", "patch", "headers"}
_COMMANDS = {"command", "options", "runtime", "kubectl"}
_KEYED_BY_SETTINGS = {"mounts", "addresses"}
_PUBLIC_IMAGE = re.compile(r"(?:(?:docker|quay|ghcr|nvcr)\.io/|(?![^/]*[.:][^/]*/))\w[\w./:@-]*(?<!\.sif)")


def entries(data: Any, section: str = "") -> Iterator[tuple[str, str, Any]]:
    """Each key of a study that is not inside free-form JSON, with its section and its value."""
    for key, value in data.items() if isinstance(data, dict) else ():
        yield section, key, value
        if key in _BY_NAME and isinstance(value, dict):
            for part in value.values():
                yield from entries(part, key)
        elif key not in _FIELDS:
            yield from entries(value, key)


def declared_names(data: Any) -> Iterator[str]:
    """The names that a study declares: of its parts, its models, its public images and its own mounts."""
    for _, key, value in entries(data):
        if key in _BY_NAME and isinstance(value, dict):
            yield from map(str, value)
        elif key == "mounts" and isinstance(value, dict):
            yield from (inside for inside, source in value.items() if _is_own_file(inside, source))
        elif not isinstance(value, str):
            continue
        elif key == "repo" or (key == "model" and re.match(r"\w", value)):  # an import has the second
            name = value.rpartition("/")[2]
            yield from (value, name, *(name[: dash.start()] for dash in re.finditer("[-_]", name)))
        elif key in ("dataset", "trace") and value.startswith("hf://datasets/"):
            yield from (value, "/".join(re.split("[/@]", value)[3:5]))
        elif key in ("image", "helper_image") and _PUBLIC_IMAGE.fullmatch(value):
            for name in value, value.partition("@")[0], re.split("[:@]", value)[0]:
                yield from (name, f"docker.io/{name}", f"docker.io/library/{name}")


def _is_own_file(inside: str, source: str) -> bool:
    return not source.startswith(("/", "~")) and PurePosixPath(inside).name == PurePosixPath(source).name


def scrubbed_keys(data: Any, scrubber: Scrubber, key: str = "", section: str = "") -> Any:
    """Scrub a study, a deployment or a case. `data` is the value of `key` in `section`."""
    place = f"{section}.{key}".lstrip(".")
    if key in _FIELDS:
        return scrubber.fields(data)
    if place in _PROMPTS:
        return _prompts(data, scrubber, place)
    if isinstance(data, dict) and key in _BY_NAME:
        return {name: _section(part, scrubber, key) for name, part in data.items()}
    if isinstance(data, dict) and key in _KEYED_BY_SETTINGS:
        return {scrubber.setting(str(name), key): scrubber.fields(part, key) for name, part in data.items()}
    if isinstance(data, dict):
        return _section(data, scrubber, key)
    if isinstance(data, list | tuple):
        return [scrubbed_keys(item, scrubber, key, section) for item in data]
    if not isinstance(data, str) or data.lower() in _CHOICES:
        return data
    if _NAMES & {key, place} or section in ("markers", "report"):
        return scrubber.unhidden(data)
    if key == "publish":  # it must stay an address; this one is reserved for examples
        return data if scrubber.setting(data, "publish address") == data else "192.0.2.1"
    return scrubber.command(data) if key in _COMMANDS else scrubber.setting(data, place)


def _section(data: Any, scrubber: Scrubber, section: str) -> Any:
    if not isinstance(data, dict):  # a shorthand, such as a mode's effort
        return scrubbed_keys(data, scrubber, section)
    return {key: scrubbed_keys(part, scrubber, str(key), section) for key, part in data.items()}


def _prompts(data: Any, scrubber: Scrubber, place: str) -> Any:
    if scrubber.prompts:
        return data
    if isinstance(data, dict):  # the keys of `json_equals` are the user's too
        return {
            key: _prompts(str(part) if key == "json_equals" and part else part, scrubber, place)
            for key, part in data.items()
        }
    if isinstance(data, list):
        return [_prompts(item, scrubber, place) for item in data]
    if not isinstance(data, str) or not data.strip():
        return data
    if place.endswith("expect"):
        return scrubber.placeholder("answer", data, place)
    scrubber.questions.add(data)
    return scrubber.placeholder("prompt", data, place)


def _choices(hint: Any) -> frozenset[str]:
    """The words of every key that offers a choice, such as `chat` and `poisson`."""
    if isinstance(hint, str):
        return frozenset([hint.lower()])
    is_model = isinstance(hint, type) and issubclass(hint, BaseModel)
    parts = [field.annotation for field in hint.model_fields.values()] if is_model else get_args(hint)
    return frozenset().union(*map(_choices, parts))


_CHOICES = _choices(Study)
