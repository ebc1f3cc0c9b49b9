"""What version 0.1.0 offered under a name that has changed can still be imported."""

import importlib
from pathlib import Path

import pytest
from analysis.synthetic_records import Recorder, case, deployment

from dayzero.analysis.article import article_markdown
from dayzero.analysis.notebook import load
from dayzero.analysis.quantities import THROUGHPUT, headline, latency, tail
from dayzero.pipeline.manifest import planned_deployment
from dayzero.pipeline.run import Run
from dayzero.pipeline.slurm import SlurmRun
from dayzero.released_modules import MOVED, RENAMED


@pytest.mark.parametrize("old_path", MOVED)
def test_a_moved_module_imports_by_its_old_path_and_names(old_path):
    old = importlib.import_module(f"dayzero.{old_path}")
    assert old is importlib.import_module(f"dayzero.{MOVED[old_path]}")
    for old_name, new_name in RENAMED.get(old_path, {}).items():
        assert getattr(old, old_name) is getattr(old, new_name)


def test_the_helpers_of_a_released_notebook(tmp_path):
    recorder = Recorder(tmp_path, deployment("a", [case()]))
    recorder.rounds("a", "short-c1", output_throughput=[99, 100, 104], p99_ttft_ms=[9_000, 9_500, 12_000])
    cases = load(recorder.results.folder).cases
    assert THROUGHPUT.medians(cases) == {"a": 100}
    assert THROUGHPUT.span(cases[0]) == "99.0 to 104.0"
    assert THROUGHPUT.amount(100) == "100.0 tok/s"
    assert tail(cases, "ttft") == latency("p99", "ttft")
    assert tail(cases, "ttft").fitted(cases).median(cases[0]) == "9.50"
    assert [shown.metric for shown in headline(cases)[:2]] == ["output_throughput", "p99_ttft_ms"]
    assert "| short-c1 | 100.0 |" in article_markdown(recorder.results)


def test_a_run_is_made_from_the_file_of_a_study(workbench, monkeypatch):
    bench = workbench()
    bench.dayzero("plan", "study.yaml")
    monkeypatch.chdir(bench.folder)
    monkeypatch.setenv("DAYZERO_HOST_LOCK", bench.env["DAYZERO_HOST_LOCK"])
    run = Run(file=Path("study.yaml"), config={"rounds": 5})
    assert len(run.wanted) == 5
    assert len(SlurmRun(Path("study.yaml"), {}, [], []).allocation("a")) == 1
    assert planned_deployment(run.study, run.study.deployments["a"], cases=False).cases == []
