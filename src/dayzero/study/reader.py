"""Turns a study file into a Study, or into one error that names each mistake with its line and its fix."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from dayzero.errors import DayzeroError, suggest
from dayzero.redaction import redact
from dayzero.study.deployments import Deployment
from dayzero.study.for_goal import goal_mistakes, prepare_for_goal
from dayzero.study.inheritance import DERIVED_KEYS, Variants, origin_of, resolve
from dayzero.study.pasting import Pasting
from dayzero.study.report import ImportedStudy
from dayzero.study.review import Adapted, adapt, case_mistakes, shell_mistakes
from dayzero.study.schema import Study
from dayzero.study.source import Keys, Mistakes, Place, Source, mapping, read_source

_MAX_MESSAGES = 30


@dataclass(frozen=True)
class Reading:
    study: Study
    reviews: dict[str, Adapted]
    """By deployment, what was changed in its commands, and what is worth knowing of them."""


def read_study(path: Path, overrides: Mapping[str, Any] | None = None, **options: bool) -> Study:
    """Read and validate a study file. The arguments are those of `read_with_changes`."""
    return read_with_changes(path, overrides, **options).study


def read_with_changes(
    path: Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    to_run: bool = True,
    here: bool = False,
    literal: bool = False,
) -> Reading:
    """Read a study file, with `overrides` in place of its top-level keys. All mistakes are told at once.

    Unless `to_run`, a study is read even if its commands would not work, so that its results open. With
    `here`, the files and variables that they need must exist. With `literal`, they stay as they are typed,
    which is how releases before 0.3 ran them.
    """
    source = read_source(path)
    data = {key: value for key, value in {**source.data, **(overrides or {})}.items() if value is not None}
    pasting, typed = Pasting(data), mapping(data.get("deployments"))
    resolved, found = resolve(data if literal else pasting.study(), literal=literal)
    deployments: dict[str, Keys] = resolved["deployments"] if typed else {}
    refused: dict[Place, str] = {}
    if to_run:
        refused.update(pasting.mistakes)
        for name, keys in typed.items():  # the shell's mistake explains the others, and so replaces them
            refused.update(_in_deployment(name, shell_mistakes(mapping(keys))))
    found += refused.items()
    reviews: dict[str, Adapted] = {}
    for name, keys in deployments.items():
        origin = origin_of(keys.get("recipe") or name, typed)
        if any(place[1] == origin for place in refused):
            # The other keys stay, for their mistakes to be found. The command may be too large to parse.
            deployments[name] = keys | {"command": "serve", "processes": {}, "nodes": 1}
        elif not literal:
            review = reviews[name] = adapt(keys, path.absolute().parent, here=here)
            review.changes[:0] = pasting.changes.get(origin, [])
            found += _in_deployment(name, list(shell_mistakes(keys)) or review.mistakes) if to_run else []
            deployments[name] = review.keys
    try:
        study = Study.model_validate(resolved | {"file": path.absolute()})
    except ValidationError as invalid:
        found += _explain_all(invalid, found, is_partial=not deployments.keys() >= typed.keys())
        found += _case_mistakes(_valid_deployments(deployments)) if to_run else []
    else:
        prepare_for_goal(study)
        study.share_contexts()
        found += [*_case_mistakes(study.deployments.values()), *goal_mistakes(study)] if to_run else []
        if not found:
            return Reading(study, reviews)
    raise DayzeroError(redact(_all_messages(replace(source, data=data), _move_to_sweeps(found, deployments))))


def _case_mistakes(deployments: Iterable[Deployment]) -> Mistakes:
    return [found for one in deployments for found in _in_deployment(one.name, case_mistakes(one))]


def _in_deployment(name: str, mistakes: Iterable[tuple[Place, str]]) -> Mistakes:
    return [(("deployments", name, *place), message) for place, message in mistakes]


def _valid_deployments(deployments: dict[str, Keys]) -> Iterator[Deployment]:
    for keys in deployments.values():
        with suppress(ValidationError):
            yield Deployment.model_validate(keys)


def read_imported_study(path: Path) -> ImportedStudy | None:
    """Read a file that only adds a title or an article to imported results. None if it has other keys."""
    source = read_source(path)
    if not source.data.keys() <= {"study", "title", "report"}:
        return None
    try:
        return ImportedStudy.model_validate({**source.data, "file": path.absolute()})
    except ValidationError as invalid:
        raise DayzeroError(_all_messages(source, _explain_all(invalid, [], is_partial=False))) from None


def _all_messages(source: Source, found: Mistakes) -> str:
    """List the mistakes by line. One that several deployments inherit is told once."""
    first: dict[object, tuple[int, str]] = {}
    for place, message in found:
        is_inherited = place[0:1] == ("deployments",) and (len(place) == 2 or place[:3] not in source.lines)
        key = (place[2:], message) if place[0:1] == ("deployments",) else (place, message)
        if not (is_inherited and key in first):
            first[(key, place) if key in first else key] = _located(source, place, message)
    messages = list(dict.fromkeys(text for _, text in sorted(first.values(), key=lambda pair: pair[0])))
    if (more := len(messages) - _MAX_MESSAGES) > 0:
        messages[_MAX_MESSAGES:] = [f"and {more} more"]
    return "\n".join(messages)


def _move_to_sweeps(found: Mistakes, deployments: Keys) -> Mistakes:
    """Move a candidate's mistake to its recipe's `sweep`, since a candidate has no line of its own.

    Candidates repeat their recipe's mistakes, so the first of theirs is told only if the recipe has none.
    """
    own: Mistakes = []
    of_candidates: dict[str, tuple[Place, str]] = {}
    for place, message in found:
        name = place[1] if len(place) > 1 and place[0] == "deployments" else ""
        if recipe := deployments.get(name, {}).get("recipe"):
            of_candidates.setdefault(recipe, (("deployments", recipe, "sweep"), f"in {name}, {message}"))
        else:
            own.append((place, message))
    at_fault = {place[:2] for place, _ in own}
    return own + [one for one in of_candidates.values() if one[0][:2] not in at_fault]


def _explain_all(invalid: ValidationError, found: Mistakes, *, is_partial: bool) -> Mistakes:
    """Explain the errors that follow from no other mistake. `is_partial` means deployments are left out."""
    errors = invalid.errors()
    # A misspelt key is also a missing one; only the first message helps.
    misspelt_in = {error["loc"][:-1] for error in errors if error["type"] == "extra_forbidden"}
    has_misspelt_top = any(len(place) == 1 for place, _ in found)
    if has_misspelt_top:
        misspelt_in.add(())
    return [
        _explain(error)
        for error in errors
        if not (error["type"] == "missing" and error["loc"][:-1] in misspelt_in)
        and not ((is_partial or has_misspelt_top) and error["loc"] in ((), ("deployments",)))
    ]


def _explain(error: ErrorDetails) -> tuple[Place, str]:
    """Turn one of pydantic's errors into a place and a message."""
    place = tuple(str(part) for part in error["loc"] if part != "[key]")
    match error["type"]:
        case "extra_forbidden":
            return place, "unknown key; " + suggest(place[-1], _keys_at(Study, place[:-1]))
        case "missing":
            return place, "missing; add it"
        case "value_error":
            return place, error["msg"].removeprefix("Value error, ")
        case "model_type" | "dict_type":
            return place, "expected keys and values, indented below it"
        case _:
            expected = error["msg"].replace("Input should be", "expected")
            return place, f"{expected}, not {error['input']!r:.60}"


def _keys_at(hint: Any, place: Place) -> list[str]:
    """Return the keys that are allowed at a place inside this type, to suggest one."""
    if not (isinstance(hint, type) and issubclass(hint, BaseModel)):
        rest = place[1:] if get_origin(hint) is dict else place  # such as a deployment's name
        return [key for argument in get_args(hint) for key in _keys_at(argument, rest)]
    if place:
        field = hint.model_fields.get(place[0])  # or else it is the position in a list
        return _keys_at(field.annotation if field else hint, place[1:])
    if hint is Deployment:
        return [key for key in [*hint.model_fields, *Variants.model_fields] if key not in DERIVED_KEYS]
    return list(hint.model_fields)


def _located(source: Source, place: Place, message: str) -> tuple[int, str]:
    """Return the line, and the message with its place. An inherited key is named where it stands."""
    lines = source.lines
    inherited = len(place) > 2 and place[0] == "deployments" and place[2] in source.data
    if inherited and (place[:3] not in lines or (place not in lines and place[2:] in lines)):
        place = place[2:]
    line = next((lines[place[:end]] for end in range(len(place), 0, -1) if place[:end] in lines), 0)
    location = f"{source.path}, line {line}" if line else str(source.path)
    if place:
        location += f": {'.'.join(place)}"
    return line, f"{location}: {message}"
