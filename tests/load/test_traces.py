import random

import numpy as np
import pytest
from load.cached_server import PerfectCache, write_trace
from load.scripted_stream import case_of
from traffic.made_up_logs import SERVED, write_log

from dayzero.errors import DayzeroError
from dayzero.load.workloads.preview import preview
from dayzero.records.timings import read_requests
from dayzero.study.cases import Family

ROWS = [
    (1000, 40, 2, [0, 1, 2]),
    (1020, 64, 3, [0, 1, 3, 4]),
    (1020, 200, 2, list(range(10, 23))),
    (1060, 70, 2, [0, 1, 3, 4, 5]),
    (1080, 40, 4, [0, 1, 2]),
    (1100, 20, 2, [1, 0]),  # known blocks, but after another prefix
]


def trace_case(trace, **settings):
    return case_of(
        **{"trace": trace, "input_tokens": None, "output_tokens": None, "requests": None} | settings
    )


@pytest.fixture
def trace(tmp_path):
    return write_trace(tmp_path / "my trace.jsonl", ROWS)


def sent(tmp_path, number=1):
    return sorted(
        read_requests(tmp_path / str(number) / "requests.jsonl.gz"), key=lambda request: request.index
    )


@pytest.mark.parametrize(
    ("name", "rows", "percent"),
    [
        ("conversation", 200, 5.93),
        ("conversation", 1000, 21.57),
        ("conversation", 2000, 29.41),
        ("synthetic", 200, 6.19),
        ("synthetic", 1000, 17.26),
        ("synthetic", 2000, 33.63),
    ],
)
def test_the_ideal_hits_of_mooncakes_traces(shared_data, name, rows, percent):
    found = preview(trace_case(str(shared_data / f"traffic/mooncake-{name}.jsonl"), requests=rows))
    assert (found.requests, round(100 * found.ideal_cached_ratio, 2)) == (rows, percent)


def test_a_speed_divides_the_times_and_each_request_has_its_own_lengths(serve, run, trace, tmp_path):
    assert [case.name for case in Family(trace=trace, speed=[1, 2.5]).expand("t")] == ["t-x1", "t-x2.5"]
    record = run(serve(), trace_case(trace, speed=2))
    requests = sent(tmp_path)
    assert [request.due_us for request in requests] == [0, 10_000, 10_000, 30_000, 40_000, 50_000]
    assert [(request.input_tokens, request.output_tokens) for request in requests] == [
        row[1:3] for row in ROWS
    ]
    assert [request.expected.cached_tokens for request in requests] == [0, 32, 0, 64, 40, 0]
    assert record.metrics["ideal_cached_ratio"] == 136 / 434 and record.metrics["p99_schedule_lag_ms"] >= 0


@pytest.mark.parametrize("prompts", ["ids", "text"])
def test_a_perfect_cache_hits_just_the_ideal_of_a_random_tree(serve, run, tmp_path, prompts):
    chance, prompts_so_far = random.Random(0), [[]]
    for _ in range(60):
        parent = chance.choice(prompts_so_far)
        prompts_so_far.append(
            parent[: chance.randint(0, 9)] + chance.choices(range(4), k=chance.randint(1, 4))
        )
    rows = [(0, 16 * len(ids) - chance.choice([0, 3, 8]), 1, ids) for ids in prompts_so_far[1:]]
    case = trace_case(
        write_trace(tmp_path / "tree.jsonl", rows), requests={1: 60}, warmups=0, prompts=prompts
    )
    record = run(serve(PerfectCache()), case)
    assert record.problems == [] and record.metrics["ideal_cached_ratio"] > 0.3
    # As text, a prompt has a word before its blocks, and so one less of them.
    allowed = {0} if prompts == "ids" else {0, 1}
    assert {request.expected.cached_tokens - request.cached_tokens for request in sent(tmp_path)} <= allowed


def test_rounds_share_no_prefix_but_deployments_get_the_same_prompts(serve, run, trace):
    case, server = trace_case(trace, requests={1: 6}), serve(PerfectCache())
    first, second = (run(server, case, round=number) for number in (1, 2))
    assert first.metrics["cached_ratio"] == second.metrics["cached_ratio"] == 136 / 434
    assert run(serve(), case).prompts_sha256 == first.prompts_sha256 != second.prompts_sha256


def test_hits_above_the_ideal_invalidate_and_hits_one_page_below_it_give_no_note(serve, run, trace):
    case = trace_case(trace, requests={1: 6}, warmups=0)
    assert not run(serve(lambda call: call.answer(cached=len(call.prompt) // 2)), case).valid
    cold = run(serve(lambda call: call.answer(cached=0)), case)
    assert (cold.notes, cold.metrics["max_cached_shortfall"]) == ([], 64)


def test_a_server_that_has_seen_the_trace_gets_a_fresh_seed(serve, run, trace):
    case, server = trace_case(trace, requests={1: 6}), serve(PerfectCache())
    first, again = run(server, case), run(server, case)
    assert again.valid and again.seed != first.seed


def test_long_requests_are_dropped_counted_and_left_out_of_the_ideal(serve, run, trace, tmp_path):
    case = trace_case(trace, requests={1: 5}, max_context=66)
    record = run(serve(PerfectCache()), case, endpoint={"context": 4096})
    assert [request.input_tokens for request in sent(tmp_path)] == [40, 40]
    assert record.valid and (record.metrics["dropped"], record.metrics["ideal_cached_ratio"]) == (3, 0.5)
    assert (preview(case).dropped, preview(case).ideal_cached_ratio) == (3, 0.5)


@pytest.mark.parametrize(("settings", "said"), [({"requests": 7}, "has 6"), ({"max_context": 8}, "context")])
def test_a_trace_that_cannot_fill_its_case_is_refused_without_a_server(trace, settings, said):
    with pytest.raises(DayzeroError, match=said):
        preview(trace_case(trace, **settings))


def test_a_soak_repeats_a_trace_with_new_tokens_at_its_own_rate(serve, run, trace, tmp_path):
    server = serve()
    record = run(server, trace_case(trace, duration=0.18, rate=100, warmups=0))
    requests = sent(tmp_path)
    assert [request.input_tokens for request in requests] == [row[1] for row in ROWS] * 3
    assert [request.due_us for request in requests][:3] == [0, 10_000, 10_000]
    assert requests[-1].due_us == 170_000
    assert len({tuple(call.prompt) for call in server.calls}) == 15 and len(record.windows) == 10


def test_the_steps_of_a_search_replay_a_trace_with_new_tokens(serve, run, trace, punctual):
    slo = {"ttft_ms": 60_000, "percentile": 50, "min_rate": 400, "max_rate": 800, "max_requests": 12}
    record = run(serve(PerfectCache()), trace_case(trace, requests=12, slo=slo | {"steps": 2}))
    assert record.valid and len(record.steps) >= 2
    assert {step.metrics["ideal_cached_ratio"] for step in record.steps} == {136 / 434}


def test_a_trace_without_times_needs_a_concurrency_or_a_rate(serve, run, tmp_path):
    path = write_log(tmp_path / "a.jsonl", [{"input_length": 32, "output_length": 4}] * 2)
    assert run(serve(), trace_case(path, requests={1: 2})).metrics["total_output_tokens"] == 8
    with pytest.raises(DayzeroError, match="no times"):
        preview(trace_case(path))


def test_the_preview_of_a_long_trace_counts_all_its_rows(trace, monkeypatch):
    whole = preview(case := trace_case(trace, max_context=100, speed=2))
    monkeypatch.setattr("dayzero.load.workloads.preview.MOST_PREVIEWED", 2)
    long = preview(case)
    for name in "input_tokens", "output_tokens", "due_s", "dropped", "duration_s", "is_partial":
        assert np.array_equal(getattr(long, name), getattr(whole, name)), name
    assert (long.ideal_cached_ratio, long.hits_are_partial, whole.hits_are_partial) == (32 / 104, True, False)


def test_a_log_is_replayed_with_its_text_times_and_reply_lengths(serve, run, tmp_path, punctual):
    server = serve(PerfectCache())
    for number in 1, 2:
        record = run(
            server, trace_case(write_log(tmp_path / "log.jsonl"), concurrency=1, speed=1), round=number
        )
        assert record.valid and record.has_own_text, record.problems
        requests = sent(tmp_path, number)
        assert [request.due_us for request in requests] == [0, 20_000, 60_000, 100_000]
        # Nothing is left of the round before. Then come the system prompt, and each chat's first turn.
        assert [request.cached_tokens for request in requests] == [1, 67, 96, 96]
    for call, (_, messages, tokens) in zip(server.calls[-4:], SERVED, strict=True):
        assert (call.body["messages"][1:], call.tokens, call.body["ignore_eos"]) == (
            messages[1:],
            tokens,
            True,
        )


def test_a_log_s_replies_may_end_by_themselves(serve, run, tmp_path):
    path, server = write_log(tmp_path / "log.jsonl"), serve()
    run(server, trace_case({"path": path, "force_length": False}))
    assert "ignore_eos" not in server.calls[-1].body
    assert sent(tmp_path)[0].expected.ends_by_itself


def test_the_steps_of_a_search_replay_a_log_with_new_tags(serve, run, tmp_path, punctual):
    slo = {
        "ttft_ms": 60_000,
        "percentile": 50,
        "min_rate": 100,
        "max_rate": 200,
        "max_requests": 8,
        "steps": 2,
    }
    record = run(serve(PerfectCache()), trace_case(write_log(tmp_path / "log.jsonl"), requests=8, slo=slo))
    assert record.valid and len(record.steps) >= 2
    assert all(0.5 < step.metrics["cached_ratio"] < 0.7 for step in record.steps)
