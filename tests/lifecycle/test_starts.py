"""`starts: N` deals the rounds over N starts of each server."""

import itertools
import json
from collections import Counter

import pytest
import yaml
from workbench import case

from dayzero.errors import DayzeroError
from dayzero.pipeline.tasks import server_starts, work_of
from dayzero.rules.turns import deal, rounds_that_fit
from dayzero.study.reader import read_study


def complete(served_by, rounds, starts):
    """The start of each round after a run, which gives each turn a new start."""
    kept = {number: served_by[number] for number in rounds_that_fit(served_by, rounds, starts)}
    return {number: f"new {starts} {turn}" for number, turn in deal(kept, rounds, starts).items()} | kept


@pytest.mark.parametrize("rounds", range(1, 6))
def test_one_run_completes_any_stored_rounds_and_fewer_starts_keep_them_all(rounds):
    for stored in itertools.product([None, "x", "y", "z"], repeat=rounds):
        served_by = {number: start for number, start in enumerate(stored, 1) if start}
        for starts in range(1, rounds + 1):
            after = complete(served_by, rounds, starts)
            shares = Counter(after.values())
            assert len(shares) >= starts
            assert (max(shares.values()) - 1) * starts < rounds
            for fewer in range(1, starts + 1):
                assert len(rounds_that_fit(after, rounds, fewer)) == rounds


@pytest.mark.parametrize(
    ("rounds", "before", "after", "kept"),
    [(3, 1, 3, {1}), (6, 1, 3, {1, 4}), (4, 2, 3, {1, 2, 3}), (6, 2, 3, {1, 2, 3, 4}), (4, 1, 4, {1})],
)
def test_more_starts_keep_the_rounds_that_fit(rounds, before, after, kept):
    assert rounds_that_fit(complete({}, rounds, before), rounds, after) == kept


def study_of(tmp_path, **keys):
    deployments = {
        "a": {"engine": "openai", "command": "serve"},
        "b": {"engine": "openai", "command": "serve"},
        "there": {"engine": "openai", "url": "http://127.0.0.1:1"},
    }
    stated = {"study": "demo", "cases": {"one": case(11)}, "deployments": deployments} | keys
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(stated))
    return read_study(tmp_path / "study.yaml")


def test_deployments_take_turns_in_alternating_order_and_checks_run_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = study_of(tmp_path, starts=3, checks=["text", "errors"], gates=["text"])
    tasks = work_of(study).wanted
    assert [f"{task.deployment}{task.round}" for task in tasks if task.round] == (
        ["a1", "b1", "there1", "there2", "b2", "a2", "a3", "b3", "there3"]
    )
    assert [task.round or task.subject for task in tasks if task.deployment == "a"] == (
        ["text", 1, 2, 3, "errors"]
    )
    assert server_starts(study, tasks) == list("abbaab")


def test_more_starts_than_rounds_are_refused_except_for_a_single_soak(tmp_path):
    soak = {"input_tokens": 8, "output_tokens": 4, "rate": 1, "duration": 60}
    assert study_of(tmp_path, starts=3, cases={"one": case(11), "soak": soak})
    with pytest.raises(DayzeroError, match=r"starts: 3.*one-c1.*rounds: 2"):
        study_of(tmp_path, starts=3, rounds=2)


def served_by(bench, deployment):
    files = sorted(bench.results.glob(f"{deployment}/*/round*.json"))
    return [json.loads(file.read_text())["start"] for file in files]


def test_raising_starts_moves_only_what_must_move_and_a_held_server_restarts(workbench):
    bench = workbench(("a", "b"), rounds=2)
    bench.study["deployments"]["b"]["starts"] = 2
    bench.run()
    assert bench.starts() == ["a", "b", "b"]

    bench.study["starts"] = 2
    bench.run()
    assert bench.starts()[3:] == ["a"]
    assert list(bench.rounds().values()) == [1, 2, 1, 1]
    assert len({*served_by(bench, "a"), *served_by(bench, "b")}) == 4

    bench.dayzero("up", "study.yaml", "a")
    bench.dayzero("rerun", "study.yaml", "a", "one", "--until", "measure")
    assert bench.starts()[4:] == ["a", "a"]
    assert len(set(served_by(bench, "a"))) == 2
    bench.dayzero("down")


def test_a_round_that_is_named_as_a_file_starts_only_its_own_turn(workbench):
    bench = workbench(("a", "b"), starts=2)
    output = bench.run("results/demo/b/one-c1/round2.json", "--config", "only=a")
    assert "round 1 of 1" in output
    assert (bench.starts(), bench.rounds()) == (["b"], {"b/one-c1/round2": 1})
    assert [log.name for log in bench.folder.glob(".dayzero/logs/demo/*/server*.log")] == ["server2.log"]
    assert not bench.alive()
