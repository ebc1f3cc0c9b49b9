"""Lengths that vary, the keys of the other workloads, and the context that deployments share."""

import json

import numpy as np
import pytest
from load.scripted_stream import case_of, only
from pydantic import ValidationError

from dayzero.errors import DayzeroError
from dayzero.load.workloads.preview import preview
from dayzero.records.timings import read_requests
from dayzero.study.cases import Family
from dayzero.study.deployments import Deployment
from dayzero.study.reader import read_study
from dayzero.study.schema import Study

VARIED = {
    "input_tokens": {"min": 20, "max": 60},
    "output_tokens": {"median": 4, "p95": 9},
    "requests": {1: 8},
}


def lengths(server):
    return [(len(call.prompt), call.tokens) for call in server.calls[-8:]]


def test_a_list_of_lengths_is_a_family_for_each():
    rest = {"output_tokens": 8, "requests": {1: 4, 2: 4}}
    families = {"context": {"input_tokens": ["1k", 1500], **rest}}
    cases = Deployment(name="d", engine="openai", command="serve", cases=families).matrix
    assert [case.name for case in cases] == [
        "context-1k-c1",
        "context-1k-c2",
        "context-1500-c1",
        "context-1500-c2",
    ]
    assert cases[:2] == Family(input_tokens=1024, **rest).expand("context-1k")


def test_one_of_a_list_of_lengths_can_be_the_goal_s_case(tmp_path):
    study = {
        "study": "s",
        "cases": {"context": {"input_tokens": ["1k", "8k"], "output_tokens": 8, "requests": {1: 4}}},
        "goal": {"case": "context-8k", "ttft_ms": 500, "demand": 5},
        "deployments": {"a": {"engine": "openai", "url": "http://127.0.0.1:1"}},
    }
    (tmp_path / "s.yaml").write_text(json.dumps(study))
    deployment = read_study(tmp_path / "s.yaml").deployments["a"]
    assert list(deployment.cases) == ["context-1k", "context-8k"]
    assert (deployment.capacity.name, deployment.capacity.input_tokens) == ("context-8k-capacity", 8192)


def test_the_draw_has_the_stated_shape():
    output = {"median": 200, "p95": 800}
    found = preview(case_of(input_tokens={"min": 10, "max": 19}, output_tokens=output, requests=4000, rate=2))
    assert (found.input_tokens.min(), found.input_tokens.max(), found.duration_s) == (10, 19, 1999.5)
    assert found.input_tokens.sum() / 4000 == pytest.approx(14.5, rel=0.02)
    assert np.percentile(found.output_tokens, [50, 95]) == pytest.approx((200, 800), rel=0.08)


def test_the_draw_is_the_same_in_every_round_and_after_a_fresh_seed(serve, run, tmp_path):
    servers = serve(), serve()
    usual = run(servers[0], case_of(**VARIED))
    reseeded = run(servers[1], case_of(**VARIED), round=2, repeat=1)
    assert usual.valid and reseeded.seed != usual.seed
    assert lengths(servers[0]) == lengths(servers[1]) and len(set(lengths(servers[0]))) > 4
    stored = read_requests(tmp_path / "1" / "requests.jsonl.gz")
    assert [(request.expected.input_tokens, request.expected.output_tokens) for request in stored] == lengths(
        servers[0]
    )


@pytest.mark.parametrize("count", ["prompt_tokens", "completion_tokens"])
def test_each_request_is_held_to_its_own_counts(serve, run, count):
    def one_more(call):
        call.answer(**{count: 1 + (len(call.prompt) if count == "prompt_tokens" else call.tokens)})

    (problem,) = run(serve(only(3, one_more)), case_of(**VARIED)).problems
    assert problem.code == ("wrong_input_length" if count == "prompt_tokens" else "replies_too_long")
    assert (problem.values["wrong"], problem.values["total"]) == (1, 8)


def test_lengths_vary_in_a_mix_and_by_chat(serve, run, punctual):
    share = {"input_tokens": VARIED["input_tokens"], "output_tokens": 2}
    mix = {"plain": share, "chat": share | {"api": "chat"}}
    record = run(serve(), case := case_of(requests=None, duration=0.5, rate=16, mix=mix))
    assert preview(case).requests == 8
    assert [kind["completed"] for kind in record.kinds.values()] == [4, 4]
    assert record.problems == []


def test_a_tail_beyond_the_context_is_dropped_and_made_up_for(serve, run):
    server = serve()
    record = run(server, case_of(**VARIED, max_context=46))
    assert record.valid and record.metrics["completed"] == 8 and record.metrics["dropped"] > 0
    assert max(map(sum, lengths(server))) <= 46


def test_a_server_with_less_context_than_the_case_allows_is_not_measured(serve, run):
    with pytest.raises(DayzeroError, match="max_context: 30"):
        run(serve(), case_of(**VARIED, max_context=100), endpoint={"context": 30})


def test_all_deployments_drop_by_the_smallest_context(tmp_path):
    server = {"engine": "openai", "url": "http://127.0.0.1:1"}
    deployments = {"a": server | {"context": 4096}, "b": server | {"context": 100}, "c": server}
    cases = {"varied": VARIED, "fixed": {"input_tokens": 8, "output_tokens": 8, "requests": {1: 1}}}
    (tmp_path / "s.yaml").write_text(json.dumps({"study": "s", "cases": cases, "deployments": deployments}))
    study = read_study(tmp_path / "s.yaml")
    for read in study, Study.model_validate_json(study.model_dump_json()):
        limits = [
            [case.max_context for case in deployment.matrix] for deployment in read.deployments.values()
        ]
        assert limits == [[100, None]] * 3


@pytest.mark.parametrize(
    ("settings", "cases"),
    [
        ({"dataset": "builtin", "requests": {8: 64}}, [("f-c8", "fixed", "dataset", 64)]),
        ({"dataset": "builtin", "sessions": {2: 4}}, [("f-c2", "fixed", "dataset", None)]),
        (
            {"turns": 8, "input_tokens": 5, "output_tokens": 2, "sessions": {16: 64}},
            [("f-c16", "fixed", "sessions", 512)],
        ),
        ({"trace": "t", "requests": 9}, [("f-x1", "trace", "trace", 9)]),
        ({"trace": "t", "speed": 2, "concurrency": 4}, [("f-x2", "trace", "trace", None)]),
        ({"trace": "t", "requests": 9, "rate": 3}, [("f-r3", "rate", "trace", 9)]),
    ],
)
def test_what_a_family_expands_to(settings, cases):
    found = Family(**settings).expand("f")
    assert [(case.name, case.kind, case.traits.workload, case.requests) for case in found] == cases


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"input_tokens": {"min": 5}}, "min and max"),
        ({"input_tokens": {"median": 9, "p95": 5}}, "must not fall"),
        ({"input_tokens": {"min": 1, "max": 2}, "client": "vllm"}, "client: vllm"),
        ({"turns": 2}, "sessions"),
        ({"think_time": "2s"}, "think_time"),
        ({"trace": "t"}, "input_tokens"),
        ({"dataset": "builtin"}, "input_tokens"),
        ({"force_length": True}, "dataset"),
        ({"requests": None, "turns": 2, "sessions": {4: 2}}, "2 sessions"),
    ],
)
def test_keys_that_do_not_go_together(settings, named):
    with pytest.raises(ValidationError, match=named):
        case_of(**settings)


def test_the_prompts_of_a_round_are_those_of_earlier_releases(serve, run):
    record = run(serve(), case_of(warmups=0))
    assert record.prompts_sha256 == "6da221dcb2366c503fb8f26b94cef5415e128c43bb36dbd2dc383efef9776c3f"
