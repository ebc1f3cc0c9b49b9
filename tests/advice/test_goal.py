"""A goal as a study states it, and what it makes of single rounds."""

import pytest
from advice.advice_records import OVERLOADED
from analysis.synthetic_records import case

from dayzero.errors import DayzeroError
from dayzero.judging.goal import read_round
from dayzero.judging.search import summarize_search
from dayzero.metrics.round import metrics_of
from dayzero.pipeline.manifest import stated_deployment
from dayzero.records import timings
from dayzero.records.notes import note
from dayzero.records.rounds import RoundRecord
from dayzero.rules.goal import Answer
from dayzero.study.goal import Goal, Price
from dayzero.study.reader import read_study

STUDY = """\
study: demo
cases:
  chat: {input_tokens: 128, output_tokens: 16, requests: {1: 8, 4: 16}}
deployments:
  a: {engine: openai, url: "http://127.0.0.1:8000"}
  b: {engine: openai, url: "http://127.0.0.1:8001"}
"""
GOAL = Goal(case="chat", ttft_ms=500, tpot_ms=40)
AT_RATE = case("chat", None, name="chat-r10", kind="rate", rate=10)


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "study.yaml").write_text(text)
        return read_study(tmp_path / "study.yaml")

    return read


def record(rate=10, ttft=100, tpot=10, failed=0, **fields):
    metrics = {"request_throughput": rate, "p95_ttft_ms": ttft, "p95_tpot_ms": tpot, "failed": failed}
    return RoundRecord(**{"valid": True, "definitions": 2, "metrics": metrics} | fields)


def write_requests(path, ttfts_ms, rate=10, objective=None):
    writer = timings.Writer(path)
    for index, ttft in enumerate(ttfts_ms):
        start, gaps = round(index * 1e6 / rate), [ttft * 1000, 10_000, 10_000]
        tokens = {"input_tokens": 8, "output_tokens": 3}
        writer.add(timings.Request(index, start, start + sum(gaps), start, gaps_us=gaps, **tokens))
    writer.close(timings.Header(rate=rate, objective=objective))


def test_goal_and_price_change_no_key(read):
    priced = STUDY.replace('8001"}', '8001", price: {hour: 20}}')
    study = read(priced + "price: {gpu_hour: 2.5}\ngoal: {case: chat, ttft_ms: 500, budget: 2h}\n")
    assert study.goal == Goal(case="chat", ttft_ms=500, budget=7200)
    plans = [stated_deployment(deployment) for deployment in study.deployments.values()]
    assert [plan.price for plan in plans] == [Price(gpu_hour=2.5), Price(hour=20)]
    plain = [stated_deployment(deployment) for deployment in read(STUDY).deployments.values()]
    assert [plan.model_copy(update={"price": None}) for plan in plans] == plain


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("goal: {case: caht}", "did you mean chat"),
        ("goal: {ttft_ms: 500}", "goal.case"),
        ("goal: {case: chat, ttft: 500}", "did you mean ttft_ms"),
        ("goal: {case: chat, demand: 0}", "goal.demand"),
        ("goal: {case: chat, demand: true}", "goal.demand"),
        ("goal: {case: chat, percentile: 0.95}", "goal.percentile"),
        ("price: {gpu_hour: 2, hour: 16}", "price"),
        ("price: {hour: -1}", "price.hour"),
        ("price: 2.5", "gpu_hour"),
        ("price: {hour: 1, currency: dollars}", "price.currency"),
    ],
)
def test_a_mistake_names_its_key(read, line, named):
    with pytest.raises(DayzeroError, match=named):
        read(f"{STUDY}{line}\n")


@pytest.mark.parametrize(
    ("measured", "outcome", "rate"),
    [
        (record(9.8), "kept", 10),
        (record(9.8, ttft=500), "kept", 10),
        (record(4), "kept", 4),
        (record(4, definitions=1), "unresolved", 4),
        (record(tpot=41), "over_limit", 10),
        (record(tpot=None), "unmeasured", 10),
        (record(failed=1), "failures", 10),
        (record(notes=OVERLOADED), "overloaded", 10),
        (record(notes=[note("buffered", count=9, total=9)]), "doubted", 10),
    ],
)
def test_an_open_loop(measured, outcome, rate):
    reading = read_round(GOAL, AT_RATE, measured)
    assert (reading.outcome, reading.rate) == (outcome, rate)


def test_sessions_and_replays_are_counted_in_requests(tmp_path):
    sessions = case("chat", None, kind="rate", rate=8, settings={"turns": 4})
    measured = record(metrics=record(7.9).metrics | {"completed": 400, "sessions": 100})
    reading = read_round(GOAL, sessions, measured)
    assert (reading.figures.offered, reading.rate) == (8, 8)  # a case's rate counts every turn already

    write_requests(tmp_path / timings.MEASURED, [100] * 100, rate=6)
    replays = [case("chat", None, name=f"x{n}", kind="trace", settings={"speed": n}) for n in (2, 1)]
    found = Answer(read_round(GOAL, replay, record(5.9), tmp_path) for replay in replays)
    assert [(load.case.name, load.rate) for load in found.loads] == [("x1", 6), ("x2", 6)]


def test_a_load_counts_only_if_every_round_kept_the_goal():
    ladder = {1: [(2, 100), (2.2, 100)], 8: [(10, 490), (10, 550)], 32: [(20, 1500), (20, 1500)]}
    readings = [
        read_round(GOAL, case("chat", concurrency), record(rate, ttft))
        for concurrency, rounds in ladder.items()
        for rate, ttft in rounds
    ]
    found = Answer(reversed(readings))
    assert (found.best.case.name, found.rate) == ("chat-c1", pytest.approx(2.1))
    assert (found.nearest.case.name, found.nearest.worst.excess) == ("chat-c8", 1.1)
    unmeasured = Answer([read_round(GOAL, case("chat"), record(tpot=None))])
    assert (unmeasured.best, unmeasured.nearest) == (None, None)


def test_a_percentile_that_the_record_lacks_comes_from_the_raw_times(tmp_path):
    write_requests(tmp_path / timings.MEASURED, range(1, 102))
    measured = record(metrics=metrics_of(tmp_path / timings.MEASURED))
    goal = Goal(case="chat", ttft_ms=80, percentile=75)
    reading = read_round(goal, AT_RATE, measured, tmp_path)
    assert reading.kept
    # The ramp takes 116 ms, so the first two requests lie before the steady window.
    assert reading.figures.latencies_ms == {"ttft": 76.5}
    assert Answer([reading, reading]).best.sample == (42, 198)
    assert read_round(goal, AT_RATE, measured).outcome == "unmeasured"


@pytest.mark.parametrize(
    ("limit", "outcome", "rate", "missed_at"),
    [(500, "kept", 4, 8), (200, "kept", 2, 4), (1000, "kept", 8, None), (50, "over_limit", 2, 2)],
)
def test_a_search_is_judged_again_by_other_limits(tmp_path, limit, outcome, rate, missed_at):
    objective = timings.Objective(95, ttft_ms=500, rules=2)
    for number, (offered, ttft) in enumerate([(2, 100), (8, 700), (4, 300), (4, 300)], 1):
        write_requests(timings.step_file(tmp_path, number), [ttft] * 100, offered, objective)
    summary = summarize_search(timings.step_files(tmp_path))
    searched = case("chat", None, kind="slo", settings={"slo": {"ttft_ms": 500}})
    measured = record(metrics=summary.metrics, steps=summary.steps)
    reading = read_round(Goal(case="chat", ttft_ms=limit), searched, measured, tmp_path)
    assert (reading.outcome, reading.rate, reading.missed_at) == (outcome, rate, missed_at)
