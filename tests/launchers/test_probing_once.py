"""The starts of a run take the slow probes' results from the probes ahead of its rounds."""

import os
from contextlib import closing
from pathlib import Path

import yaml

from dayzero.probes import run
from dayzero.probes.setting import Verdict
from dayzero.processes import Identity
from dayzero.serving.lease import Claim
from dayzero.serving.supervisor import Supervisor
from dayzero.study.reader import read_study


def test_a_slow_probe_runs_again_only_after_a_server_has_died(workbench, monkeypatch):
    bench, calls = workbench(), []
    monkeypatch.chdir(bench.folder)
    monkeypatch.setenv("DAYZERO_HOST_LOCK", bench.env["DAYZERO_HOST_LOCK"])
    monkeypatch.setitem(run.BEFORE_LOAD, "video", lambda _: calls.append(1) or Verdict("pass", "fine"))
    Path("study.yaml").write_text(yaml.safe_dump(bench.study))
    claim = Claim(study=read_study(Path("study.yaml")), deployment="a", run="run", owner=Identity.own())
    with Path("busy").open("w") as busy, closing(Supervisor(busy.fileno(), claim.owner)) as supervisor:
        supervisor._probe(claim, print)
        running = supervisor._server_for(claim, print)
        assert len(calls) == 1 and "fine" in {probe.summary for probe in running.server.record.probes}
        supervisor._stop(running, died="it was killed")
        supervisor._server_for(claim, print)
        assert len(calls) == 2
    os.close(supervisor._host_lock)
