"""What runs, when, and what runs again."""

import csv
import json
import re
from itertools import pairwise

from workbench import TIME_TO_NOTE_A_STOP, case, engine

from dayzero.analysis import load


def test_one_start_for_each_deployment_and_nothing_overlaps(workbench):
    bench = workbench(("a", "b"), cases={"one": case(11), "two": case(12)}, timeouts=TIME_TO_NOTE_A_STOP)
    output = bench.run("report")

    assert [(event["event"], event["name"]) for event in bench.events("start", "stop")] == [
        ("start", "a"),
        ("stop", "a"),
        ("start", "b"),
        ("stop", "b"),
    ]
    assert len(bench.rounds()) == 8
    spans = sorted((attempt["started_at"], attempt["ended_at"]) for attempt in bench.attempts())
    assert all(first[1] < second[0] for first, second in pairwise(spans))
    log = next(bench.folder.glob(".snakemake/log/*.log")).read_text()
    marks = re.findall(r"^(Job \d+: \w+|Finished job)", log, re.M)
    steps = "".join(")" if mark == "Finished job" else mark.split()[-1][0] for mark in marks)
    # Preparations side by side; then probes, each start's jobs and the tables, each alone; then the site.
    assert re.fullmatch(r"[FP)]+\)(P\)){2}(S\)(M\)){4}C\)){2}W\)[E)]{8}W\)", steps)
    assert output.index("[b] probes:") < output.index("[a] starting server")
    assert len(re.findall(r"round \d of 8.*; about \d+ (?:s|min) left", output)) == 7
    assert "Finished job" not in output
    assert re.findall(r"round (\d) of 8", output) == list("12345678")
    assert {event["threads"] for event in bench.events("start")} == {None}
    assert not bench.alive()

    record = json.loads((bench.results / "a/one-c1/round1.json").read_text())
    assert (record["format_version"], record["valid"], record["problems"]) == (1, True, [])
    assert (record["completed"], record["total_output_tokens"]) == (2, 8)
    rows = list(csv.DictReader((bench.results / "summary.csv").open()))
    assert {row["rounds"] for row in rows if row["metric"] == "output_throughput"} == {"2"}
    assert "incomplete" not in (bench.folder / "reports/demo/index.html").read_text().lower()

    bench.run()
    assert bench.starts() == ["a", "b"]


def test_a_failed_round_costs_only_itself(workbench):
    bench = workbench(cases={"one": case(11), "two": case(12)})
    bench.faults(fail_once=11)
    output = bench.run(ok=False)

    assert "scripted failure" in output
    assert "the start has ended" in output, "the rule `telemetry` runs after a failed round too"
    assert bench.rounds() == {"a/one-c1/round2": 1, "a/two-c1/round1": 1, "a/two-c1/round2": 1}
    assert bench.starts() == ["a"]
    assert "3 done, 1 failed, 0 pending" in bench.dayzero("status", "study.yaml")

    bench.run()
    assert list(bench.rounds().values()) == [2, 1, 1, 1]
    assert [attempt["valid"] for attempt in bench.attempts()] == [False, True, True, True, True]


def test_deleting_forcing_and_rerun_each_redo_just_what_is_named(workbench):
    bench = workbench(cases={"one": case(11), "two": case(12)})
    bench.run()

    (bench.results / "a/one-c1/round2.json").unlink()
    bench.run()
    assert list(bench.rounds().values()) == [1, 2, 1, 1]

    bench.run("measure", "--forcerun", "results/demo/a/two-c1/round1.json")
    assert list(bench.rounds().values()) == [1, 2, 2, 1]

    (bench.results / "a/one-c1/round1.json").unlink()
    bench.dayzero("rerun", "study.yaml", "a", "two-c1", "2", "--cores", "8", "--until", "measure")
    assert bench.rounds() == {"a/one-c1/round2": 2, "a/two-c1/round1": 2, "a/two-c1/round2": 2}
    assert len(bench.attempts()) == 7
    assert "no three there" in bench.dayzero("rerun", "study.yaml", "a", "three", ok=False)


def test_edits_make_only_their_own_rounds_stale_and_can_be_undone(workbench):
    bench = workbench(("a", "b"), rounds=1)
    bench.run()

    bench.study["cases"]["two"] = case(12)
    bench.study["timeouts"] |= {"start": "5m", "idle": 99}
    bench.run()
    assert len(bench.attempts()) == 4

    bench.study["deployments"]["b"]["command"] = engine("b") + " --faster"
    assert "Measuring results/demo/b/one-c1/round1.json" in bench.run("measure", "--dry-run")
    bench.run()
    assert list(bench.rounds().values()) == [1, 1, 2, 2]

    bench.study["deployments"]["b"]["command"] = "exit 3"
    bench.run(ok=False)
    assert [len(each.accepted) for one in load(bench.results).deployments for each in one.cases] == [
        1,
        1,
        0,
        0,
    ]

    starts = bench.starts()
    bench.study["deployments"]["b"]["command"] = engine("b")
    bench.run()
    assert list(bench.rounds().values()) == [1, 1, 1, 1]
    assert bench.starts() == starts

    (bench.results / "b/one-c1/round1.json").unlink()
    bench.run()
    assert list(bench.rounds().values()) == [1, 1, 3, 1]


def test_checks_share_the_server_and_a_gate_stops_the_matrix(workbench):
    bench = workbench(rounds=1, checks=["text"], gates=["text.arithmetic"])
    assert "until its gates pass" in bench.run(ok=False)
    assert not bench.rounds()
    assert not bench.asked(11)

    del bench.study["gates"]
    bench.run()
    assert len(bench.attempts()) == 2, "the failed checks are a result, and were not run again"

    bench.study["checks"] = ["text", "agreement"]
    bench.run()
    assert bench.rounds() == {"a/one-c1/round1": 1}
    assert len(bench.attempts()) == 3


def test_a_failed_gate_costs_no_start_for_a_later_turn(workbench):
    bench = workbench(starts=2, checks=["text"], gates=["text.arithmetic"])
    assert "not started for turn 2" in bench.run(ok=False)
    assert bench.starts() == ["a"]


def test_other_weights_make_rounds_stale_and_damaged_ones_are_never_served(workbench):
    bench = workbench(rounds=1, model={"path": "weights"})
    bench.study["deployments"]["a"]["command"] += " $MODEL"
    (bench.folder / "weights").mkdir()
    (bench.folder / "weights/model.bin").write_bytes(b"first")
    bench.run()
    assert bench.events("start")[0]["arguments"] == [str(bench.folder / "weights")]

    (bench.folder / "weights/model.bin").write_bytes(b"other")
    bench.study["rounds"] = 2
    assert "model.bin" in bench.run(ok=False)
    assert bench.starts() == ["a"]

    bench.dayzero("lock", "study.yaml", "--update")
    bench.run()
    assert bench.rounds() == {"a/one-c1/round1": 2, "a/one-c1/round2": 1}


def test_a_damaged_copy_is_mended_by_a_run_that_does_not_ask_for_it(workbench):
    bench = workbench(rounds=2)
    bench.run()
    copy = bench.results / "a/one-c1/round1.json"
    whole = copy.read_bytes()
    copy.write_bytes(whole[:40])
    bench.dayzero("rerun", "study.yaml", "a", "one-c1", "2")
    assert copy.read_bytes() == whole
    assert bench.rounds() == {"a/one-c1/round1": 1, "a/one-c1/round2": 2}


def test_a_mistake_in_the_study_is_one_message_before_anything_runs(workbench):
    bench = workbench()
    bench.study["deployments"]["a"]["comand"] = bench.study["deployments"]["a"].pop("command")
    for output in bench.run("report", ok=False), bench.dayzero("run", "study.yaml", ok=False):
        assert "deployments.a.comand: unknown key; did you mean command?" in output
    assert not bench.results.exists()


def test_snakemake_does_not_schedule_while_a_round_is_measured(workbench):
    output = workbench(rounds=8).run("measure", "--verbose")
    jobs = int(re.search(r"^total +(\d+)$", output, re.M)[1])
    assert 8 <= output.count("Resources before job selection") <= jobs + 1
