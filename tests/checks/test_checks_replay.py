"""Replaying checks from their evidence. The fixture `run` also replays the group of every other test."""

import json

import pytest
from checks.test_checks_accuracy import OUTPUT

from dayzero.checks import accuracy, evidence, sandbox
from dayzero.publishing.audits.checks import audit_group
from dayzero.publishing.audits.outcome import Audit
from dayzero.records.checks import ChecksRecord


def problems(study, job, folder, results):
    found = Audit()
    audit_group(
        study, study.deployments["d"], job, folder, ChecksRecord(valid=True, results=results), "m", found
    )
    return found.problems


@pytest.mark.parametrize("job", ["text", "tools", "reasoning", "recall", "agreement"])
def test_a_changed_added_or_missing_verdict_is_found_without_the_server(
    run, server, study_with, tmp_path, job
):
    first, *rest = run(job).values()
    study, folder, sent = study_with(checks=[job]), tmp_path / "out", len(server.bodies)
    failed = first.model_copy(update={"status": "fail", "fault": "answer"})
    for results in [failed, *rest], rest, [first, first, *rest]:
        assert problems(study, job, folder, results)
    assert len(server.bodies) == sent


def test_a_models_code_is_never_run(run, study_with, tmp_path, monkeypatch):
    [result] = run("code").values()
    assert result.status == "pass"
    calls = []
    monkeypatch.setattr(sandbox, "call", lambda *arguments: calls.append(arguments))
    study = study_with(checks=["code"])
    found, record = Audit(), ChecksRecord(valid=True, results=[result])
    audit_group(study, study.deployments["d"], "code", tmp_path / "out", record, "m", found)
    assert (calls, found.problems) == ([], [])
    assert "an audit runs no model's code" in found.unchecked[0]


def test_accuracy_is_checked_against_lm_evals_output_and_the_threshold(study_with, tmp_path):
    study = study_with(checks=["accuracy"], accuracy={"tasks": ["gsm8k"], "threshold": 0.8})
    output = json.loads(json.dumps(OUTPUT)) | {"log": ""}
    file = evidence.keep(tmp_path, "gsm8k", output, ())
    derived = accuracy.results_of(output, "gsm8k", study.deployments["d"].accuracy)
    failed, passed = (result.model_copy(update={"evidence": file}) for result in derived)
    assert problems(study, "accuracy", tmp_path, [failed, passed]) == []
    assert problems(study, "accuracy", tmp_path, [passed])
    assert problems(study, "accuracy", tmp_path, [failed.model_copy(update={"status": "pass"}), passed])
