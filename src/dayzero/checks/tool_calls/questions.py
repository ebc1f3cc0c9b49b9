"""Generates the questions. One seed always gives the same ones, in the same order."""

import random
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from typing import Any, NamedTuple

from dayzero.checks.dialogue import answered_call, object_schema, tool, user
from dayzero.checks.tool_calls.arguments import as_json
from dayzero.records.tool_calls import Call, Question

_KINDS = (
    *("flat", "awkward", "small_talk", "nested", "array", "enum"),
    *("union", "after_result", "parallel", "awkward", "no_arguments", "about_tool"),
)
_TASKS = {
    "create_ticket": "Create a ticket",
    "update_order": "Update an order",
    "send_message": "Send a message",
    "searchFiles": "Search the files",
    "book-room": "Book a room",
    "save_note_v2": "Save a note",
    "mcp__shop__add_item": "Add an item to the shop",
}
_SMALL_TALK = (
    "What is the capital of France? Answer in one word.",
    "What is the opposite of cold? Answer in one word.",
    "Thanks, that is all for today. Say goodbye in one short sentence.",
    "Translate 'good morning' into Spanish. Give only the translation.",
)
AWKWARD = (
    'She said "no", twice',
    "it's Ada's",
    "C:\\temp\\new",
    "first line\nsecond line",
    "name\tvalue",
    "if a:\n    return {}",
    "東京タワー",
    "Привет, café",
    "ship it 🚀",
    '{"ok": [1, 2]}',
    "}} and ]] and {",
    "<b>a & b</b>",
    "x < 3 && y > 4",
    "^\\d+\\.\\w*$",
    "$(date) `id` 100%",
    "a,  b: c",
    "00750",
    "1e3",
    "true",
    "null",
    "",
)
"""Texts that parsers escape twice, cut, trim or take for another type."""

_WORDS = ("amber", "birch", "cedar", "delta", "ember", "fjord", "grove", "harbor", "iris", "juniper")
_ENUMS: dict[str, list[Any]] = {
    "priority": ["low", "normal", "high"],
    "state": ["open", "in progress", "on-hold"],
    "level": [1, 2, 3],
    "version": ["1", "2", "2.1"],
}


class Parameter(NamedTuple):
    """A parameter of a tool, as a JSON schema with one value that meets it."""

    name: str
    schema: dict[str, Any]
    value: Any


def generate(seed: int, count: int) -> list[Question]:
    # Each text is used once before any is used again.
    texts = cycle(random.Random(f"{seed} awkward").sample(AWKWARD, len(AWKWARD)))
    return [
        _question(f"{kind}-{number}", kind, random.Random(f"{seed} tool call {number}"), texts)
        for number, kind in enumerate(islice(cycle(_KINDS), count), 1)
    ]


def _question(name: str, kind: str, rng: random.Random, texts: Iterator[str]) -> Question:
    called, other = rng.sample(list(_TASKS), 2)
    parameters = _parameters(kind, rng, texts)
    tools = [tool(called, _TASKS[called], **parameters.schema["properties"])]
    if rng.random() < 0.3:
        position, extra = rng.randrange(2), scalar(rng)
        tools.insert(position, tool(other, _TASKS[other], **{extra.name: extra.schema}))
    body: dict[str, Any] = {"tools": tools, "tool_choice": "auto"}
    wanted = [parameters.value]
    prompt, later = _request(called, parameters.value), []

    if kind == "parallel":
        wanted.append(parameters.value | {"id": parameters.value["id"] + 1})
        both = "\n".join(f"Call {number}:\n{_listed(values)}" for number, values in enumerate(wanted, 1))
        prompt = f"{_TASKS[called]}, twice. Make both calls at once, with these JSON values.\n{both}"
        body["parallel_tool_calls"] = True
    elif kind == "small_talk":
        wanted, prompt = [], rng.choice(_SMALL_TALK)
    elif kind == "about_tool":
        wanted, prompt = [], f"Say in one short sentence what {called} is for. Do not call it."
    elif kind == "after_result":
        call_id = f"call{rng.randrange(10_000, 100_000)}"  # Mistral's templates want nine letters and digits
        call = Call(id=call_id, name=called, arguments=as_json(parameters.value))
        wanted, later = [], answered_call(call, '{"status": "done"}')

    return Question(
        name=name,
        kind=kind,
        body=as_json({"messages": [user(prompt), *later]} | body),
        should_call=bool(wanted),
        expected=[Call(name=called, arguments=as_json(values)) for values in wanted],
    )


def _parameters(kind: str, rng: random.Random, texts: Iterator[str]) -> Parameter:
    if kind == "no_arguments":
        return object_of("", [])
    # A random id makes these arguments differ from those of every other question.
    identifier = Parameter("id", {"type": "integer"}, rng.randrange(10_000, 99_999))
    generators = {"nested": nested, "array": array, "enum": enum, "union": union}
    subject = awkward(rng, next(texts)) if kind == "awkward" else generators.get(kind, scalar)(rng)
    return object_of("", rng.sample([identifier, subject], 2))


def _request(name: str, values: dict[str, Any]) -> str:
    if not values:
        return f"{_TASKS[name]}. It takes no arguments. Call the tool."
    return f"{_TASKS[name]} with exactly these JSON values:\n{_listed(values)}\nCall the tool."


def _listed(values: dict[str, Any]) -> str:
    """List the values as JSON, so that there is exactly one right answer."""
    return "\n".join(f"{name}: {as_json(value)}" for name, value in values.items())


def object_of(name: str, members: list[Parameter]) -> Parameter:
    schema = object_schema(**{member.name: member.schema for member in members})
    return Parameter(name, schema, {member.name: member.value for member in members})


def word(rng: random.Random) -> Parameter:
    return Parameter(rng.choice(["label", "city", "topic"]), {"type": "string"}, rng.choice(_WORDS))


def integer(rng: random.Random) -> Parameter:
    return Parameter(rng.choice(["count", "offset"]), {"type": "integer"}, rng.randrange(-20, 500))


def number(rng: random.Random) -> Parameter:
    return Parameter(rng.choice(["price", "weight"]), {"type": "number"}, rng.randrange(100) + 0.25)


def boolean(rng: random.Random) -> Parameter:
    return Parameter(rng.choice(["urgent", "visible"]), {"type": "boolean"}, rng.choice([True, False]))


_SCALARS: list[Callable[[random.Random], Parameter]] = [word, integer, number, boolean]


def scalar(rng: random.Random) -> Parameter:
    return rng.choice(_SCALARS)(rng)


def enum(rng: random.Random) -> Parameter:
    name, choices = rng.choice(list(_ENUMS.items()))
    schema = {"type": "string" if isinstance(choices[0], str) else "integer", "enum": choices}
    return Parameter(name, schema, rng.choice(choices))


def nested(rng: random.Random) -> Parameter:
    """Objects that are one to three levels deep."""
    inner = scalar(rng)
    for name in rng.sample(["options", "details", "filter", "source"], rng.randint(1, 3)):
        inner = object_of(name, [inner, enum(rng)] if rng.random() < 0.3 else [inner])
    return inner


def array(rng: random.Random) -> Parameter:
    """Up to three scalars, objects or arrays."""
    make = rng.choice(_SCALARS)
    first = make(rng)
    items, values = first.schema, [make(rng).value for _ in range(rng.choice([0, 1, 2, 2, 3]))]
    shape = rng.choice(["scalars", "objects", "arrays"])
    if shape == "objects":
        items, values = object_of("", [first]).schema, [{first.name: value} for value in values]
    elif shape == "arrays":
        items, values = {"type": "array", "items": items}, [[value] for value in values]
    return Parameter("items", {"type": "array", "items": items}, values)


def union(rng: random.Random) -> Parameter:
    """Two types, in any of the three ways to write that."""
    null = Parameter("", {"type": "null"}, None)
    spelling = rng.choice(["type", "anyOf", "oneOf"])
    others = [null, boolean(rng), word(rng)]
    if spelling != "type":
        others += [array(rng), object_of("", [scalar(rng)])]
    branches = rng.sample([integer(rng), rng.choice(others)], 2)
    listed = [branch.schema["type"] if spelling == "type" else branch.schema for branch in branches]
    return Parameter("target", {spelling: listed}, rng.choice(branches).value)


def awkward(rng: random.Random, text: str) -> Parameter:
    """The text by itself, or inside an array or an object, where parsers take other paths."""
    plain = Parameter("text", {"type": "string"}, text)
    in_array = Parameter("lines", {"type": "array", "items": plain.schema}, [text])
    return rng.choice([plain, plain, in_array, object_of("note", [plain])])
