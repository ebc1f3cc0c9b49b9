"""Words the mistakes of a study file, each with its line and its key."""

from typing import get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from dayzero.errors import suggest
from dayzero.study.deployments import Deployment
from dayzero.study.inheritance import DERIVED_KEYS, Variants
from dayzero.study.schema import Study
from dayzero.study.source import Keys, Mistakes, Place, Source

_MAX_MESSAGES = 30


def all_messages(source: Source, found: Mistakes) -> str:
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


def move_to_sweeps(found: Mistakes, deployments: Keys) -> Mistakes:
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


def explain_all(invalid: ValidationError, found: Mistakes, *, is_partial: bool) -> Mistakes:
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
            return place, "unknown key; " + suggest(place[-1], _keys_at(place[:-1]))
        case "missing":
            return place, "missing; add it"
        case "value_error":
            return place, error["msg"].removeprefix("Value error, ")
        case "model_type" | "dict_type":
            return place, "expected keys and values, indented below it"
        case _:
            expected = error["msg"].replace("Input should be", "expected")
            return place, f"{expected}, not {error['input']!r:.60}"


def _keys_at(place: Place) -> list[str]:
    """Return the keys that are allowed at a place, to suggest one."""

    def models(annotation: object) -> list[type[BaseModel]]:
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            return [annotation]
        return [model for argument in get_args(annotation) for model in models(argument)]

    model: type[BaseModel] = Study
    is_users_name = False  # such as a deployment's, which may happen to be the name of a key too
    for part in place:
        if not is_users_name and part in model.model_fields:
            annotation = model.model_fields[part].annotation
            model = next(iter(models(annotation)), model)
            is_users_name = get_origin(annotation) is dict
        else:
            is_users_name = False
    if model is Deployment:
        return [key for key in [*model.model_fields, *Variants.model_fields] if key not in DERIVED_KEYS]
    return list(model.model_fields)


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
