"""Reads the calls in a model's raw text, as a second opinion beside the server's parser.

It accepts only complete markup, so a parser is never blamed for a text that it could rightly refuse.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dayzero.checks import markers
from dayzero.checks.tool_calls import arguments
from dayzero.checks.tool_calls.arguments import Schemas
from dayzero.records.tool_calls import Call


@dataclass(frozen=True)
class Written:
    calls: list[Call]
    malformed: bool
    """Whether there is markup beside the complete calls."""


class _OtherFormat(Exception):
    """The text may be right in a format that is not known here."""


_Reader = Callable[[re.Match[str], Schemas], Call | None]

_WRAPPER = re.compile(
    r"</?(?:\w+:tool_call|function_calls)>|<\|tool_calls_section_(?:begin|end)\|>|<｜tool▁calls▁(?:begin|end)｜>"
)
_XML_PARAMETER = re.compile(r'<parameter(?:=| name=")([^">]+)"?>\n?(.*?)\n?</parameter>', re.S)
_KEY_AND_VALUE = re.compile(r"<arg_key>(.*?)</arg_key>\s*<arg_value>(.*?)</arg_value>", re.S)


def _json_with_name(found: re.Match[str], _: Schemas) -> Call | None:
    match arguments.parse(found["body"]):
        case {"name": str(name), "arguments": dict(values), **others} if not others:
            return Call(name=name, arguments=json.dumps(values))
    return None


def _json_after_name(match: re.Match[str], _: Schemas) -> Call | None:
    is_object = arguments.parse(match["body"]) is not None
    return Call(name=match["name"], arguments=match["body"]) if is_object else None


def _tagged(parameter: re.Pattern[str]) -> _Reader:
    """A reader of calls that have a pair of tags around each argument."""

    def read(match: re.Match[str], schemas: Schemas) -> Call | None:
        if parameter.sub("", match["body"]).strip():
            raise _OtherFormat
        properties = schemas.get(match["name"], {}).get("properties", {})
        values = {key: _typed(text, properties.get(key)) for key, text in parameter.findall(match["body"])}
        return Call(name=match["name"], arguments=json.dumps(values))

    return read


def _typed(text: str, schema: object) -> Any:
    """Convert an argument's text to its type. Tags carry no types, so the schema decides if 4 is a number."""
    if not isinstance(schema, dict) or schema.get("type") == "string":
        return text
    as_json = arguments.parse(f'{{"value": {text}}}')
    readings = [as_json["value"], text] if as_json else [text]
    fitting = [reading for reading in readings if arguments.meets(reading, schema)]
    if len(fitting) == 1:
        return fitting[0]
    raise _OtherFormat  # such as True for true, which some parsers accept


_NAME = r"(?P<name>[\w.-]+)"
_FORMATS: list[tuple[str, _Reader]] = [
    # Hermes and Qwen
    (r"<tool_call>\s*(?P<body>\{(?:(?!<tool_call>).)*?)</tool_call>", _json_with_name),
    # Qwen3-Coder
    (rf"<tool_call>\s*<function={_NAME}>(?P<body>.*?)</function>\s*</tool_call>", _tagged(_XML_PARAMETER)),
    # GLM
    (rf"<tool_call>{_NAME}\s*(?P<body><arg_key>.*?|)</tool_call>", _tagged(_KEY_AND_VALUE)),
    # MiniMax-M2
    (rf'<invoke name="{_NAME}">(?P<body>.*?)</invoke>', _tagged(_XML_PARAMETER)),
    # Kimi K2
    (
        rf"<\|tool_call_begin\|>\s*functions\.{_NAME}:\d+\s*<\|tool_call_argument_begin\|>"
        r"(?P<body>.*?)<\|tool_call_end\|>",
        _json_after_name,
    ),
    # DeepSeek-V3.1
    (rf"<｜tool▁call▁begin｜>{_NAME}<｜tool▁sep｜>(?P<body>.*?)<｜tool▁call▁end｜>", _json_after_name),
]
_OPENS_JSON = re.compile(r'<tool_call>\s*\{\s*"name"')


def read(text: str, schemas: Schemas, own_markers: tuple[str, ...]) -> Written | None:
    """Find the calls in the text. None if it has markup whose correctness cannot be decided."""
    calls = []
    rest = text
    recognised = bool(_OPENS_JSON.search(text))
    try:
        for pattern, reader in _FORMATS:
            for match in re.finditer(pattern, text, re.S):
                recognised = True
                if call := reader(match, schemas):
                    calls.append(call)
                    rest = rest.replace(match[0], "", 1)
    except _OtherFormat:
        return None
    if recognised:
        leftover = markers.find(_WRAPPER.sub("", rest), markers.TOOLS, own_markers)
        return Written(calls, malformed=bool(leftover))
    has_markup = markers.find(text, markers.TOOLS, own_markers) or markers.BARE_CALL.search(text)
    return None if has_markup else Written([], malformed=False)
