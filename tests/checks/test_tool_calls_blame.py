"""Whose fault a failed call is, from one reply and its twin."""

import json

import pytest
from checks.tool_calls_server import markup

from dayzero.checks.tool_calls import formats, questions
from dayzero.checks.tool_calls.blame import Judge
from dayzero.records.tool_calls import Call, Question, Reply, Sending
from dayzero.study.check_settings import Markers

SCHEMA = {"type": "object", "properties": {"zip": {"type": "string"}, "days": {"type": "integer"}}}
RIGHT = {"zip": "75001", "days": 1}
WRITTEN = markup("weather", RIGHT)
QUESTION = Question(
    name="q",
    kind="flat",
    body=json.dumps({"tools": [{"function": {"name": "weather", "parameters": SCHEMA}}]}),
    should_call=True,
    expected=[Call(name="weather", arguments=json.dumps(RIGHT))],
)
[OTHER] = questions.generate(0, 1)


def call(arguments=RIGHT, name="weather", **fields):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    stated = {"calls": [Call(id="1", name=name, arguments=text)], "finish": "tool_calls"}
    return Reply(**{"status": 200, "completion_tokens": 30} | stated | fields)


def text(content, **fields):
    return call(**{"calls": [], "content": content, "finish": "stop"} | fields)


def judged(reply, twin, temperature=0):
    shared = {"temperature": temperature, "max_tokens": 99}
    request = {"streamed": shared | {"stream": True}, "unstreamed": shared | {"stream": False}}
    judge = Judge([QUESTION, OTHER], Sending(request=request, route=""), Markers())
    verdict = judge.trial(QUESTION, {"streamed": reply, "unstreamed": twin}, alone=False).streamed.verdict
    return " ".join(filter(None, (verdict.cause, verdict.blame, verdict.basis)))


NUMBER, WRONG = RIGHT | {"zip": 75001}, RIGHT | {"days": 2}
BROKEN = WRITTEN.replace("}}", "}")
THOUGHT = f"<think>Perhaps {markup('weather', WRONG)}</think>"


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        (call('{ "days": 1.0, "zip": "\\u00375001" }'), ""),
        # The same delivery is the parser's fault or the model's, by what the model wrote.
        (call(NUMBER, raw_text=WRITTEN), "schema parser raw_text"),
        (call(NUMBER, raw_text=markup("weather", NUMBER)), "schema model raw_text"),
        (call(WRONG, raw_text=WRITTEN), "wrong_values parser raw_text"),
        (call(WRONG, raw_text=markup("weather", WRONG)), "wrong_values model raw_text"),
        (call(WRONG, raw_text=THOUGHT + WRITTEN, reasoning="Perhaps"), "wrong_values parser raw_text"),
        (call('{"zip": "7', raw_text=WRITTEN), "invalid_json parser raw_text"),
        (call('{"zip": "7', raw_text=BROKEN), "invalid_json model raw_text"),
        (text("Sure.", raw_text=f"Sure.{WRITTEN}"), "no_call parser raw_text"),
        (text("Sure.", raw_text="Sure."), "no_call model raw_text"),
        (text("", raw_text=markup("climate", RIGHT)), "empty_reply model raw_text"),
        (text("[weather(days=1)]", raw_text="[weather(days=1)]"), "no_call unknown"),
        (text(WRITTEN), "leaked_markup parser reply"),
        (text(BROKEN), "leaked_markup model reply"),
        (text(WRITTEN[:30], finish="length"), "cut_short model reply"),
        (call('{"zip": "7', completion_tokens=99), "cut_short model reply"),
        (text(""), "empty_reply parser reply"),
        (text("", reasoning=WRITTEN), "call_in_reasoning unknown"),
        (call(content="</think>"), "leaked_reasoning parser reply"),
        (call(name="weatherweather"), "undeclared_tool parser reply"),
        (call(finish="stop"), "finish_reason parser reply"),
        (call(calls=QUESTION.expected), "bad_id parser reply"),
        (call(problem="the connection broke"), "protocol server reply"),
        (Reply(status=400, problem="logprobs are not supported"), "not_answered unknown"),
        (call(RIGHT | {"days": True}), "schema unknown"),
        (call('{"days": NaN}'), "invalid_json unknown"),
        (call(WRONG, raw_text="weather(days=2)"), "wrong_values unknown"),
    ],
)
def test_one_reply(reply, verdict):
    assert judged(reply, twin=call(completion_tokens=31)) == verdict


@pytest.mark.parametrize(
    ("reply", "twin", "verdict"),
    [
        (call('{"zip": "7'), call(), "invalid_json parser twin"),
        (call(NUMBER), call(), "schema parser twin"),
        (call(WRONG), call(), "wrong_values unknown"),
        (call(WRONG), call(WRONG), "wrong_values model twin"),
        (call(NUMBER), call(NUMBER), "schema unknown"),
        (call(NUMBER), call(NUMBER, raw_text=WRITTEN), "schema parser twin"),
    ],
)
def test_a_twin_of_the_same_length_is_evidence_only_when_greedy(reply, twin, verdict):
    assert judged(reply, twin) == verdict
    assert judged(reply, twin, temperature=1).endswith("unknown")


def test_the_arguments_of_another_request_are_the_servers_fault():
    [asked] = OTHER.expected
    assert judged(call(asked.arguments), call()) == "foreign_arguments server reply"


@pytest.mark.parametrize(
    "written",
    [
        WRITTEN,
        "<tool_call>\n<function=weather>\n<parameter=zip>\n75001\n</parameter>\n"
        "<parameter=days>\n1\n</parameter>\n</function>\n</tool_call>",
        "<tool_call>weather\n<arg_key>zip</arg_key>\n<arg_value>75001</arg_value>\n"
        "<arg_key>days</arg_key>\n<arg_value>1</arg_value>\n</tool_call>",
        '<minimax:tool_call>\n<invoke name="weather">\n<parameter name="zip">75001</parameter>\n'
        '<parameter name="days">1</parameter>\n</invoke>\n</minimax:tool_call>',
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.weather:0<|tool_call_argument_begin|>"
        f"{json.dumps(RIGHT)}<|tool_call_end|><|tool_calls_section_end|>",
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>weather<｜tool▁sep｜>"
        f"{json.dumps(RIGHT)}<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    ],
)
def test_each_format_is_read_whole_and_never_in_part(written):
    assert formats.read(f"Let me see. {written}", {"weather": SCHEMA}, ()) == formats.Written(
        QUESTION.expected, malformed=False
    )
    cut = formats.read(written[: len(written) // 2], {"weather": SCHEMA}, ())
    assert cut is None or (cut.malformed and not cut.calls)
