import json
import sys
from pathlib import Path

import pytest
from checks.checks_server import Raw, text_of

from dayzero.checks.accuracy import results_of
from dayzero.checks.run import prepare_groups
from dayzero.errors import DayzeroError
from dayzero.study.check_settings import Accuracy

TASKS = {"tasks": "capitals", "task_folder": str(Path(__file__).with_name("tasks"))}
OUTPUT = {
    "version": "0.4.13",
    "results": {
        "gsm8k": {
            "alias": "gsm8k",
            "sample_len": 200,
            "exact_match,strict-match": 0.5,
            "exact_match_stderr,strict-match": 0.035,
            "exact_match,flexible-extract": 0.9,
            "exact_match_stderr,flexible-extract": "N/A",
        }
    },
    "higher_is_better": {"gsm8k": {"exact_match": True}},
    "n-samples": {"gsm8k": {"original": 1319, "effective": 200}},
}


@pytest.mark.parametrize(
    ("settings", "statuses"),
    [
        ({}, ["pass", "pass"]),
        ({"threshold": "90%"}, ["fail", "pass"]),
        ({"threshold": 0.8, "metric": "exact_match,flexible-extract"}, ["pass", "pass"]),
        ({"threshold": 0.8, "metric": "acc"}, ["pass", "pass", "error"]),
    ],
)
def test_scores_come_with_their_errors_and_meet_the_threshold_or_fail(settings, statuses):
    rows = list(results_of(OUTPUT | {"log": ""}, "gsm8k", Accuracy(**settings)))
    assert [row.status for row in rows] == statuses
    assert rows[0].check == "gsm8k/exact_match,strict-match"
    assert rows[0].detail.startswith("0.5000 ± 0.0350 on 200 samples")
    assert [row.facts["stderr"] for row in rows[:2]] == [0.035, None]


@pytest.fixture
def harness(monkeypatch, tmp_path):
    """Puts a shell script in the place of the harness's Python."""

    def install(script):
        python = tmp_path / "bin" / "python"
        python.parent.mkdir()
        python.write_text(f"#!/bin/sh\n{script}\n")
        python.chmod(0o755)
        monkeypatch.setattr("dayzero.checks.accuracy.install", lambda *_: tmp_path)

    return install


@pytest.mark.parametrize(
    ("script", "detail"),
    [
        ("grep -o 'Bearer [a-z-]*'; exit 1", "Bearer [redacted]"),
        ("exec sleep 60", "no result within"),
    ],
)
def test_a_harness_that_fails_is_an_error_with_its_log(run, harness, tmp_path, script, detail):
    harness(script)
    limit = 0.2 if "sleep" in script else 60
    result = run("accuracy", {"api_key": "very-secret"}, accuracy={"timeout": limit})["gsm8k"]
    log = json.loads((tmp_path / "out" / result.evidence).read_text())["log"]
    assert result.status == "error" and detail in result.detail and detail in log
    assert "very-secret" not in log + result.detail and log.count("[redacted]") <= 1


def test_the_cause_is_named_though_the_harness_says_more_as_it_exits(run, harness, tmp_path):
    (tmp_path / "lm_eval.py").write_text(
        "import atexit\n"
        "atexit.register(print, 'RuntimeError: Session is closed')\n"
        "raise ValueError('HTTP 500\\nfor very-secret')\n"
    )
    harness(f'PYTHONPATH="{tmp_path}" exec "{sys.executable}" -P "$3"')
    result = run("accuracy", {"api_key": "very-secret"})["gsm8k"]
    assert (result.status, result.detail) == ("error", "lm-eval failed: ValueError: HTTP 500 for [redacted]")
    log = json.loads((tmp_path / "out" / result.evidence).read_text())["log"]
    assert "Traceback" in log and "Session is closed" in log


def test_a_key_is_masked_before_a_long_cause_is_cut(run, harness):
    harness(f"echo {'x' * 390}very-secret-key; exit 1")
    assert "very-secr" not in run("accuracy", {"api_key": "very-secret-key"})["gsm8k"].detail


@pytest.mark.parametrize(("api", "further"), [("chat", {"gsm8k/replies": "error"}), ("completions", {})])
def test_empty_samples_are_counted_once_and_said(run, harness, monkeypatch, api, further):
    replies = ["", " \n", "It is 4."]
    samples = [{"doc_id": index, "resps": [[reply]]} for index, reply in enumerate(replies)]
    output = OUTPUT | {"samples": {"gsm8k": samples * 2}, "log": ""}  # each of two filters lists them all
    harness("exit 1")
    monkeypatch.setattr("dayzero.checks.accuracy._run_driver", lambda *_: output)
    results = run("accuracy", accuracy={"api": api})
    scored = [results.pop(f"gsm8k/exact_match,{name}") for name in ("strict-match", "flexible-extract")]
    assert [result.facts["empty_samples"] for result in scored] == [2, 2]
    assert {name: result.status for name, result in results.items()} == further


@pytest.mark.cluster
@pytest.mark.usefixtures("lm_eval")
def test_the_real_harness_scores_a_local_task(run, server, study_with, tmp_path, monkeypatch):
    server.key = "the-servers-key"
    refusals = [Raw(503)]

    def answer(body, right):
        if "Japan" in text_of(body):
            return refusals.pop() if refusals else right.but(content="", reasoning="Let me think")
        return right.but(content="Paris")

    server.fault = answer
    settings = TASKS | {"api": "chat", "limit": 4, "threshold": 0.5}
    results = run("accuracy", {"api_key": server.key}, accuracy=settings)
    assert (results["capitals/requests"].fault, results["capitals/replies"].status) == ("serving", "error")
    result = results["capitals/exact_match"]
    assert (result.status, result.detail) == (
        "fail",
        "0.2500 ± 0.2500 on 4 samples, 1 of them with an empty reply; threshold 0.5",
    )

    server.bodies.clear()
    monkeypatch.setenv("GATE", server.key)
    hosted = {"headers": {"Authorization": "Bearer $GATE"}, "limit_field": "max_completion_tokens"}
    result = run("accuracy", hosted, accuracy=settings)["capitals/exact_match"]
    assert (
        result.detail.startswith("0.2500")
        and server.key not in (tmp_path / "out" / result.evidence).read_text()
    )
    assert {("max_tokens" in body, "max_completion_tokens" in body) for body in server.bodies} == {
        (False, True)
    }

    server.fault = lambda *_: Raw(500)
    result = run("accuracy", {"api_key": server.key}, accuracy=settings)["capitals"]
    assert result.status == "error" and "500" in result.detail

    study = study_with(checks="accuracy", accuracy=TASKS | {"tasks": "capitols"})
    with pytest.raises(DayzeroError, match="has no task capitols"):
        prepare_groups(study, study.deployments["d"], print)
