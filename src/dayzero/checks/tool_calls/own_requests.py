"""Reads the user's own request bodies: a JSONL file with one chat request on each line."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jsonschema
from pydantic import BaseModel, Field, StrictBool, ValidationError
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from dayzero.checks.tool_calls import arguments
from dayzero.errors import DayzeroError
from dayzero.records.tool_calls import OWN, Call, Question
from dayzero.traffic.rows import located, read_rows

MAX_REQUESTS = 10_000
_SET_BY_US = ("expect", "model", "stream", "stream_options", "n")


class _Function(BaseModel):
    name: str
    parameters: dict[str, Any] | None = None


class _Tool(BaseModel):
    function: _Function


class _ExpectedCall(BaseModel, extra="forbid"):
    name: str
    arguments: dict[str, Any] = {}


class _Line(BaseModel):
    messages: list[dict[str, Any]] = Field(min_length=1)
    tools: list[_Tool] = Field(min_length=1)
    tool_choice: str | dict[str, Any] | None = None
    expect: StrictBool | list[_ExpectedCall] | None = None


def read(path: Path) -> list[Question]:
    """Read the file as questions named own-1, own-2 and so on."""
    if not path.is_file():
        raise DayzeroError(
            f"tool_calls.file: there is no file {path}; give a path relative to the study file"
        )
    questions: list[Question] = []
    for line, row in read_rows(path, None, lambda _: False, "chat requests as JSON, one on each line"):
        if len(questions) == MAX_REQUESTS:
            raise DayzeroError(f"{path} has more than {MAX_REQUESTS:,} requests; keep a sample of them")
        try:
            questions.append(_question(f"own-{len(questions) + 1}", row))
        except ValidationError as error:
            raise located(path, line, _error_text(error)) from None
        except ValueError as error:
            raise located(path, line, error) from None
    if not questions:
        raise DayzeroError(f"{path} is empty; write one chat request on each line")
    return questions


def _question(name: str, data: dict[str, Any]) -> Question:
    if isinstance(data.get("body"), dict):  # a line of OpenAI's batch format
        data = {"expect": data.get("expect")} | data["body"]
    line = _Line.model_validate(data)
    schemas = arguments.schemas_of(data)
    for tool, schema in schemas.items():
        _require_valid_schema(tool, schema)

    expected, should_call = None, None
    if isinstance(line.expect, list):
        for call in line.expect:
            if call.name not in schemas or not arguments.meets(call.arguments, schemas[call.name]):
                raise ValueError(f"the expected call of {call.name} does not fit `tools`; correct `expect`")
        expected = [Call(name=call.name, arguments=arguments.as_json(call.arguments)) for call in line.expect]
    if line.expect is not None:
        should_call = bool(line.expect)
    elif line.tool_choice == "none":
        should_call = False
    elif arguments.forces_call(data):
        should_call = True
    body = arguments.as_json({key: value for key, value in data.items() if key not in _SET_BY_US})
    return Question(name=name, kind=OWN, body=body, should_call=should_call, expected=expected)


def _require_valid_schema(tool: str, schema: dict[str, Any]) -> None:
    try:
        arguments.validator_class(schema).check_schema(schema)
        resolver = Registry().resolver_with_root(DRAFT202012.create_resource(schema))
        for reference in _references(schema):
            resolver.lookup(reference)
    except jsonschema.SchemaError as error:
        raise ValueError(f"the parameters of {tool} are no JSON schema: {error.message}") from None
    except Unresolvable as error:
        raise ValueError(
            f"the parameters of {tool} refer to {error.ref}, which they do not hold; put it in `$defs`"
        ) from None


def _references(part: object) -> Iterator[str]:
    if isinstance(part, dict):
        if isinstance(part.get("$ref"), str):
            yield part["$ref"]
        part = list(part.values())
    if isinstance(part, list):
        for inner in part:
            yield from _references(inner)


def _error_text(error: ValidationError) -> str:
    first = error.errors()[0]
    if first["loc"][0] == "expect":
        return "`expect` must be true, false, or a list of calls, each with `name` and `arguments`"
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}; a request needs messages and tools"
