"""Reads, validates and compares the arguments of calls."""

import json
from collections.abc import Iterable
from typing import Any

import jsonschema
from referencing import Registry
from referencing.exceptions import Unresolvable

from dayzero.checks.grading import parsed
from dayzero.records.tool_calls import Call

Schemas = dict[str, dict[str, Any]]
"""The JSON schema of each tool, by the tool's name."""


def schemas_of(body: dict[str, Any]) -> Schemas:
    functions = [tool["function"] for tool in body["tools"]]
    return {function["name"]: function.get("parameters") or {} for function in functions}


def forces_call(body: dict[str, Any]) -> bool:
    choice = body.get("tool_choice")
    return choice == "required" or (isinstance(choice, dict) and choice.get("type") == "function")


def parse(text: str) -> dict[str, Any] | None:
    """None unless the text is a JSON object. 4.0 is read as 4, since JSON has one type of number."""
    value = parsed(text, _number)
    return value if isinstance(value, dict) else None


def _number(text: str) -> float:
    return int(float(text)) if float(text).is_integer() else float(text)


def as_json(value: object) -> str:
    """Serialise to JSON. Raises ValueError for what cannot be sent: NaN, or half of a surrogate pair."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False).encode().decode()


def canonical(calls: Iterable[Call]) -> list[tuple[str, str]]:
    """Normalise calls for comparing: order, spacing and escapes are ignored, but true is not 1."""
    return sorted((call.name, json.dumps(parse(call.arguments), sort_keys=True)) for call in calls)


def is_valid(call: Call, schemas: Schemas) -> bool:
    value = parse(call.arguments)
    return call.name in schemas and value is not None and meets(value, schemas[call.name])


def meets(value: object, schema: dict[str, Any]) -> bool:
    # With its default registry, the validator would download any address that a `$ref` names.
    validator = validator_class(schema)(schema, registry=Registry())
    try:
        return bool(validator.is_valid(value))
    except (Unresolvable, RecursionError):
        return False


def validator_class(schema: dict[str, Any]) -> Any:
    return jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
