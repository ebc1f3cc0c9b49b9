"""Sweeps of scripted engines under real Snakemake."""

import json
import os
import signal
from collections import Counter

import pytest
from workbench import case, engine, until

from dayzero.publishing.audit import audit_results
from dayzero.records.layout import ResultsDir
from dayzero.rules.host import was_disturbed


def sweep(workbench, faults, recipe=None, **keys):
    bench = workbench(rounds=1, goal={"case": "one", "ttft_ms": 600_000}, **keys)
    command = f"{engine('a')} --faults '{json.dumps(recipe or {})}'"
    bench.study["deployments"]["a"] |= {"command": command, "sweep": {"--faults": faults}}
    return bench


def decisions(bench):
    return json.loads((bench.results / "screening.json").read_text())["decisions"]


def starts(bench):
    return Counter(path.parts[-3] for path in bench.results.glob("*/_starts/*"))


def test_dropped_candidates_are_findings_and_the_others_are_measured_on_new_starts(workbench):
    bench = sweep(workbench, [{"start": "exit"}, {"crash": 11}, {"delay": 0}], recipe={"delay": 0.2})
    bench.run()

    recipe, failing, crashing, sound = decisions(bench)
    assert [decision["reason"] for decision in (recipe, failing, crashing)] == [
        "recipe",
        "failed_start",
        "failed_round",
    ]
    assert sound["reason"] in ("contender", "measured", "cannot_win")  # a stalled machine may make it lose
    finalists = [decision["deployment"] for decision in (recipe, sound) if decision["status"] == "finalist"]
    assert set(bench.rounds()) == {f"{name}/one-c1/round1" for name in finalists}
    assert starts(bench) == Counter([*(decision["deployment"] for decision in decisions(bench)), *finalists])
    screened, measured = (
        json.loads((bench.results / "a/one-c1" / name).read_text())
        for name in ("screening.json", "round1.json")
    )
    assert screened["start"] != measured["start"]
    assert screened["prompts_sha256"] != measured["prompts_sha256"]
    assert not audit_results(ResultsDir(bench.results)).problems


def test_a_value_that_is_added_to_a_reported_sweep_is_screened(workbench):
    bench = sweep(workbench, [{"start": "exit"}])
    bench.run("results/demo/summary.csv")
    bench.study["deployments"]["a"]["sweep"]["--faults"].append({"crash": 11})
    bench.run("results/demo/summary.csv")
    assert [decision["reason"] for decision in decisions(bench)] == ["recipe", "failed_start", "failed_round"]


@pytest.mark.cluster
def test_a_killed_sweep_resumes_and_is_rerun_and_published(workbench):
    ladder = case(11) | {"requests": {1: 2, 2: 2}}
    faults = [{"delay": 0, "template": "/home/someone/private.jinja"}, {"start": "exit"}]
    bench = sweep(workbench, faults, recipe={"delay": 1}, cases={"one": ladder})
    process = bench.start()
    until(lambda: list(bench.results.glob("a+*/one-c1/screening.json")), 300)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    until(lambda: not bench.alive())
    assert "still to be screened" in bench.dayzero("status", "study.yaml")

    bench.run("report")
    recipe, fast, failing = decisions(bench)
    assert [decision["status"] for decision in (recipe, fast, failing)] == ["finalist", "finalist", "dropped"]
    for name in "a", fast["deployment"]:
        files = sorted(bench.results.glob(f"{name}/one-c1/attempts/screening-*/attempt.json"))
        first, *later = (json.loads(file.read_text()) for file in files)
        if was_disturbed(first):  # then it is repeated once, and the kill may strike that attempt
            assert sum(attempt["valid"] for attempt in later) == 1
        else:
            assert later == []
    assert "Nothing to be done" in bench.run("report", "--dry-run")

    before = starts(bench)
    bench.dayzero("rerun", "study.yaml", failing["deployment"], "--until", "screening")
    assert starts(bench) - before == {failing["deployment"]: 1}

    # A candidate's name shows its value, and no engine lists this flag as harmless.
    assert "--keep" in bench.dayzero("publish", "study.yaml", "--output", "site", ok=False)
    bench.dayzero("publish", "study.yaml", "--output", "site", "--keep", "exit")
    assert "someone" not in (bench.folder / "site/study.yaml").read_text()
    assert "which of 3 screened deployments are finalists" in bench.dayzero("audit", "site")


@pytest.mark.cluster
def test_each_candidate_is_screened_in_an_allocation(workbench):
    if not os.environ.get("DAYZERO_TEST_SLURM"):
        pytest.skip("set DAYZERO_TEST_SLURM: see tests/cluster/services/slurm.sh")
    from cluster.test_slurm import PROFILE

    bench = sweep(workbench, [{"start": "exit"}, {"delay": 0}], recipe={"delay": 1})
    bench.run("measure", *PROFILE)
    assert [decision["status"] for decision in decisions(bench)] == ["finalist", "dropped", "finalist"]
    assert sorted(starts(bench).values()) == [1, 2, 2]
    assert len(bench.rounds()) == 2


def test_an_edited_data_set_has_the_candidates_screened_again(workbench):
    chats = {"dataset": "chats.jsonl", "output_tokens": 4, "requests": {1: 2}}
    bench = sweep(workbench, [{"delay": 0}], cases={"one": chats})
    digests = set()
    for word in "Two", "Three":
        (bench.folder / "chats.jsonl").write_text(f'{{"prompt": "One?"}}\n{{"prompt": "{word}?"}}\n')
        bench.run("screening")
        (digest,) = {
            json.loads(file.read_text())["pins"]["dataset"]
            for file in bench.results.glob("*/one-c1/screening.json")
        }
        digests.add(digest)
    assert len(digests) == 2
