"""`nodes: 2` on real Slurm, whose two nodes are both this host."""

import json
import platform
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from cluster.test_slurm import PROFILE, queue
from workbench import ROOT, engine, until

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("slurm")]
KEY = "s3cret-of-the-test"
RANK = Path(__file__).with_name("cluster_rank.py")
PLACE = "$NODE_RANK $NNODES $HEAD_ADDR $HEAD_PORT"
# Rank 1 serves nothing, and ignores SIGTERM.
WITHOUT_TORCH = f"""\
if [ $NODE_RANK = 1 ]; then trap '' TERM; echo $$ >rank-1.pid; echo a line of rank 1; exec sleep 3600; fi
{engine("a")}"""


def with_gloo(bench, torch, server):
    """The variables are set by `export`, so the probes too run with this torch."""
    setup = f"export PATH={torch}/bin:$PATH GLOO_SOCKET_IFNAME=lo"
    shutil.copy(RANK, bench.folder)
    command = f"{setup}\necho $SLURMD_NODENAME >node-$NODE_RANK\npython3 {RANK.name} {PLACE} {server}"
    bench.study["deployments"]["a"] |= {"nodes": 2, "command": command, "env": {"VLLM_API_KEY": KEY}}


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def assert_both_ranks_ran(bench, start):
    assert list(bench.rounds()) == ["a/one-c1/round1"]
    sums, pids = zip(*((bench.folder / f"rank-{n}.txt").read_text().split() for n in (0, 1)), strict=True)
    assert sums == ("3", "3")
    assert not any(map(is_running, pids))
    probes = {(probe["name"], probe["process"]): probe for probe in start["probes"]}
    assert {("host", "rank-0"), ("host", "rank-1"), ("affinity", "rank-1")} <= set(probes)
    across = probes["allreduce_nodes", "rank-0"]
    assert across["status"] == "pass"
    assert [report["rank"] for report in across["evidence"]["reports"]] == [0, 1]
    [telemetry] = bench.results.rglob("telemetry.jsonl")
    samples = map(json.loads, telemetry.read_text().splitlines())
    # A process that has loaded torch takes more than this, and a bare shell does not.
    assert {sample["process"] for sample in samples if sample.get("memory_mib", 0) > 50} == {
        "rank-0",
        "rank-1",
    }


def test_gloo_ranks_on_two_nodes_are_probed_sampled_and_serve(workbench, torch, start_records):
    bench = workbench(rounds=1)
    with_gloo(bench, torch, engine("a"))
    bench.faults(slow=11)
    run = bench.start("report", *PROFILE)
    until(lambda: bench.asked(11) or run.poll() is not None, 600)
    assert run.poll() is None, run.stdout.read()
    assert queue("%D %C") == ["2 16"]
    arguments = [" ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"])]
    bench.faults()
    bench.finish(run)

    assert not [line for line in arguments if KEY in line]
    assert {(bench.folder / f"node-{rank}").read_text() for rank in (0, 1)} == {"one\n", "two\n"}
    [start] = start_records(bench)
    assert start["launcher"] == "process on 2 nodes"
    assert_both_ranks_ran(bench, start)
    assert "process on 2 nodes" in (bench.folder / "reports/demo/environment.html").read_text()


def test_gloo_ranks_run_with_apptainer(in_apptainer, torch, start_records):
    bench = in_apptainer()
    libraries = f"/lib/{platform.machine()}-linux-gnu"  # the image has only those that Python needs
    bench.study["container"]["volumes"] += [f"{folder}:{folder}:ro" for folder in (torch, libraries)]
    with_gloo(bench, torch, "/usr/bin/python3 -S /engine.py $PORT a")
    deployment = bench.study["deployments"]["a"]
    deployment["command"] = f"cd /bench\n{deployment['command']}"
    bench.run("measure", *PROFILE)
    [start] = start_records(bench)
    assert start["launcher"] == "apptainer on 2 nodes"
    assert_both_ranks_ran(bench, start)
    assert not list(bench.tmp.glob("dayzero-apptainer-*"))


def test_a_wrong_sum_between_nodes_stops_the_run_before_any_rank_starts(workbench, torch):
    bench = workbench(rounds=1)
    with_gloo(bench, torch, engine("a"))
    (bench.folder / "sitecustomize.py").write_text(
        "import os\n"
        "if os.environ.get('RANK') == '1':\n"
        "    import torch.distributed as d\n"
        "    def faulty(tensor, real=d.all_reduce):\n"
        "        real(tensor); tensor[7] += 1\n"
        "    d.all_reduce = faulty\n"
    )
    bench.study["deployments"]["a"]["env"] = {"PYTHONPATH": str(bench.folder)}
    output = finish(submit(bench), bench)
    assert "probe allreduce_nodes failed: gloo, 2 ranks: rank 1: 25 of 25 sums" in output
    assert not list(bench.folder.glob("node-*"))


def submit(bench, nodes=2):
    """Run the study in a job of the user's own, which goes on when the run has ended."""
    bench.dayzero("plan", "study.yaml")
    argv = [sys.executable, "-m", "snakemake", "-c8", "measure", "-s", str(ROOT / "Snakefile")]
    script = f"{shlex.join(argv)} --configfile study.yaml >run.log 2>&1; touch ended; sleep 600"
    sbatch = ["sbatch", "--parsable", f"--nodes={nodes}", "--exclusive", "--wrap", script]
    return subprocess.check_output(sbatch, cwd=bench.folder, env=bench.env, text=True).strip()


def finish(job, bench):
    until((bench.folder / "ended").exists, 600)
    subprocess.run(["scancel", job], check=True)
    return (bench.folder / "run.log").read_text()


@pytest.fixture(autouse=True)
def _cancel_our_jobs(tmp_path):
    yield
    for line in queue("%i %Z"):
        if str(tmp_path) in line:
            subprocess.run(["scancel", line.split()[0]], check=True)


@pytest.fixture
def two_ranks(workbench):
    bench = workbench(rounds=1)
    bench.study["deployments"]["a"] |= {"nodes": 2, "command": WITHOUT_TORCH}
    return bench


def test_each_start_in_one_allocation_starts_every_rank_again(two_ranks, start_records):
    bench = two_ranks
    bench.study |= {"rounds": 2, "starts": 2}
    assert bench.run("measure", *PROFILE).count("has been submitted") == 1
    starts = start_records(bench)
    assert [attempt["start"] for attempt in bench.attempts()] == [start["id"] for start in starts]
    logs = [log.read_text() for log in bench.results.glob("a/_starts/*/rank-1.log")]
    assert logs == ["a line of rank 1\n"] * 2


def test_outside_slurm_nothing_is_prepared(two_ranks):
    assert "not a node of a Slurm allocation" in two_ranks.run(ok=False)
    assert not list(two_ranks.folder.glob(".dayzero/logs/*/a/*"))


def test_a_job_with_too_few_nodes_is_refused(two_ranks):
    job = submit(two_ranks, nodes=1)
    assert f"has nodes: 2, but the Slurm job {job} has 1" in finish(job, two_ranks)


def test_a_rank_that_cannot_start_ends_the_others(two_ranks):
    bench = two_ranks
    bench.study["deployments"]["a"]["command"] = WITHOUT_TORCH.replace("exec sleep 3600", "exit 7")
    bench.faults(start="loading")
    job = submit(bench)
    until((bench.folder / "ended").exists, 300)
    assert not bench.alive("scripted_engine")
    output = finish(job, bench)
    assert "rank-1 exited with status 7" in output
    assert "| a line of rank 1" in output


@pytest.mark.parametrize("victim", ["rank-1", "srun", "supervisor"])
def test_after_kill_9_of_one_part_the_round_fails_and_no_rank_is_left(two_ranks, victim, start_records):
    bench = two_ranks
    bench.faults(slow=11)
    job = submit(bench)
    until(lambda: bench.asked(11), 300)
    rank = int((bench.folder / "rank-1.pid").read_text())
    sruns = [process for process in bench.alive("node_agent") if process.name() == "srun"]
    victims = {"rank-1": psutil.Process(rank), "srun": sruns[0], "supervisor": bench.alive("supervisor")[0]}
    victims[victim].send_signal(signal.SIGKILL)
    until(lambda: not is_running(rank))
    if victim != "supervisor":
        until(lambda: not bench.alive("node_agent"))
    bench.faults()  # rank 0 would now finish the round, as if nothing had happened
    until((bench.folder / "ended").exists)
    until(lambda: not bench.alive("scripted_engine") and not bench.alive("node_agent"))
    assert job in queue(), "the ranks were ended by dayzero, and not by the job's end"
    finish(job, bench)
    assert not bench.rounds()
    if victim != "supervisor":
        assert "rank-1" in start_records(bench)[0]["died"].partition("\n")[0]
