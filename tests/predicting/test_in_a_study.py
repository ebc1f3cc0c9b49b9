"""What a run and `plan` take from the step model of a study file's rounds."""

from pathlib import Path

import pytest
from advice.advice_records import Bench, study_text
from predicting.served_records import SERVER, closed_loop

from dayzero.cli.plan import plan
from dayzero.metrics.requests import Requests
from dayzero.metrics.round import round_metrics
from dayzero.pipeline import measuring
from dayzero.pipeline.estimate import estimate
from dayzero.pipeline.run_context import Job, RunContext
from dayzero.records.timings import Header
from dayzero.study.reader import read_study

MEASURED = (
    "chat: {input_tokens: 512, output_tokens: 128, requests: {1: 4, 8: 32, 32: 128}}, "
    "long: {input_tokens: 4096, output_tokens: 128, requests: {1: 4, 8: 32}}"
)
GOAL = "ttft_ms: 500, tpot_ms: 40"


def served_metrics(lengths, users, count):
    return round_metrics(Header(concurrency=users), Requests(closed_loop(SERVER, lengths, users, count)))


@pytest.fixture
def measure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def measure(text):
        bench = Bench(tmp_path, text)
        for case in filter(lambda case: case.concurrency, bench.plans["a"].cases):
            lengths = case.input_tokens, case.output_tokens
            bench.measure("a", case.name, served_metrics(lengths, case.concurrency, case.requests), noise=0)
        return bench

    return measure


@pytest.mark.parametrize("search", ["chat-capacity", "own"])
def test_a_run_begins_each_search_at_the_predicted_rate(measure, monkeypatch, search):
    own = f"own: {{input_tokens: 512, output_tokens: 128, requests: 20, slo: {{{GOAL}}}}}"
    study = measure(
        study_text(f"{GOAL}, demand: 50", f"{MEASURED}, {own}", a="flags: {--max-num-seqs: 32}")
    ).study
    guesses = []
    monkeypatch.setattr(measuring, "_measure", lambda *arguments: guesses.append(arguments[-1]))
    context = RunContext.model_construct(study=study, run="run", owner=None, restore={}, plan=[])
    monkeypatch.setattr(measuring, "_round_claim", lambda *_: None)
    measuring.run_round(Job(context, "a", Path("log")), search, "1")
    most = served_metrics((512, 128), 32, 320)["request_throughput"]
    assert guesses[0].requests and 0.6 * most < guesses[0].rate < most


def test_plan_predicts_a_case_that_has_no_round_on_record(measure, tmp_path, capsys):
    measure(study_text(GOAL, MEASURED, a=""))
    new = "new: {input_tokens: 2k, output_tokens: 512, requests: {16: 160}}"
    far = "far: {input_tokens: 64k, output_tokens: 128, requests: {1: 4}}"
    (tmp_path / "study.yaml").write_text(
        study_text(f"{GOAL}, demand: 50", f"{MEASURED}, {new}, {far}", a="", b="flags: {--seed: 1}")
    )
    study = read_study(tmp_path / "study.yaml")
    warm_up_s, round_s = (served_metrics((2048, 512), 16, count)["duration"] for count in (16, 160))
    for name in "a", "b":
        found = estimate(study, [], [(name, "new-c16"), (name, "far-c1")])
        assert found.work_s == found.predicted_s == pytest.approx(warm_up_s + round_s, rel=0.05)
        assert (found.unknown, found.studies) == (["far-c1"], ["demo"])
    assert 60 < estimate(study, [], [("a", "chat-capacity")]).predicted_s < 600
    assert not estimate(study, [], [("a", "chat-c8")]).predicted_s
    assert estimate(study, [], [("a", "new-c16")], predicts=False).unknown == ["new-c16"]
    plan(tmp_path / "study.yaml")
    assert "of it predicted" in capsys.readouterr().out
