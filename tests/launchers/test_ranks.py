"""`nodes: N`, as far as it needs no Slurm."""

import re

import pytest
import yaml
from workbench import ROOT

from dayzero.errors import DayzeroError
from dayzero.pipeline import slurm
from dayzero.probes.allreduce import GLOO, RanksOutcome, joined, judge
from dayzero.serving import nodes
from dayzero.serving.launchers.other_node import launcher_on_any_node
from dayzero.study.schema import server_key

COMMAND = "serve $MODEL --port $PORT --nnodes $NNODES --node-rank $NODE_RANK --master-addr $HEAD_ADDR"


def test_all_ranks_start_at_once_and_rank_0_takes_the_load_on_this_node(deployment):
    served = deployment(nodes=3, command=COMMAND, container={"runtime": "apptainer"})
    assert [
        (name, process.env, process.wait, launcher_on_any_node(served, process).kind)
        for name, process in served.launches.items()
    ] == [
        ("rank-1", {"NODE_RANK": "1", "NNODES": "3"}, False, "slurm"),
        ("rank-2", {"NODE_RANK": "2", "NNODES": "3"}, False, "slurm"),
        ("rank-0", {"NODE_RANK": "0", "NNODES": "3"}, False, "apptainer"),
    ]


def test_the_manuals_examples_are_accepted(deployment):
    manual = (ROOT / "docs/clusters.md").read_text()
    [example] = [text for text in re.findall(r"```yaml\n(.*?)```", manual, re.S) if "nodes: 2" in text]
    read = [deployment(**keys) for keys in yaml.safe_load(example)["deployments"].values()]
    assert [list(example_deployment.launches) for example_deployment in read] == [["rank-1", "rank-0"]] * 2


def test_the_number_of_nodes_is_part_of_what_a_round_measured(deployment):
    unstated, one, two = (deployment(command=COMMAND, **keys) for keys in ({}, {"nodes": 1}, {"nodes": 2}))
    assert server_key(unstated) == server_key(one) != server_key(two)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"command": "serve $MODEL --port $PORT"}, "--node-rank"),
        ({"command": COMMAND, "kubernetes": {"claim": "c"}}, "does not go with"),
        ({"command": COMMAND, "container": {"context": "far"}}, "does not go with"),
        ({"command": None, "image": None, "url": "http://127.0.0.1:1"}, "does not go with"),
    ],
)
def test_nodes_that_could_not_work_together_are_refused(deployment, keys, message):
    with pytest.raises(DayzeroError, match=message):
        deployment(nodes=2, **keys)


@pytest.mark.parametrize("job", ["", "17"], ids=["no job", "the login node's shell of salloc"])
def test_outside_an_allocation_the_refusal_says_how_to_get_one(deployment, monkeypatch, job):
    monkeypatch.setenv("SLURM_JOB_ID", job)
    monkeypatch.delenv("SLURMD_NODENAME", raising=False)
    nodes.require_allocation(deployment())
    with pytest.raises(DayzeroError, match="--profile slurm"):
        nodes.require_allocation(deployment(nodes=2, command=COMMAND))


def test_gpus_are_asked_for_on_each_node(deployment):
    def asked(**keys):
        served = deployment(command=COMMAND, expect={"count": 8}, **keys)
        return [slurm.resource(served, name) for name in ("nodes", "gpu", "gres")]

    assert asked() == [1, None, "gpu:8"]
    assert asked(nodes=2) == [2, None, "gpu:8"]


def test_the_node_that_failed_is_blamed_and_not_those_that_waited_for_it():
    waited = RanksOutcome(reports=[], hung=True, status=-9, log="TimeoutError: waiting")
    failed = RanksOutcome(reports=[], hung=False, status=1, log="RuntimeError: no such interface")
    assert "no such interface" in judge(joined([waited, failed]), GLOO, 2, 60).summary
    assert joined([waited, waited]).hung
