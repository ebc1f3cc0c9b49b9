"""Every check passes on a correct server, and finds its fault on a faulty one."""

import hashlib
import json
from itertools import repeat

import pytest
from checks.checks_server import Raw, Said, media_of, text_of

from dayzero.study.checks import GROUPS

WITH_OWN_TESTS = ("fidelity", "tool_calls")
FIXED = [group for group, checks in GROUPS.items() if checks and group not in WITH_OWN_TESTS]
DELTA = 'data: {"choices": [{"delta": {"content": "Hi"}}]}\n\n'


def says(content, **more):
    return lambda body, right: right.but(content=content, **more)


def changes(**changed):
    return lambda body, right: right.but(**changed)


def calls(*made):
    return changes(calls=made)


def gives(reply):
    return lambda body, right: reply


def when(applies, fault):
    return lambda body, right: fault(body, right) if applies(body) else right


def streamed(fault):
    return when(lambda body: body["stream"], fault)


def streams(*chunks):
    return streamed(lambda body, right: right.but(content="".join(chunks), chunks=chunks))


def instead_of_refusing(reply):
    return lambda body, right: reply if isinstance(right, Raw) else right


def quantity_as_text(body, right):
    return right.but(calls=[(i, name, text.replace(": 4,", ': "4",')) for i, name, text in right.calls])


PARIS = '{"city": "Paris"}'
ACCEPTED = instead_of_refusing(Said("Sure", prompt_tokens=4000))
FAULTS = [
    ("text.arithmetic", says("185"), "answer", "expected 85"),
    ("text.arithmetic", says("It might be 85."), "answer", "expected 85"),
    ("text.arithmetic", says("85", finish="length"), "answer", "no complete answer"),
    ("text.arithmetic", says(""), "answer", "empty"),
    ("text.arithmetic", says("", completion_tokens=40), "serving", "40 tokens were generated"),
    ("text.arithmetic", says("", reasoning="85"), "answer", "in the reasoning field"),
    ("text.arithmetic", says("<think>It is 85."), "answer", "never closed"),
    ("text.arithmetic", says("<think>Add them.</think>85"), "serving", "<think>"),
    ("text.arithmetic", says("</mm:think>85"), "serving", "</mm:think>"),
    ("text.arithmetic", gives(Raw(500)), "serving", "HTTP 500: refused"),
    ("text.arithmetic", gives(Raw(302, "", {"Location": "/"})), "serving", "HTTP 302"),
    ("text.arithmetic", gives(Raw(200, "<html>")), "serving", "malformed"),
    ("text.arithmetic", gives(Raw(200, "[" * 5000)), "serving", "malformed"),
    ("text.arithmetic", gives(Raw(200, '{"choices": [{"message": {"content": 85}}]}')), "serving", "content"),
    ("text.arithmetic", gives(Raw(200, "{", {"Content-Length": "99"})), "serving", "connection broke"),
    ("text.multi_turn", says("amber-123456"), "answer", "amber-123456"),
    ("text.multi_turn", lambda body, right: right.but(content=right.content + "7"), "answer", "expected"),
    ("text.stream", changes(finish=None), "serving", "no finish reason"),
    ("text.stream", changes(finish="abort"), "serving", "'abort'"),
    ("text.stream", changes(prompt_tokens=None), "serving", "no usage"),
    ("text.stream", changes(completion_tokens=9999), "serving", "over max_tokens"),
    ("text.stream", says(""), "serving", "no output"),
    ("text.stream", gives(Raw(200, '{"choices": []}')), "serving", "holds no event"),
    ("text.stream", gives(Raw(200, DELTA + 'data: {"error": {"message": "died"}}\n\n')), "serving", "died"),
    ("text.stream", streamed(lambda *_: Raw(200, repeat(DELTA * 99))), "serving", "past max_tokens"),
    ("text.stream", streams("The", " sea", "The sea is", " wide", "."), "serving", "repeats"),
    ("text.stream", says("<think>The sea"), "serving", "<think>"),
    ("text.non_latin", streamed(says("春眠\ufffd\ufffd晓")), "serving", "only when streamed"),
    ("text.non_latin", says("春眠\ufffd\ufffd晓"), "answer", "the model wrote broken"),
    ("text.non_latin", says("春眠不觉晓".encode().decode("latin-1")), "serving", "broken"),
    ("text.non_latin", says("Good morning"), "answer", "expected"),
    ("text.json_object", says('```json\n{"name": "Ada", "age": 36}\n```'), "serving", "no JSON"),
    ("text.json_object", says("Here is", finish="length"), "serving", "not enforced"),
    ("text.json_object", says('{"name": "Ada", "age": 63}'), "answer", "expected"),
    ("text.json_schema", says('{"name": "Ada", "age": "36"}'), "serving", "not of type 'integer'"),
    ("text.json_schema", says('{"name": "Bob", "age": 36}'), "answer", "expected"),
    ("tools.single_call", calls(("a", "get_weather", '{"city": "Rome"}')), "answer", "Rome"),
    ("tools.single_call", calls(("a", "search", PARIS)), "answer", "search"),
    ("tools.single_call", calls(("", "get_weather", PARIS)), "serving", "no id"),
    ("tools.single_call", calls(), "serving", "has no call"),
    ("tools.single_call", changes(finish="stop"), "serving", "finish reason is stop"),
    ("tools.result_used", when(lambda body: len(body["messages"]) > 1, says("20°C")), "answer", "20°C"),
    ("tools.streamed", streamed(calls(("a", "get_weather", PARIS[:-1]))), "serving", "no JSON object"),
    ("tools.streamed", streamed(calls(("a", "get_weather" * 2, PARIS))), "serving", "get_weatherget"),
    ("tools.nested", calls(("a", "place_order", '{"customer": "{}", "items": []}')), "answer", "$.customer"),
    ("tools.parallel", streamed(calls(("a", "get_weather", PARIS))), "answer", "Tokyo"),
    ("tools.parallel", calls(*[("a", "get_weather", PARIS)] * 2), "serving", "same id"),
    ("tools.valid_arguments", quantity_as_text, "answer", "break the schema at $.guests"),
    ("tools.no_markup", streamed(says("</minimax:tool_call>")), "serving", "</minimax:tool_call>"),
    ("tools.no_markup", says('{"name": "get_weather", "arguments": {}}'), "serving", "raw tool markup"),
    ("images.count_shapes", says("7"), "answer", "expected 5"),
    ("images.receipt", says("123.65"), "answer", "expected 23.65"),
    ("images.chart", says("64, 173, 118"), "answer", "expected 118"),
    ("images.two_images", says("green, yellow"), "answer", "expected yellow, green"),
    ("images.plain_colour", says("black"), "answer", "expected red"),
    ("images.bordered_colour", says("red or blue"), "answer", "expected red"),
    ("images.bordered_colour", gives(Raw(400)), "serving", "HTTP 400"),
    ("video.colour_order", says("red, yellow, blue"), "answer", "expected blue, yellow, red"),
    ("code.function", says("def running_max(values):\n    return sorted(values)"), "answer", "returned"),
    ("code.function", says("import os\ndef running_max(values): pass"), "answer", "Import"),
    (
        "code.function",
        says("def running_max(v):\n    v[:] = [max(v[: i + 1]) for i in range(len(v))]\n    return v"),
        "answer",
        "changed its argument",
    ),
    ("errors.corrupt_image", instead_of_refusing(Raw(500)), "serving", "HTTP 500"),
    ("errors.corrupt_image", ACCEPTED, "serving", "accepted"),
    ("errors.corrupt_image", when(media_of, gives(Raw(500))), "serving", "takes no image"),
    ("errors.corrupt_image", instead_of_refusing(None), "serving", "a normal request then succeeded"),
    ("errors.corrupt_video", instead_of_refusing(Raw(500)), "serving", "HTTP 500"),
    ("errors.overlong_prompt", ACCEPTED, "serving", "silently cut to 4,000"),
    ("errors.overlong_prompt", instead_of_refusing(Raw(500)), "serving", "HTTP 500"),
    ("errors.bad_parameter", ACCEPTED, "serving", "accepted"),
    ("errors.bad_parameter", gives(Raw(400)), "serving", "a normal request failed"),
    ("errors.disconnect", when(lambda body: not body["stream"], gives(Raw(503))), "serving", "hung up"),
]


@pytest.mark.parametrize("group", FIXED)
def test_every_check_passes_on_a_correct_server(run, group):
    results = run(group)
    assert [(name, result.status, result.fault) for name, result in results.items()] == [
        (name, "pass", None) for name in GROUPS[group]
    ]


@pytest.mark.parametrize(
    ("name", "fault", "kind", "detail"), FAULTS, ids=[f"{row[0]}: {row[3]}" for row in FAULTS]
)
def test_a_check_catches_its_fault(run, server, name, fault, kind, detail):
    group, check = name.split(".")
    server.fault = fault
    result = run(group)[check]
    assert (result.status, result.fault) == ("fail", kind), result.detail
    assert detail in result.detail


def test_no_check_lacks_a_test_of_its_fault():
    tested = {row[0] for row in FAULTS} | {"text.model_listed"}
    assert tested == {f"{group}.{name}" for group in FIXED for name in GROUPS[group]}


def test_a_model_that_is_not_listed_is_a_serving_fault(run, server):
    server.models = ["other"]
    result = run("text")["model_listed"]
    assert (result.status, result.fault) == ("fail", "serving") and "other" in result.detail


def test_no_tools_check_passes_without_a_call(run, server):
    server.fault = says("It is sunny.", calls=(), finish="stop")
    assert {(result.status, result.fault) for result in run("tools").values()} == {("fail", "answer")}


def test_reasoning_that_uses_up_max_tokens_is_an_error_and_no_wrong_answer(run, server):
    server.fault = says("", reasoning="First,", finish="length")
    result = run("text")["arithmetic"]
    assert result.status == "error" and "check_sampling.max_tokens" in result.detail


def test_media_errors_do_not_pass_on_a_model_that_refuses_all_media(run, server):
    server.fault = when(media_of, gives(Raw(400, '{"message": "not a multimodal model"}')))
    results = run("errors")
    assert results["corrupt_image"].status == results["corrupt_video"].status == "skipped"
    assert "not a multimodal model" in results["corrupt_image"].detail


def test_an_overlong_prompt_needs_the_true_context(run):
    assert run("errors", {"context": None})["overlong_prompt"].status == "skipped"
    assert run("errors", {"context": 512})["overlong_prompt"].status == "error"


def test_a_server_that_is_gone_gives_errors_and_no_exception(run, server):
    server.stop()
    for group in [*FIXED, "reasoning", "recall", "agreement"]:
        assert {result.status for result in run(group).values()} == {"error"}, group


def test_keep_alives_are_no_progress_and_a_hung_server_is_not_asked_again(run, server):
    def keep_alives():
        while not server.closing.wait(0.02):
            yield ": ping\n\n"

    server.fault = lambda *_: Raw(200, keep_alives())
    first, *rest = run("tools", timeouts={"idle": 0.5}).values()
    assert "stalled" in first.detail or "no answer" in first.detail
    assert {result.detail for result in rest} == {
        "not run: the server has not answered since the check single_call"
    }


def test_a_wrong_key_is_an_error_not_a_4xx_that_passes_and_is_never_stored(
    run, server, monkeypatch, tmp_path
):
    server.key = "the-right-one"
    monkeypatch.setenv("GATEWAY", 'wrong"secret-123')
    results = run("errors", own={"api_key_env": "GATEWAY"})
    assert {result.status for result in results.values()} == {"error"}
    stored = [file.read_text() for file in (tmp_path / "out").rglob("*.json")]
    assert stored and "secret-123" not in str(stored) + str(results)


def test_the_same_checks_run_through_a_gateway(run, server, monkeypatch):
    server.prefix, server.key = "/api", "sk-gateway-key"
    monkeypatch.setenv("GATEWAY", server.key)
    results = run("text", engine="openai", own={"api_key_env": "GATEWAY"})
    assert {result.status for result in results.values()} == {"pass"}


def test_evidence_has_the_whole_exchange_with_media_by_hash(run, server, tmp_path):
    result = run("images")["bordered_colour"]
    [exchange] = json.loads((tmp_path / "out" / result.evidence).read_text())["exchanges"]
    stored = exchange["request"]["messages"][0]["content"][0]["image_url"]["url"]
    [(_, sent)] = media_of(server.bodies[-1])
    assert stored == f"media/{hashlib.sha256(sent).hexdigest()}.png"
    assert (tmp_path / "out" / stored).read_bytes() == sent
    assert json.loads(exchange["reply"])["choices"][0]["message"]["content"] == result.reply == "red"
    assert result.prompt == f"[image] {text_of(server.bodies[-1])}"


def test_sampling_is_sent_with_every_request_and_null_takes_a_field_out(run, server):
    sampling = {"temperature": 1, "top_p": 0.95, "effort": "low", "extra_body": {"top_k": 5, "seed": None}}
    run("text", {"extra_body": {"chat_template_kwargs": {"own": 1}, "seed": 3}}, check_sampling=sampling)
    sent = {
        "temperature": 1,
        "top_p": 0.95,
        "top_k": 5,
        "reasoning_effort": "low",
        "chat_template_kwargs": {"own": 1},
    }
    assert server.bodies and all(body | sent == body and "seed" not in body for body in server.bodies)


@pytest.mark.parametrize(
    ("chunks", "status"),
    [
        (("The", "The sea", "The sea is"), "fail"),
        (("The", " sea", " is", " wide", "The sea is wide"), "fail"),
        ((" the", " the", " the", " the"), "pass"),
        (("!", "!", "!!", "!!!!"), "pass"),
        (("the sea, the sea, ", "the sea, the sea, ", "the sea, the sea, "), "pass"),
    ],
)
def test_a_stream_that_resends_its_text_is_told_from_a_model_that_repeats_itself(run, server, chunks, status):
    server.fault = streams(*chunks)
    assert run("text")["stream"].status == status


def test_a_broken_sample_is_not_blamed_on_the_stream(run, server):
    server.fault = when(lambda body: body["temperature"] == 1, says("春\ufffd晓"))
    assert run("text", check_sampling={"temperature": 1})["non_latin"].fault == "answer"
    server.fault = streamed(says("春\ufffd晓"))
    assert run("text", check_sampling={"temperature": 1})["non_latin"].fault == "serving"
