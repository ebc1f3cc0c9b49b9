"""Says what is wrong with one reply, and in which rates it counts. blame.py says whose fault that is."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dayzero.checks import markers
from dayzero.checks.dialogue import ACCESS_ERRORS
from dayzero.checks.tool_calls import arguments
from dayzero.records.tool_calls import Question, Rate, Reply
from dayzero.study.check_settings import Markers


@dataclass(frozen=True)
class Answered:
    """One request with its reply."""

    question: Question
    body: dict[str, Any]
    reply: Reply
    own_markers: Markers
    all_arguments: set[str]
    """What all questions ask for. Each has a random id, so no model would write it in reply to another."""

    @cached_property
    def schemas(self) -> arguments.Schemas:
        return arguments.schemas_of(self.body)

    @cached_property
    def delivered(self) -> list[tuple[str, str]]:
        return arguments.canonical(self.reply.calls)

    @cached_property
    def cause(self) -> str | None:
        """The first thing that is wrong, as a key of CAUSES."""
        if failure := self._request_failure():
            return failure
        cause = self._text_failure() or self._trigger_failure() or self._call_failure()
        if cause and self.is_cut_short and cause not in ("unwanted_call", "foreign_arguments"):
            return "cut_short"
        return self._envelope_failure() or cause

    @cached_property
    def marks(self) -> dict[Rate, bool]:
        """Whether the reply is right, for each rate in which it counts."""
        question, calls = self.question, self.reply.calls
        if self.cause == "not_answered":
            return {}
        if self._request_failure():
            return {} if question.should_call is None else {"triggered": False}
        marks: dict[Rate, bool] = {}
        if question.should_call is not None:
            marks["triggered"] = not self._trigger_failure()
        if calls:
            marks["declared"] = all(call.name in self.schemas for call in calls)
            marks["schema"] = all(arguments.is_valid(call, self.schemas) for call in calls)
        if calls and question.expected:
            marks["values"] = self.delivered == arguments.canonical(question.expected)
        marks["no_markup"] = not self._text_failure()
        return marks

    @property
    def is_cut_short(self) -> bool:
        """Whether max_tokens ended the reply. Some servers then still give the finish reason tool_calls."""
        limit = self.body.get("max_completion_tokens") or self.body.get("max_tokens")
        return self.reply.finish == "length" or (limit is not None and self.reply.completion_tokens == limit)

    def tool_markup(self, text: str) -> str | None:
        return markers.find(text, markers.TOOLS, self.own_markers.tools)

    def _request_failure(self) -> str | None:
        reply = self.reply
        refuses_logprobs = reply.status == 400 and "logprob" in (reply.problem or "")
        if reply.status is None or reply.stalled or reply.status in ACCESS_ERRORS or refuses_logprobs:
            return "not_answered"
        if reply.status != 200:
            return "http_error"
        return "protocol" if reply.problem else None

    def _envelope_failure(self) -> str | None:
        reply = self.reply
        ids = {call.id for call in reply.calls}
        if "" in ids or len(ids) < len(reply.calls):
            return "bad_id"
        if not reply.calls:
            return "finish_reason" if reply.finish == "tool_calls" else None
        # OpenAI's own API ends a forced call with `stop`.
        return "finish_reason" if reply.finish == "stop" and not arguments.forces_call(self.body) else None

    def _text_failure(self) -> str | None:
        content = self.reply.content
        if self.tool_markup(content) or markers.BARE_CALL.search(content):
            return "leaked_markup"
        if markers.find(content, markers.REASONING, self.own_markers.reasoning):
            return "leaked_reasoning"
        return None

    def _trigger_failure(self) -> str | None:
        reply, should_call = self.reply, self.question.should_call
        if reply.calls:
            return "unwanted_call" if should_call is False else None
        if reply.content.strip():
            return "no_call" if should_call else None
        is_hidden = should_call is not False and self.tool_markup(reply.reasoning)
        return "call_in_reasoning" if is_hidden else "empty_reply"

    def _call_failure(self) -> str | None:
        calls, expected = self.reply.calls, arguments.canonical(self.question.expected or [])
        if any(call.name not in self.schemas for call in calls):
            return "undeclared_tool"
        if any(arguments.parse(call.arguments) is None for call in calls):
            return "invalid_json"
        unasked = {values for _, values in self.delivered} - {values for _, values in expected}
        if unasked & self.all_arguments:
            return "foreign_arguments"
        if expected and {call.name for call in calls} - {name for name, _ in expected}:
            return "wrong_tool"
        if not all(arguments.is_valid(call, self.schemas) for call in calls):
            return "schema"
        if expected and self.delivered != expected:
            return "wrong_values" if len(calls) == len(expected) else "call_count"
        return None
