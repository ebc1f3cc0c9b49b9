"""Gives each reply its verdict, with the blame for a fault. Without evidence, the blame is `unknown`."""

import re
from collections.abc import Mapping, Sequence

from dayzero.checks import markers
from dayzero.checks.tool_calls import arguments, formats
from dayzero.checks.tool_calls.formats import Written
from dayzero.checks.tool_calls.judging import Answered
from dayzero.records import tool_calls as records
from dayzero.records.tool_calls import MODES, OWN, Basis, Blame, Call, Exchange, Mode, Question, Reply, Trial
from dayzero.study.check_settings import Markers

Finding = tuple[Blame, Basis | None]

_UNKNOWN: Finding = ("unknown", None)
_BY_CAUSE: dict[str | None, Finding] = {
    "not_answered": _UNKNOWN,
    "http_error": ("server", "reply"),
    "protocol": ("server", "reply"),
    "foreign_arguments": ("server", "reply"),
    "bad_id": ("parser", "reply"),
    "finish_reason": ("parser", "reply"),
    "cut_short": ("model", "reply"),
    "call_in_reasoning": _UNKNOWN,  # the model may never have closed its reasoning
}
_BROKEN_FORM = ("leaked_markup", "empty_reply", "invalid_json")
_MIN_LOST_TOKENS = 9
_WORD = re.compile(r"[a-z0-9]+")
_ESCAPE = re.compile(r"\\+(?:u[0-9a-fA-F]{4}|.)")


class Judge:
    def __init__(self, questions: Sequence[Question], sending: records.Sending, own_markers: Markers) -> None:
        self._body, self._markers = sending.body, own_markers
        self._arguments = {
            values
            for question in questions
            if question.kind not in (OWN, "no_arguments")
            for _, values in arguments.canonical(question.expected or [])
        }

    def trial(self, question: Question, replies: Mapping[Mode, Reply], alone: bool) -> Trial:
        streamed, unstreamed = (
            Answered(question, self._body(question, mode), replies[mode], self._markers, self._arguments)
            for mode in MODES
        )
        exchanges = {"streamed": _judged(streamed, unstreamed), "unstreamed": _judged(unstreamed, streamed)}
        return Trial(question=question, alone=alone, **exchanges)


def _judged(answered: Answered, twin: Answered) -> Exchange:
    who, basis = _blame(answered, twin) if answered.cause else (None, None)
    verdict = records.Verdict(marks=answered.marks, cause=answered.cause, blame=who, basis=basis)
    return Exchange(reply=answered.reply, verdict=verdict)


def _blame(failed: Answered, twin: Answered) -> Finding:
    """Find who caused a failure. `twin` is the same question in the other mode, streamed or not."""
    if failed.cause == "http_error" and failed.question.kind == OWN and (failed.reply.status or 0) < 500:
        return _UNKNOWN  # the user's request may be at fault
    if failed.cause in _BY_CAUSE:
        return _BY_CAUSE[failed.cause]
    if failed.cause == "leaked_reasoning":
        unclosed = not failed.body["stream"] and markers.is_unclosed_reasoning(failed.reply.content)
        return ("model" if unclosed else "parser"), "reply"
    return _by_raw_text(failed) or _by_reply(failed) or _by_twin(failed, twin) or _UNKNOWN


def _by_raw_text(failed: Answered) -> Finding | None:
    """Blame the parser if the model wrote valid calls, and something else was delivered."""
    text, own = failed.reply.raw_text, failed.own_markers
    if text is not None and failed.reply.reasoning.strip():  # a model may draft calls while it reasons
        text = markers.after_reasoning(text, own.reasoning + (own.inline_reasoning or ()))
    if text is None or not (written := formats.read(text, failed.schemas, own.tools)):
        return None
    may_hide_a_call = failed.cause == "empty_reply" or _names_a_tool(failed.reply.raw_text or "", failed)
    if (failed.reply.calls or may_hide_a_call) and not written.calls and not written.malformed:
        return None  # the model's format is not known here
    altered = failed.cause == "leaked_markup" or failed.delivered != arguments.canonical(written.calls)
    return ("parser" if altered and _is_valid(written, failed) else "model"), "raw_text"


def _names_a_tool(text: str, answered: Answered) -> bool:
    """Whether the text names a tool. It may be a call without markup, like [get_weather(city="Oslo")]."""
    return any(name in text for name in answered.schemas)


def _is_valid(written: Written, answered: Answered) -> bool:
    """Whether a parser must deliver exactly these calls. It may drop or repair any others."""
    if written.malformed or (written.calls and answered.body.get("tool_choice") == "none"):
        return False
    if len(written.calls) > 1 and answered.body.get("parallel_tool_calls") is False:
        return False
    return all(arguments.is_valid(call, answered.schemas) for call in written.calls)


def _by_reply(failed: Answered) -> Finding | None:
    reply = failed.reply
    if failed.cause == "leaked_markup":  # what leaked is the model's own text
        written = formats.read(reply.content, failed.schemas, failed.own_markers.tools)
        if written and (written.calls or not reply.calls):
            return ("parser" if _is_valid(written, failed) else "model"), "reply"
    if failed.cause == "empty_reply" and not reply.reasoning and reply.completion_tokens is not None:
        return ("parser" if reply.completion_tokens >= _MIN_LOST_TOKENS else "model"), "reply"
    undeclared = [call.name for call in reply.calls if call.name not in failed.schemas]
    # A garbled name is empty, or is a declared one that was sent again in every chunk.
    is_garbled = any(not name.replace(tool, "") for name in undeclared for tool in failed.schemas)
    if failed.cause == "undeclared_tool" and is_garbled:
        return "parser", "reply"
    if failed.cause in ("unwanted_call", "wrong_tool"):  # a parser invents no call
        return "model", "reply"
    return None


def _by_twin(failed: Answered, twin: Answered) -> Finding | None:
    """Compare with the other mode. Two greedy replies of equal token count are assumed to be the same text.

    Rounding can still change one token for another, so a difference of values alone proves nothing.
    """
    tokens = failed.reply.completion_tokens
    if failed.body.get("temperature") != 0 or tokens is None or tokens != twin.reply.completion_tokens:
        return None
    if twin.cause is None:
        same_words = _words(failed.reply.calls) == _words(twin.reply.calls)
        only_types_differ = failed.cause == "schema" and same_words
        return ("parser", "twin") if failed.cause in _BROKEN_FORM or only_types_differ else None
    if failed.cause != twin.cause or failed.delivered != twin.delivered:
        return None
    if by_raw_text := _by_raw_text(twin):
        return by_raw_text[0], "twin"
    return ("model", "twin") if _has_words_of_its_own(failed) else None


def _has_words_of_its_own(failed: Answered) -> bool:
    """Whether the reply has words that only the model can have written. A parser adds no words."""
    if failed.cause == "no_call":
        return not _names_a_tool(failed.reply.raw_text or failed.reply.content, failed)
    expected = _words(failed.question.expected or [])
    return bool(expected) and not set(_words(failed.reply.calls)) <= set(expected)


def _words(calls: list[Call]) -> list[str]:
    """The words and numbers in the arguments, without quotes, escapes and brackets."""
    return sorted(word for call in calls for word in _WORD.findall(_ESCAPE.sub(" ", call.arguments).lower()))
