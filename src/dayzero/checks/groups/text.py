"""Plain conversation, streaming and structured output."""

from functools import partial
from typing import Any

import jsonschema

from dayzero.checks import grading
from dayzero.checks.chat import Reply
from dayzero.checks.dialogue import Check, Dialogue, object_schema, user
from dayzero.checks.verdicts import CannotCheck, ServingFault, WrongAnswer
from dayzero.study.check_settings import Expect

PHRASES = ("春眠不觉晓", "Доброе утро", "ありがとう")
PERSON = {"name": "Ada", "age": 36}
PERSON_SCHEMA = object_schema(name={"type": "string"}, age={"type": "integer"})


def model_listed(dialogue: Dialogue) -> str:
    model = dialogue.endpoint.model
    reply = dialogue.get("/v1/models")
    dialogue.replies.append(reply)
    if reply.status in (401, 403):
        raise CannotCheck(f"{dialogue.refusal(reply)}; check the key named by api_key_env")
    try:
        names = [str(entry["id"]) for entry in grading.parsed(dialogue.served(reply).text)["data"]]
    except (KeyError, TypeError):
        raise ServingFault(f"/v1/models gives no list of models: {dialogue.quote(reply.text)}") from None
    if model not in names:
        raise ServingFault(f"{model} is not among the listed models {dialogue.quote(', '.join(names))}")
    return f"{model} is listed"


def multi_turn(dialogue: Dialogue) -> str:
    [code] = grading.new_codes(1, (dialogue.deployment.seed, "multi_turn"))
    opening = user(f"My locker code is {code}. Remember it, and reply with OK only.")
    said = {"role": "assistant", "content": dialogue.ask(opening).content or "OK"}
    reply = dialogue.ask(opening, said, dialogue.question())
    return dialogue.settle(reply, grading.states_codes(dialogue.answer(reply), [code]), code)


def stream(dialogue: Dialogue) -> str:
    """Judge only the protocol, so that this check can be a gate for a model of any quality."""
    reply = dialogue.ask(stream=True)
    if not reply.chunks:
        raise ServingFault("the stream carried no output")
    if not (reply.prompt_tokens and reply.completion_tokens):
        raise ServingFault("the stream gave no usage, although include_usage was set")
    limit = reply.request.get("max_tokens", reply.completion_tokens)
    if reply.completion_tokens > limit:
        raise ServingFault(f"usage counts {reply.completion_tokens} output tokens, over max_tokens {limit}")
    if not reply.content.strip():
        dialogue.answer(reply)  # raises the verdict for an empty answer
    return f"{reply.chunks} chunks, finish reason {reply.finish}, {reply.completion_tokens} output tokens"


def non_latin(dialogue: Dialogue) -> str:
    reply = dialogue.ask(stream=True)
    if any(phrase.encode()[:3].decode("latin-1") in reply.content for phrase in PHRASES):
        raise ServingFault(f"characters arrived broken: {dialogue.quote(reply.content)}")
    if not _has_broken_characters(reply):
        return dialogue.grade(reply)
    # A model can write bytes that are no UTF-8. The stream is at fault if the same text is intact unstreamed.
    greedy = reply if reply.request.get("temperature") == 0 else dialogue.ask(stream=True, temperature=0)
    if _has_broken_characters(greedy) and not _has_broken_characters(dialogue.ask(temperature=0)):
        dialogue.shown = greedy
        raise ServingFault(f"characters arrived broken, only when streamed: {dialogue.quote(greedy.content)}")
    dialogue.shown = reply
    raise WrongAnswer(f"the model wrote broken characters: {dialogue.quote(reply.content)}")


def _has_broken_characters(reply: Reply) -> bool:
    """Whether a character is broken. The last one may be, if max_tokens cut the reply inside it."""
    return "\ufffd" in (reply.content.rstrip("\ufffd") if reply.finish == "length" else reply.content)


def structured(dialogue: Dialogue, schema: dict[str, Any] | None = None) -> str:
    """Check structured output. A wrong shape is the server's fault, and wrong values are the model's."""
    strict = {"type": "json_schema", "json_schema": {"name": "person", "strict": True, "schema": schema}}
    reply = dialogue.ask(response_format=strict if schema else {"type": "json_object"})
    # Prose is the server's fault even when max_tokens cuts it short.
    prose = reply.content.strip()[:1] not in ("{", "")
    value = grading.NOT_JSON if prose else grading.parsed(dialogue.answer(reply))
    if value is grading.NOT_JSON:
        raise ServingFault(
            f"response_format was not enforced; no JSON object: {dialogue.quote(reply.content)}"
        )
    if error := next(jsonschema.Draft202012Validator(schema or {}).iter_errors(value), None):
        raise ServingFault(f"response_format was not enforced: {dialogue.shorten(error.message, 200)}")
    return dialogue.grade(reply, Expect(json_equals=PERSON))


CHECKS = (
    Check("model_listed", model_listed),
    Check("arithmetic", Dialogue.grade, "What is 38 + 47? Reply with the number only.", Expect(number=85)),
    Check("multi_turn", multi_turn, "What is my locker code? Reply with the code only."),
    Check("stream", stream, "Describe the sea in one short sentence."),
    Check(
        "non_latin",
        non_latin,
        f"Copy this line exactly, and write nothing else:\n{' '.join(PHRASES)}",
        Expect(equals=(" ".join(PHRASES),)),
    ),
    Check(
        "json_object", structured, 'Ada is 36. Give a JSON object with her "name" and her "age", a number.'
    ),
    # The prompt names neither JSON nor the keys, so that only an enforced schema can pass.
    Check("json_schema", partial(structured, schema=PERSON_SCHEMA), "Ada is 36 years old. Describe her."),
)
