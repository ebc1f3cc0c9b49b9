"""What `status` and `run` say in the terminal."""

import re
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
import yaml
from lifecycle.test_release_0_2 import unpack, without_demand
from load.scripted_stream import Server, case_of, run_round
from workbench import Workbench

from dayzero.analysis import load
from dayzero.cli.status import status
from dayzero.pipeline.progress_lines import round_lines, shown_step
from dayzero.pipeline.tasks import work_of
from dayzero.records.checks import CheckResult, ChecksRecord
from dayzero.records.layout import ResultsDir
from dayzero.records.manifest import PlannedCase
from dayzero.records.starts import INTERRUPTED, StartRecord
from dayzero.report.answer import answer
from dayzero.report.ending import answer_lines
from dayzero.study.goal import Goal
from dayzero.study.reader import read_study


@pytest.fixture
def finished(tmp_path, monkeypatch):
    monkeypatch.chdir(without_demand(unpack(tmp_path)) / "study")
    return load("results/release")


@pytest.fixture
def server():
    started = Server(lambda call: call.stream([0.02, *call.events()]))
    yield started
    started.close()


def two_engines(folder, monkeypatch, **keys):
    monkeypatch.chdir(folder)
    cases = {"one": {"input_tokens": 8, "output_tokens": 4, "requests": {1: 2}}}
    deployments = {name: {"engine": "openai", "command": f"./{name} --port $PORT"} for name in "ab"}
    stated = {"study": "demo", "rounds": 2, "cases": cases, "deployments": deployments} | keys
    Path("study.yaml").write_text(yaml.safe_dump(stated))
    return read_study(Path("study.yaml"))


def shown_status(capsys):
    status()
    return capsys.readouterr().out


def test_status_shows_the_medians_the_goal_and_the_time_left(finished, capsys):
    study = Path("study.yaml")
    study.write_text(study.read_text().replace("ttft_ms: 250", "ttft_ms: 100"))
    Path("results/release/plain/open-r20/round2.json").unlink()
    shown = shown_status(capsys)
    rows = {tuple(line.split()[:2]): line for line in shown.splitlines()}
    assert (
        f" {finished.case('tuned', 'chat-c4').medians['output_throughput']:.1f} " in rows["tuned", "chat-c4"]
    )
    assert rows["tuned", "chat-c4"].endswith("misses the goal")
    assert rows["plain", "chat-c4"].endswith("keeps the goal")
    assert rows["plain", "open-r400"].endswith("in doubt")
    assert "1 done, 1 pending" in rows["plain", "open-r20"]
    assert re.search(r"time left: about \d+ s", shown)


@pytest.mark.parametrize(
    ("error", "totals"),
    [("it ran out of memory\nits log", "4 failed, 0 pending"), (INTERRUPTED, "0 failed, 4 pending")],
)
def test_the_rounds_of_an_engine_that_did_not_start_have_failed(tmp_path, monkeypatch, capsys, error, totals):
    study, results = two_engines(tmp_path, monkeypatch), ResultsDir.of("demo")
    for name, deployment in study.deployments.items():
        start = StartRecord.begin("run", results.server_key(deployment)).model_copy(update={"error": error})
        start.write(results.start_dir(name, start.id) / "start.json")
    shown = shown_status(capsys)
    assert f"0 done, {totals}" in shown and f"b: {error.splitlines()[0]}\n" in shown


def test_the_rounds_behind_a_failed_gate_have_failed(tmp_path, monkeypatch, capsys):
    checks = {"peru": {"prompt": "The capital of Peru?", "expect": {"equals": "Lima"}}}
    study = two_engines(tmp_path, monkeypatch, checks=["custom"], gates=["custom"], custom_checks=checks)
    gate = next(task.slot for task in work_of(study).wanted if task.name == "a/custom")
    result = CheckResult(group="custom", check="peru", status="fail", detail="it said Quito")
    gate.end(gate.begin(), ChecksRecord(valid=True, results=[result]))
    shown = shown_status(capsys)
    assert "1 done, 2 failed, 3 pending" in shown and re.search("^a: .*it said Quito", shown, re.M)


def test_a_run_ends_with_the_reports_own_answer(finished):
    point = answer(finished, finished.recommendation)
    assert f"{point.lead} {point.text}" in answer_lines(finished)


def test_without_a_goal_it_ends_with_the_medians_and_who_is_ahead(finished):
    study = load(finished.records)
    study.manifest = study.manifest.model_copy(update={"goal": None})
    shown = "\n".join(answer_lines(study))
    assert re.search(
        rf"plain +chat-c4 .* {study.case('plain', 'chat-c4').medians['output_throughput']:.1f} ", shown
    )
    assert study.findings.query("code == 'ahead'")["text"].iloc[0] in shown


@pytest.mark.parametrize(("limit", "verdict"), [(10, "misses the goal"), (60_000, "keeps the goal")])
def test_a_round_is_shown_against_the_goal(server, tmp_path, limit, verdict):
    case = case_of()
    record, plan = run_round(tmp_path, server, case), PlannedCase.of(case, rounds=1)
    line = round_lines(Goal(case=case.family, ttft_ms=limit), plan, record, tmp_path)[0]
    assert verdict in line and f"(limit {limit:,})" in line
    assert "goal" not in round_lines(Goal(case="other", ttft_ms=limit), plan, record, tmp_path)[0]


def test_each_step_of_a_search_is_shown_before_the_next_is_sent(server, tmp_path):
    said = []
    slo = {"ttft_ms": 5, "min_rate": 100, "max_rate": 400, "steps": 2, "max_requests": 60}
    case = case_of(slo=slo, requests=20, concurrency=None)
    around_step = partial(shown_step, lambda line: said.append((line, len(server.calls))))
    record = run_round(tmp_path, server, case, around_step=around_step)
    assert len(said) == 2 * len(record.steps) > 0
    for step, (before, sent_before), (after, sent_after) in zip(
        record.steps, said[::2], said[1::2], strict=True
    ):
        assert before.startswith("trying") and step.outcome in after and sent_before < sent_after


def test_plain_snakemake_ends_with_the_answer_unless_the_records_have_changed(tmp_path):
    with closing(Workbench(tmp_path, rounds=1, goal={"case": "one", "ttft_ms": 60_000})) as bench:
        first = bench.run("tables")
        answer = first[first.index("\nNot decided yet.") :]
        assert "keeps the goal" in first and "\n[" not in answer
        assert bench.run("tables").endswith(answer)
        bench.study["goal"]["ttft_ms"] = 0.001
        assert "Not decided" not in bench.run("measure")
