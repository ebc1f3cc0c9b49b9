"""Reads the calls in a model's raw text, as a second opinion beside the server's parser.

It accepts only complete markup, so a parser is never blamed for a text that it could rightly refuse.
"""

import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from dayzero.checks import markers
from dayzero.checks.tool_calls import arguments
from dayzero.checks.tool_calls.arguments import Schemas
from dayzero.records.tool_calls import Call


class Written(NamedTuple):
    calls: list[Call]
    malformed: bool
    """Whether there is markup beside the complete calls."""


class _OtherFormat(Exception):
    """The text may be right in a format that is not known here."""


_WRAPPER = re.compile(
    r"</?(?:\w+:tool_call|function_calls)>|<\|tool_calls_section_(?:begin|end)\|>|<｜tool▁calls▁(?:begin|end)｜>"
)


def _json(found: re.Match[str], _: Schemas) -> Call | None:
    """Read a call whose arguments are JSON. Its name stands before them, or with them in one object."""
    match found.groupdict().get("name"), arguments.parse(found["body"]):
        case str(name), dict():
            return Call(name=name, arguments=found["body"])
        case None, {"name": str(name), "arguments": dict(values), **others} if not others:
            return Call(name=name, arguments=json.dumps(values))
    return None


def _tagged(parameter: str, found: re.Match[str], schemas: Schemas) -> Call:
    """Read a call that has a pair of tags around each argument."""
    if re.sub(parameter, "", found["body"], flags=re.S).strip():
        raise _OtherFormat
    properties = schemas.get(found["name"], {}).get("properties", {})
    texts = re.findall(parameter, found["body"], re.S)
    values = {key: _typed(text, properties.get(key)) for key, text in texts}
    return Call(name=found["name"], arguments=json.dumps(values))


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


_xml = partial(_tagged, r'<parameter(?:=| name=")([^">]+)"?>\n?(.*?)\n?</parameter>')
_key_and_value = partial(_tagged, r"<arg_key>(.*?)</arg_key>\s*<arg_value>(.*?)</arg_value>")
_NAME = r"(?P<name>[\w.-]+)"
_FORMATS: list[tuple[str, Callable[[re.Match[str], Schemas], Call | None]]] = [
    # Hermes and Qwen
    (r"<tool_call>\s*(?P<body>\{(?:(?!<tool_call>).)*?)</tool_call>", _json),
    # Qwen3-Coder
    (rf"<tool_call>\s*<function={_NAME}>(?P<body>.*?)</function>\s*</tool_call>", _xml),
    # GLM
    (rf"<tool_call>{_NAME}\s*(?P<body><arg_key>.*?|)</tool_call>", _key_and_value),
    # MiniMax-M2
    (rf'<invoke name="{_NAME}">(?P<body>.*?)</invoke>', _xml),
    # Kimi K2
    (
        rf"<\|tool_call_begin\|>\s*functions\.{_NAME}:\d+\s*<\|tool_call_argument_begin\|>"
        r"(?P<body>.*?)<\|tool_call_end\|>",
        _json,
    ),
    # DeepSeek-V3.1
    (rf"<｜tool▁call▁begin｜>{_NAME}<｜tool▁sep｜>(?P<body>.*?)<｜tool▁call▁end｜>", _json),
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
