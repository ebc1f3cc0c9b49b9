"""Tool calls. Every check needs a real call, and the tools are stubs that touch nothing."""

import json
import random
from typing import Any

import jsonschema

from dayzero.checks import grading, markers
from dayzero.checks.chat import Reply
from dayzero.checks.dialogue import Check, Dialogue, Message, answered_call, cut_short, object_schema, tool
from dayzero.checks.verdicts import ServingFault, WrongAnswer
from dayzero.media.answers import folded
from dayzero.study.check_settings import Expect

Tool = dict[str, Any]

_TEXT, _COUNT = {"type": "string"}, {"type": "integer", "minimum": 1}
WEATHER = tool("get_weather", "Get the weather of a city", city=_TEXT)
ORDER = tool(
    "place_order",
    "Order goods for a customer",
    customer=object_schema(name=_TEXT, city=_TEXT),
    items={"type": "array", "items": object_schema(sku=_TEXT, quantity=_COUNT)},
)
BOOKING = tool(
    "book_table",
    "Book a table in the restaurant",
    guests=_COUNT,
    meal={"type": "string", "enum": ["lunch", "dinner"]},
    outdoors={"type": "boolean"},
    phone=_TEXT,
)
PARIS = {"city": "Paris"}
ORDERED = {
    "customer": {"name": "Ada", "city": "Oslo"},
    "items": [{"sku": "A7", "quantity": 2}, {"sku": "B3", "quantity": 5}],
}
# A string of digits and a number: parsers of XML-like calls must take each type from the schema.
BOOKED = {"guests": 4, "meal": "dinner", "outdoors": True, "phone": "5550142"}


def _offer(dialogue: Dialogue, offered: Tool, *messages: Message, stream: bool = False) -> Reply:
    reply = dialogue.ask(*messages, stream=stream, tools=[offered], tool_choice="auto")
    if (bare := markers.BARE_CALL.search(reply.content)) and reply.finish != "length":
        raise ServingFault(f"the raw tool markup {bare[0]} is in the answer")
    return reply


def _calls(dialogue: Dialogue, offered: Tool, stream: bool = False) -> list[Any]:
    """Ask for calls, check that the server delivered them correctly, and return their arguments."""
    reply = _offer(dialogue, offered, stream=stream)
    if not reply.calls:
        if reply.finish == "tool_calls":
            raise ServingFault("the finish reason is tool_calls, but the reply has no call")
        raise WrongAnswer(f"no tool was called; the answer is {dialogue.quote(dialogue.answer(reply))}")
    arguments = [grading.parsed(call.arguments) for call in reply.calls.values()]
    for call, value in zip(reply.calls.values(), arguments, strict=True):
        if not isinstance(value, dict):
            if reply.finish == "length" or reply.completion_tokens == reply.request.get("max_tokens", 0):
                raise cut_short(reply)
            raise ServingFault(f"the arguments are no JSON object: {dialogue.quote(call.arguments)}")
        if not (call.id and call.name):
            raise ServingFault("a tool call has no id or no name")
    if len({call.id for call in reply.calls.values()}) < len(reply.calls):
        raise ServingFault("two tool calls have the same id")
    if reply.finish == "stop":
        raise ServingFault("the reply has a tool call, but its finish reason is stop, not tool_calls")
    name = offered["function"]["name"]
    for call in reply.calls.values():
        if call.name != name:
            # A name that is only the right one several times was sent again in every chunk.
            verdict = WrongAnswer if call.name.replace(name, "") else ServingFault
            raise verdict(f"called {dialogue.quote(call.name)}, not {name}")
    return arguments


def _expect_calls(dialogue: Dialogue, offered: Tool, *wanted: dict[str, Any], stream: bool = False) -> str:
    function, arguments = offered["function"], _calls(dialogue, offered, stream)
    shown = dialogue.shorten(json.dumps(arguments, ensure_ascii=False)[1:-1], 200)
    for value in arguments:
        if error := next(jsonschema.Draft202012Validator(function["parameters"]).iter_errors(value), None):
            raise WrongAnswer(f"the arguments break the schema at {error.json_path}: {error.message}")
    if sorted(map(_canonical, arguments)) != sorted(map(_canonical, wanted)):
        raise WrongAnswer(f"expected {json.dumps(wanted)[1:-1]}, got {shown}")
    return f"called {function['name']} with {shown}"


def _canonical(arguments: dict[str, Any]) -> str:
    return folded(json.dumps(arguments, sort_keys=True))


def result_used(dialogue: Dialogue) -> str:
    _expect_calls(dialogue, WEATHER, PARIS)
    first = dialogue.replies[-1]
    [call] = first.calls.values()
    degrees = random.Random(f"{dialogue.deployment.seed} weather").randrange(11, 39) + 0.7
    assistant, result = answered_call(call, json.dumps({"celsius": degrees}), first.content)
    if first.reasoning:
        assistant["reasoning_content"] = first.reasoning
    reply = _offer(dialogue, WEATHER, dialogue.question(), assistant, result)
    if reply.calls:
        raise WrongAnswer("the tool was called again, and its result was not used")
    return dialogue.grade(reply, Expect(number=degrees))


def parallel(dialogue: Dialogue) -> str:
    _expect_calls(dialogue, WEATHER, PARIS, {"city": "Tokyo"})
    return _expect_calls(dialogue, WEATHER, PARIS, {"city": "Tokyo"}, stream=True) + ", streamed and not"


def no_markup(dialogue: Dialogue) -> str:
    _calls(dialogue, WEATHER)
    _calls(dialogue, WEATHER, stream=True)
    return "a call was made and the content holds no markup, streamed and not"


_ASK = "What is the weather in Paris? Call the tool."
CHECKS = (
    Check("single_call", lambda dialogue: _expect_calls(dialogue, WEATHER, PARIS), _ASK),
    Check("result_used", result_used, f"{_ASK} Then give only the exact temperature that it reports."),
    Check("streamed", lambda dialogue: _expect_calls(dialogue, WEATHER, PARIS, stream=True), _ASK),
    Check(
        "nested",
        lambda dialogue: _expect_calls(dialogue, ORDER, ORDERED),
        "Place one order for the customer Ada in Oslo: 2 of item A7, then 5 of item B3. Call the tool.",
    ),
    Check("parallel", parallel, "What is the weather in Paris and in Tokyo? Call the tool for both at once."),
    Check(
        "valid_arguments",
        lambda dialogue: _expect_calls(dialogue, BOOKING, BOOKED),
        "Book an outdoor table for dinner for 4 guests. My phone number is 5550142. Call the tool.",
    ),
    Check("no_markup", no_markup, _ASK),
)
