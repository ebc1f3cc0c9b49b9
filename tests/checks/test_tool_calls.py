"""The group tool_calls against scripted parsers. The fixture `run` audits every run too."""

import json
import os
import shutil
import subprocess
import threading

import jsonschema
import pytest
from checks.checks_server import Raw
from checks.test_checks_replay import problems
from checks.tool_calls_server import ToolServer, called, every, leak, own_line, said, with_arguments

from dayzero.analysis import tool_calls as frames
from dayzero.checks.run import prepare_groups
from dayzero.checks.tool_calls import own_requests, questions
from dayzero.errors import DayzeroError
from dayzero.records.tool_calls import EVIDENCE, PRIVATE, read_evidence
from dayzero.rules import check_gates as gates
from dayzero.study.schema import check_key

FEW = {"requests": 24}


@pytest.fixture
def server():
    scripted = ToolServer()
    yield scripted
    scripted.stop()


@pytest.fixture
def failures(tmp_path, monkeypatch):
    """The frame of failures of the last run."""

    def frame():
        monkeypatch.setattr(frames, "_evidence", lambda _: [("d", read_evidence(tmp_path / "out"))])
        return frames.failures_frame(frames.requests_frame(None))

    return frame


def counts(failures):
    return {(row.cause, row.blame): row.requests for row in failures.itertuples()}


def test_questions_follow_from_the_seed_and_their_answers_meet_their_schemas():
    asked = questions.generate(0, 150)
    assert asked[:20] == questions.generate(0, 20) != questions.generate(1, 20)
    assert sum(question.should_call for question in asked) == 113
    for question in asked:
        tools = {tool["function"]["name"]: tool["function"] for tool in question.fields()["tools"]}
        for call in question.expected:
            jsonschema.Draft202012Validator(tools[call.name]["parameters"]).validate(
                json.loads(call.arguments)
            )
    arguments = " ".join(call.arguments for question in asked for call in question.expected)
    assert all(json.dumps(text, ensure_ascii=False) in arguments for text in questions.AWKWARD)
    for word in ("anyOf", "oneOf", '"enum"', '"items"'):
        assert any(word in question.body for question in asked)


def test_a_correct_server_passes_and_gets_each_request_once(run, server):
    results = run("tool_calls", tool_calls=FEW)
    assert [result.status for result in results.values()] == ["pass"] * 7
    assert len({json.dumps(body) for body in server.bodies}) == len(server.bodies) == 24
    streamed, _ = results["triggered"].facts["parts"]
    assert (streamed["right"], streamed["total"]) == (12, 12)
    assert (streamed["low"], streamed["high"]) == pytest.approx((12 / (12 + 1.959964**2), 1))


def test_a_parser_that_fails_one_streamed_call_in_twenty_closes_the_gate(run, server, failures):
    spoil = with_arguments(lambda text: text[:-1])
    server.fault = every(20, spoil, lambda body: body["stream"])
    results = run("tool_calls")
    assert len(server.bodies) == 300
    assert counts(failures()) == {("invalid_json", "parser"): 5}
    assert (failures()["streamed"][0], failures()["basis"][0]) == (5, "raw_text")
    assert [(part["right"], part["total"]) for part in results["schema"].facts["parts"]] == [
        (108, 113),
        (113, 113),
    ]
    assert gates.unmet(["tool_calls"], list(results.values()))
    assert not gates.unmet(["tool_calls.schema"], list(results.values()))


def test_without_raw_text_changed_values_are_nobodys_fault_but_streaming_fails(run, server, failures):
    spoil = with_arguments(lambda text: text.replace('"id": ', '"id": 1'))
    server.fault = every(1, spoil, lambda body: body["stream"])
    results = run("tool_calls", engine="openai", tool_calls=FEW)
    assert counts(failures()) == {("wrong_values", "unknown"): 8}
    assert list(failures()["pattern"]) == ["only when streamed"]
    assert (results["parser"].status, results["streaming"].fault) == ("pass", "serving")


def test_a_fault_that_needs_another_request_in_flight_is_seen_only_under_load(run, server, failures):
    pair = threading.Barrier(2, timeout=60)

    def fault(body, right):
        if any(body is earlier for earlier in server.bodies[:12]):
            return right
        pair.wait()  # breaks, and fails the test, unless two requests are in flight together
        return right.but(calls=(), finish="stop") if right.calls else right

    server.fault = fault
    results = run("tool_calls", tool_calls={"requests": 120})
    assert counts(failures()) == {("empty_reply", "parser"): 80}
    assert (failures()["alone"][0], failures()["pattern"][0]) == (0, "only under load")
    assert results["triggered"].fault == "serving"


@pytest.mark.parametrize(("engine", "basis"), [("vllm", "raw_text"), ("openai", "reply")])
def test_leaked_markup_is_the_parsers_fault(run, server, failures, engine, basis):
    server.fault = every(6, leak)
    results = run("tool_calls", engine=engine, tool_calls=FEW)
    assert counts(failures()) == {("leaked_markup", "parser"): 3}
    assert failures()["basis"][0] == basis
    assert sum(part["right"] for part in results["no_markup"].facts["parts"]) == 21


def test_a_weak_model_behind_a_correct_parser_passes_the_parsers_gate(run, server, failures):
    server.fault = lambda body, right: called(("get_weather", {})) if right.calls else right
    results = run("tool_calls", tool_calls=FEW)
    assert counts(failures()) == {("undeclared_tool", "model"): 18}
    assert results["declared"].fault == "answer"
    assert not gates.unmet(["tool_calls.parser"], list(results.values()))


@pytest.mark.parametrize(
    ("reply", "status"), [(Raw(429), "error"), (Raw(500), "fail"), (said("No."), "skipped")]
)
def test_a_server_that_never_delivers_a_call_does_not_pass_and_is_not_asked_again(run, server, reply, status):
    server.fault = lambda *_: reply
    assert run("tool_calls", tool_calls={"requests": 4})["parser"].status == status
    assert len(server.bodies) == 4


def test_a_server_that_hangs_is_not_sent_the_rest(run, server):
    server.fault = lambda *_: server.closing.wait() and None
    results = run("tool_calls", tool_calls=FEW, timeouts={"idle": 0.2})
    assert (results["parser"].status, results["parser"].facts["unanswered"]) == ("error", 24)
    assert len(server.bodies) <= 1


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
@pytest.mark.parametrize(
    "own",
    [{"api_key_env": "MY_KEY"}, {"headers": {"Authorization": "Bearer ${MY_KEY}", "x-a": "'$(touch ran)"}}],
)
def test_a_pasted_request_is_the_one_that_was_sent_and_holds_no_key(
    run, server, failures, tmp_path, monkeypatch, own
):
    server.key = "the-servers-own-key"
    monkeypatch.setenv("MY_KEY", server.key)
    awkward = " ".join(questions.AWKWARD) + "\nJSON\n$(touch ran) !! \x1b[0m"
    (tmp_path / "own.jsonl").write_text(own_line(awkward), "utf-8")
    server.fault = lambda body, right: Raw(500, json.dumps({"error": f"no luck with {server.key}"}))
    settings = {"requests": 0, "file": "own.jsonl"}
    run("tool_calls", {"headers": own.get("headers", {})}, own=own, tool_calls=settings)
    [command], sent = failures()["curl"], list(server.bodies)

    server.fault = lambda body, right: right
    env = {"PATH": os.environ["PATH"], "URL": server.url, "MY_KEY": server.key}
    done = subprocess.run(["sh"], input=command, env=env, cwd=tmp_path, capture_output=True, text=True)
    assert "find_hotel" in done.stdout and server.bodies[2] in sent
    assert not (tmp_path / "ran").exists()
    stored = "".join(path.read_text("utf-8") for path in (tmp_path / "out").rglob("*.json"))
    assert server.key not in command + stored + failures().to_csv()


def test_own_requests_are_judged_by_what_they_expect_and_kept_apart(run, server, study_with, tmp_path):
    lines = [
        own_line(expect=[{"name": "find_hotel", "arguments": {"city": "Zanzibar"}}], temperature=0.5),
        own_line(expect=[{"name": "find_hotel", "arguments": {"city": "Timbuktu"}}]),
        json.dumps({"custom_id": "1", "body": json.loads(own_line()), "expect": False}),
        "",
        own_line(),
    ]
    (tmp_path / "own.jsonl").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    settings = {"requests": 0, "file": "own.jsonl"}
    results = run("tool_calls", tool_calls=settings)
    shares = {name: results[name].facts["parts"][0] for name in ("triggered", "schema", "values")}
    assert [(part["right"], part["total"]) for part in shares.values()] == [(2, 3), (4, 4), (1, 2)]
    assert {body["model"] for body in server.bodies} == {"m"}
    assert not any("expect" in body for body in server.bodies)
    assert sum(body["temperature"] == 0.5 for body in server.bodies) == 2

    public = (tmp_path / "out" / EVIDENCE).read_text() + str(results)
    assert not any(word in public for word in ("Zanzibar", "Timbuktu", "hotel"))
    (tmp_path / "out" / PRIVATE).unlink()
    study = study_with(checks=["tool_calls"], tool_calls=settings)
    assert problems(study, "tool_calls", tmp_path / "out", list(results.values())) == []

    before = check_key(study.deployments["d"], "tool_calls")
    (tmp_path / "own.jsonl").write_text(own_line())
    assert check_key(study.deployments["d"], "tool_calls") != before


def _with_parameters(parameters):
    return own_line(tools=[{"function": {"name": "f", "parameters": parameters}}])


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("{]", "JSON"),
        ('{"prompt": "Hello"}', "messages"),
        (own_line(tools=[]), "tools"),
        (own_line(expect="yes"), "`expect` must be"),
        (own_line(expect=[{"name": "find_hotel", "arguments": {"city": 5}}]), "does not fit"),
        (_with_parameters({"type": "dict"}), "no JSON schema"),
        (_with_parameters({"$ref": "other.json"}), "other.json"),
    ],
)
def test_a_bad_line_is_named_before_any_server_starts(study_with, tmp_path, line, complaint):
    (tmp_path / "own.jsonl").write_text(f"{own_line()}\n{line}\n")
    study = study_with(checks=["tool_calls"], tool_calls={"file": "own.jsonl"})
    with pytest.raises(DayzeroError, match=f"own.jsonl, line 2: .*{complaint}"):
        prepare_groups(study, study.deployments["d"], print)


def test_a_schema_may_refer_to_its_own_definitions(tmp_path):
    schema = {"properties": {"a": {"$ref": "#/$defs/a"}}, "$defs": {"a": {"type": "integer"}}}
    (tmp_path / "own.jsonl").write_text(_with_parameters(schema))
    assert [question.name for question in own_requests.read(tmp_path / "own.jsonl")] == ["own-1"]


def test_the_audit_finds_a_changed_result_verdict_reply_or_question(run, server, study_with, tmp_path):
    server.fault = every(1, leak, lambda body: body["stream"])
    parser, *rest = run("tool_calls", tool_calls=FEW).values()
    study, folder = study_with(checks=["tool_calls"], tool_calls=FEW), tmp_path / "out"
    assert problems(study, "tool_calls", folder, [parser.model_copy(update={"status": "pass"}), *rest])
    original = (folder / EVIDENCE).read_text()
    changes = [
        lambda trials: trials[0]["streamed"]["verdict"].update(basis="twin"),
        lambda trials: trials[0]["unstreamed"]["reply"].update(calls=[]),
        lambda trials: trials[0]["unstreamed"].update(reply=None),
        lambda trials: trials[2]["question"].update(body=trials[-1]["question"]["body"]),
        lambda trials: trials.pop(),
    ]
    for change in changes:
        evidence = json.loads(original)
        change(evidence["trials"])
        (folder / EVIDENCE).write_text(json.dumps(evidence))
        assert problems(study, "tool_calls", folder, [parser, *rest])
