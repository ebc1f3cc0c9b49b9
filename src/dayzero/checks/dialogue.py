"""Defines a check, and the dialogue through which it talks to the server."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import JsonValue

from dayzero.checks import chat, grading, markers, sandbox
from dayzero.checks.chat import Reply
from dayzero.checks.verdicts import CannotCheck, NoAnswer, ServingFault, WrongAnswer
from dayzero.engines.endpoint import Endpoint
from dayzero.engines.tokenizing import EngineTokenizer
from dayzero.load.words import vocabulary
from dayzero.media.parts import ContentPart, text_part
from dayzero.records.tool_calls import Call
from dayzero.redaction import mask_values
from dayzero.study.check_settings import Expect, Switches
from dayzero.study.deployments import Deployment

Message = dict[str, Any]
Judge = Callable[["Dialogue"], str]
"""Returns the detail of a pass, or raises a Verdict."""

ACCESS_ERRORS = {
    401: "check the key named by api_key_env",
    403: "check the key named by api_key_env",
    404: "check url and served_name",
    405: "check url; Open WebUI's ends in /api",
    429: "run the checks when the server is less busy",
}


@dataclass(frozen=True)
class Check:
    """One check. A retest is a copy with another `prompt`, so a judge must take its question from here."""

    name: str
    judge: Judge
    prompt: str = ""
    expect: Expect | None = None
    aspects: Mapping[str, Judge] = field(default_factory=dict)
    """Further results, named <check>/<aspect>, read from the same replies."""
    media: Callable[[], Sequence[ContentPart]] = tuple
    """Draws or reads what is sent with the prompt."""
    retest_of: str | None = None


@dataclass
class Dialogue:
    endpoint: Endpoint
    deployment: Deployment
    group: str
    check: Check
    secrets: frozenset[str] = frozenset()
    replies: list[Reply] = field(default_factory=list)
    facts: dict[str, JsonValue] = field(default_factory=dict)
    shown: Reply | None = None
    """The reply that the result shows. None means the last one."""
    token_counts: list[int] = field(default_factory=list)
    """Each result of `count_tokens`, for the evidence."""
    counted_by: str | None = None
    """Whose tokenizer gave them."""

    # A check reaches outside only through these four methods, so that the audit can replay it.

    def post(self, body: dict[str, Any], hang_up: bool) -> Reply:
        return chat.send(self.endpoint, body, self.deployment.timeouts.idle, hang_up=hang_up)

    def get(self, route: str) -> Reply:
        response = self.endpoint.call(route, timeout=min(self.deployment.timeouts.idle, 60))
        return Reply({"get": route}, response.status_code, bytearray(response.content))

    def count_tokens(self, text: str) -> int:
        """Count with the model's tokenizer if there is one, and otherwise with the engine's."""
        file, timeout = self.endpoint.tokenizer, self.deployment.timeouts.idle
        tokenizer = vocabulary(file) if file else EngineTokenizer(self.endpoint, timeout)
        self.counted_by = tokenizer.source
        self.token_counts.append(tokenizer.count(text))
        return self.token_counts[-1]

    def run_code(self, source: str, name: str, inputs: list[Any]) -> list[tuple[Any, Any]]:
        return sandbox.call(source, name, inputs)

    def question(self) -> Message:
        return user(self.check.prompt, self.check.media())

    def send(
        self,
        *messages: Message,
        stream: bool = False,
        switches: Switches | None = None,
        hang_up: bool = False,
        extra_body: Mapping[str, Any] | None = None,
        **fields: Any,
    ) -> Reply:
        """Send the messages, or else the question, and check no content. `switches` replace the study's."""
        body = request_fields(self.endpoint, self.deployment, stream, switches, extra_body or {}, fields)
        reply = self.post(body | {"messages": list(messages) or [self.question()]}, hang_up)
        reply.move_inline_reasoning(self.deployment.markers.inline_reasoning)
        self.replies.append(reply)
        if reply.status is None:
            raise NoAnswer(reply.breach)
        if reply.status in ACCESS_ERRORS:
            raise CannotCheck(f"{self.refusal(reply)}; {ACCESS_ERRORS[reply.status]}")
        return reply

    def served(self, reply: Reply) -> Reply:
        """Return the reply, or raise ServingFault if it violates the protocol."""
        if reply.status != 200:
            raise ServingFault(self.refusal(reply))
        if reply.breach:
            raise ServingFault(self.shorten(reply.breach, 300))
        for chunks in (reply.content_chunks, reply.reasoning_chunks):
            if repeat := chat.first_repeat(chunks):
                raise ServingFault(f"a chunk repeats all the text before it: {self.quote(repeat)}")
        return reply

    def ask(self, *messages: Message, **options: Any) -> Reply:
        """Send a request, and require a reply that follows the protocol and has no markup in its answer."""
        return self.unmarked(self.served(self.send(*messages, **options)))

    def unmarked(self, reply: Reply) -> Reply:
        """Return the reply, or raise a verdict if its answer contains reasoning or tool markup."""
        own = self.deployment.markers
        where = "streamed answer" if reply.streamed else "answer"
        if marker := markers.find(reply.content, markers.REASONING, own.reasoning):
            self.shown = reply
            # Some parsers split a whole reply at the closing marker. A stream's parser cannot wait for it.
            if not reply.streamed and markers.is_unclosed_reasoning(reply.content):
                if reply.finish == "length":
                    raise cut_short(reply)
                raise WrongAnswer(f"the model never closed its reasoning: {self.quote(reply.content)}")
            raise ServingFault(f"the reasoning marker {marker} is in the {where}")
        if marker := markers.find(reply.content, markers.TOOLS, own.tools):
            if reply.finish == "length":
                raise cut_short(reply)
            self.shown = reply
            raise ServingFault(f"the raw tool markup {marker} is in the {where}")
        return reply

    def answer(self, reply: Reply) -> str:
        """Return the answer's text, or raise a verdict if it is empty or unfinished."""
        if reply.content.strip():
            if reply.finish == "length":
                limit = reply.request.get("max_tokens")
                raise WrongAnswer(f"no complete answer in {limit} tokens: {self.quote(reply.content)}")
            return reply.content
        if reply.finish == "length":
            raise cut_short(reply)
        if not (reply.content or reply.reasoning or reply.calls) and (reply.completion_tokens or 0) > 8:
            raise ServingFault(f"{reply.completion_tokens} tokens were generated, but the reply is empty")
        raise WrongAnswer("the answer is empty" + ("; there is only reasoning" if reply.reasoning else ""))

    def grade(self, reply: Reply | None = None, expect: Expect | None = None) -> str:
        """Return the detail of a pass, or raise a verdict. By default, ask and grade the check's question."""
        reply, expect = reply or self.ask(), expect or self.check.expect
        assert expect, "a graded check states its answer"
        only_reasoning = reply.reasoning and reply.finish == "stop" and not reply.content.strip()
        if only_reasoning and not grading.mismatch(reply.reasoning, expect, self.check.prompt):
            raise WrongAnswer(
                "the answer is empty, and the right one is in the reasoning field; "
                "either the model never closed its reasoning, or the reasoning parser does not fit it"
            )
        wanted = grading.mismatch(self.answer(reply), expect, self.check.prompt)
        return self.settle(reply, wanted is None, wanted or "")

    def settle(self, reply: Reply, right: bool, wanted: str) -> str:
        """Return the detail of a pass if `right`, and otherwise raise WrongAnswer."""
        if not right:
            raise WrongAnswer(f"expected {wanted}, got {self.quote(reply.content)}")
        return f"answered {self.quote(reply.content)}"

    def refusal(self, reply: Reply) -> str:
        return f"HTTP {reply.status}: {self.shorten(reply.complaint, 200)}"

    def quote(self, text: str) -> str:
        return f"“{self.shorten(' '.join(text.split()), 120)}”"

    def shorten(self, text: str, limit: int) -> str:
        """Mask secrets, then shorten. In the other order, a key that was cut would not be found."""
        text = mask_values(text, self.secrets).encode(errors="replace").decode().strip()
        return text if len(text) <= limit else f"{text[: limit * 2 // 3]} … {text[-(limit // 3) :]}"


def user(text: str, media: Sequence[ContentPart] = ()) -> Message:
    return {"role": "user", "content": [*media, text_part(text)] if media else text}


def answered_call(call: Call, result: str, content: str = "") -> list[Message]:
    """The two messages in which the assistant calls a tool, and the tool gives its result."""
    function = {"name": call.name, "arguments": call.arguments}
    made = {"id": call.id, "type": "function", "function": function}
    return [
        {"role": "assistant", "content": content, "tool_calls": [made]},
        {"role": "tool", "tool_call_id": call.id, "content": result},
    ]


def object_schema(**properties: dict[str, Any]) -> dict[str, Any]:
    """The JSON schema of an object with exactly these properties."""
    required = list(properties)
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def tool(name: str, description: str, /, **properties: dict[str, Any]) -> dict[str, Any]:
    """An entry of a request's `tools`."""
    function = {"name": name, "description": description, "parameters": object_schema(**properties)}
    return {"type": "function", "function": function}


def user_parts(request: dict[str, Any]) -> list[list[ContentPart]]:
    """The content of each of the user's messages."""
    contents = [message["content"] for message in request.get("messages", ()) if message["role"] == "user"]
    return [[text_part(content)] if isinstance(content, str) else content for content in contents]


def cut_short(reply: Reply) -> CannotCheck:
    limit = reply.request.get("max_tokens")
    return CannotCheck(
        f"max_tokens ({limit}) ran out before the answer; raise check_sampling.max_tokens, "
        "reasoning.max_tokens or recall.reserve, whichever set it"
    )


def request_fields(
    endpoint: Endpoint,
    deployment: Deployment,
    stream: bool,
    switches: Switches | None = None,
    *own: Mapping[str, Any],
    defaults: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Build a request's body without messages. The study overrides `defaults`, and `own` overrides both."""
    sampling = deployment.check_sampling
    body: dict[str, Any] = {
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "max_tokens": sampling.max_tokens or min(4096, (endpoint.context or 16_384) // 4),
    }
    switched = _switch_fields(endpoint, switches or sampling)
    for more in (defaults or {}, endpoint.extra_body, sampling.extra_body, switched, *own):
        body = _merged(body, more)
    body |= {"model": endpoint.model, "stream": stream}
    return _merged(body, {"stream_options": {"include_usage": True}}) if stream else body


def _switch_fields(endpoint: Endpoint, switches: Switches) -> dict[str, Any]:
    """Put each reasoning switch in the field where this engine expects it."""
    fields: dict[str, Any] = {}
    template = switches.model_dump(include={"thinking_mode", "enable_thinking"}, exclude_none=True)
    if switches.effort:
        target = fields if endpoint.dialect.takes_effort_at_top(switches.effort) else template
        target["reasoning_effort"] = switches.effort
    if template:
        fields["chat_template_kwargs"] = template
    return _merged(fields, switches.extra_body)


def _merged(base: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    """Merge nested objects. A null removes its field, for servers that refuse that field."""
    merged = dict(base)
    for key, value in more.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = _merged(base[key], value)
        else:
            merged[key] = value
    return merged
