"""The claim that a job sends to the supervisor."""

import os
from multiprocessing import Pipe

import pytest
from workbench import case

from dayzero.processes import Identity
from dayzero.serving.lease import Claim, receive
from dayzero.study.deployments import Deployment
from dayzero.study.reader import read_study
from dayzero.yaml_text import yaml_text


def request_for(folder, size):
    deployments = {"a": {"engine": "openai", "url": "http://127.0.0.1:1"}}
    text = yaml_text({"study": "demo", "cases": {"one": case(size)}, "deployments": deployments})
    (folder / "study.yaml").write_text(text)
    claim = Claim(study=read_study(folder / "study.yaml"), deployment="a", run="1", owner=Identity.own())
    return "lease", claim


@pytest.fixture
def ends():
    job, supervisor = Pipe()
    with job, supervisor:
        yield job, supervisor


def test_each_claim_brings_its_own_study_which_is_not_checked_again(ends, tmp_path, monkeypatch):
    job, supervisor = ends
    sent = [request_for(tmp_path, size) for size in (11, 12)]
    monkeypatch.setattr(Deployment, "matrix", property(lambda _: pytest.fail("its cases were checked")))
    for request in sent:
        job.send(request)
    received = [receive(supervisor) for _ in sent]
    assert received == sent
    assert [claim.wanted.cases["one"].input_tokens for _, claim in received] == [11, 12]


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
def test_a_job_that_is_killed_within_its_message_reads_as_a_lost_connection(ends, tmp_path, share):
    job, supervisor = ends
    job.send(request_for(tmp_path, 11))
    message = os.read(supervisor.fileno(), 2**20)
    os.write(job.fileno(), message[: int(share * len(message))])
    job.close()
    with pytest.raises(ConnectionError):
        receive(supervisor)
