"""What a data set and a log have in common: their own text, sent by chat behind a tag.

Every request begins with a short tag, such as `[3fa9c1]`, which stands for the round and the pass over the
file. So nothing is cached from an earlier round or pass, while the prefixes that different rows share within
a pass hit the cache as they would in production, and count in the ideal hits.
"""

import json
import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path

import msgspec

from dayzero.load.chat_template import ChatTemplate
from dayzero.load.workloads.amounts import warmups_of
from dayzero.load.workloads.base import PlannedRequest, Workload, common_length
from dayzero.records.timings import Expected
from dayzero.traffic.datasets import Conversation, Turn
from dayzero.traffic.messages import Message, Tool, text_of

_PER_MESSAGE = 8
"""At most this many tokens of a template stand between two messages."""
_PER_REQUEST = 96
"""Room for a template's own system prompt, and for our tags."""
_FOR_TOOLS = 256
"""Room for a template's instructions on calling tools."""
_SPARE = 8  # more than the least room that a reply needs
_GENERATION_PROMPT = 5
_BYTES_PER_TOKEN = 4


class ChatWorkload(Workload):
    """Works out, before a chat is sent, how long it is and how much of it earlier ones had."""

    def begin_pass(self, first: int, number: int) -> str:
        """Begin a pass over the file, and return its tag. A warm server has seen all that is before a tag."""
        self._sent: list[str] = []
        self._is_warm = bool(first or number or warmups_of(self.case))
        self._tag = tag_of(self.generator.salt(first, number))
        return self._tag

    def chat_fits(self, conversation: Conversation, turn: int, reply_tokens: int) -> bool:
        """This goes by an upper bound that does not depend on the engine. It counts only where it must."""
        if not self.max_context:
            return True
        texts = [text_of(message) for message in conversation.messages(turn)]
        around = max(_PER_REQUEST, self._added) + _PER_MESSAGE * len(texts)
        if conversation.tools:
            texts.append(json.dumps(conversation.tools, ensure_ascii=False, indent=1))
            around += _FOR_TOOLS
        if around + sum(len(text.encode()) for text in texts) + reply_tokens + _SPARE <= self.max_context:
            return True
        tokens = sum(map(self._count, texts)) * (1 if self.generator.counter else 2)
        return self.fits(around + tokens, reply_tokens)

    def chat_request(
        self, conversation: Conversation, turn: int, limit: int | None, before: PlannedRequest | None = None
    ) -> PlannedRequest:
        """`before` is the turn before in a session. The ideal hits follow from the server's count of that."""
        messages, tools = conversation.messages(turn), conversation.tools
        hits = (before.expected.input_tokens, 0) if before else self._hits(messages, tools)
        exact_output = self.case.traits.exact_output
        fields = {"tools": tools} if tools else {}
        if exact_output:  # a grammar would end the reply before its length
            self.unsent_fields.update(conversation.constraints)
        else:
            fields |= conversation.constraints
        # Only the server knows the exact length, so the gate is given none. A preview shows an estimate.
        length = None if self.with_prompts else self._count(self._render(messages, tools)[0])
        expected = Expected(length, limit, not exact_output, *hits)
        prompt, thread = msgspec.json.encode(messages), conversation.thread
        return PlannedRequest(prompt, expected, is_messages=True, fields=fields or None, thread=thread)

    @cached_property
    def _template(self) -> ChatTemplate | None:
        """The model's, unless the server was given another. It may add a BOS of its own."""
        if not self.generator.tokenizer:
            return None
        template = ChatTemplate(Path(self.generator.tokenizer).parent, self.kinds[""].fields)
        added = template.added_tokens()
        is_the_servers = added is not None and (not self.with_prompts or abs(added - self._added) <= 1)
        return template if is_the_servers else None

    @property
    def _added(self) -> int:
        return self.kinds[""].added_tokens

    @cached_property
    def _count(self) -> Callable[[str], int]:
        return lru_cache(maxsize=1024)(self._count_anew)

    def _count_anew(self, text: str) -> int:
        """Count with the model's tokenizer, or else with the server's, or else by the text's size."""
        counted = self.generator.counter.count(text) if self.generator.counter else None
        return math.ceil(len(text.encode()) / _BYTES_PER_TOKEN) if counted is None else counted

    def _hits(self, messages: Sequence[Message], tools: Sequence[Tool]) -> tuple[int, int]:
        """Note a request as sent. Return its ideal hits, and how many more it may have."""
        is_warm, self._is_warm = self._is_warm, True
        text, is_exact = self._render(messages, tools)
        place = bisect_left(self._sent, text)
        neighbours = self._sent[max(0, place - 1) : place + 1]
        shared = max((common_length(text, other) for other in neighbours), default=0)
        if is_warm:
            shared = max(shared, text.find(self._tag))
        self._sent.insert(place, text)
        tokens, tolerance = self._count(text[:shared]), 0
        if any(text.startswith(other) for other in neighbours):
            tolerance += self._count(text[shared:])  # the server's reply to that one may be what follows here
        if tools:  # engines write them in different ways, and before or after the messages
            tolerance += _FOR_TOOLS + self._count(json.dumps(tools, ensure_ascii=False, indent=1))
        if any(not isinstance(message["content"], str | None) for message in messages):
            tolerance += 2**20  # only the server knows how many tokens a picture has
        if not is_exact:
            tolerance += self._added + _PER_MESSAGE * len(messages) + (tokens if shared else 0)
            # Most of a long template is a system prompt, which the request's own replaces.
            if is_warm and messages[0]["role"] == "user":
                tokens += max(0, self._added - _GENERATION_PROMPT)
        return tokens, tolerance

    def _render(self, messages: Sequence[Message], tools: Sequence[Tool]) -> tuple[str, bool]:
        """The prompt's text, and whether that is what the server makes of it."""
        plain = [_without_parts(message) for message in messages]
        if self._template and (text := self._template.render(plain, tools)):
            return text, True
        first, *others = map(text_of, messages)
        listed = [json.dumps(tools, ensure_ascii=False)] if tools else []
        parts = [*listed, first] if messages[0]["role"] == "user" else [first, *listed]
        return "\n".join([*parts, *others]) + "\n", False


def _without_parts(message: Message) -> Message:
    """Engines join a message's parts into one text for a template that expects that."""
    content = message["content"]
    return message | {"content": text_of({"content": content})} if isinstance(content, list) else message


def tagged(conversation: Conversation, tag: str) -> Conversation:
    """Tag the first message, and the first tool, since some templates put the tools ahead of all messages."""
    tools = conversation.tools
    if tools and isinstance(function := tools[0].get("function"), dict):
        function = function | {"description": f"{tag}{function.get('description') or ''}"}
        tools = tools[0] | {"function": function}, *tools[1:]
    return replace(with_tag(conversation, tag), tools=tools)


def tag_of(number: int) -> str:
    return f"[{number % 16**6:06x}] "


def with_tag(conversation: Conversation, tag: str, role: str | None = None) -> Conversation:
    """Put the tag at the start of its first message, or of the first with this role."""
    first, *later = conversation.turns
    messages = list(first.messages)
    place = next((place for place, message in enumerate(messages) if message["role"] == role), 0)
    content = messages[place]["content"] or ""
    tagged = tag + content if isinstance(content, str) else [{"type": "text", "text": tag}, *content]
    messages[place] = messages[place] | {"content": tagged}
    return replace(conversation, turns=(Turn(tuple(messages), first.reply), *later))
