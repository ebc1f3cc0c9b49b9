"""A real change to a server makes its rounds stale, and a cosmetic one does not."""

import json
import shlex
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
import yaml
from load.test_search import stored_search
from workbench import Workbench, case, engine, reserved_port, until

from dayzero.analysis import load
from dayzero.pipeline.manifest import store_manifest
from dayzero.pipeline.run import Run
from dayzero.pipeline.source import StudySource
from dayzero.pipeline.tasks import server_starts, work_of
from dayzero.pipeline.why_again import changes_of, why_again
from dayzero.publishing.audits.outcome import Audit
from dayzero.publishing.audits.records import audit_records
from dayzero.records.layout import ResultsDir
from dayzero.records.starts import StartRecord
from dayzero.rules.changes import UNSET, VERSION, changed_starts
from dayzero.serving.host import is_free
from dayzero.serving.observing import observe
from dayzero.study.deployments import Deployment
from dayzero.study.reader import read_study

RELEASED = Path(__file__).parents[1] / "fixtures" / "format-1"
FLAGS = " --size $TP --config engine.json --api-key $PHRASE"
TOO_TIGHT = {"max_without_text": 0, "max_lag_ms": 60_000}


class Edited:
    """A study with results in the working folder, to edit and to plan again without a server."""

    def __init__(self):
        self.stated = yaml.safe_load(Path("study.yaml").read_text())
        self.results = ResultsDir.of(self.stated["study"])

    def _save(self):
        Path("study.yaml").write_text(yaml.safe_dump(self.stated, sort_keys=False))
        return Path("study.yaml")

    def to_measure(self):
        return [task.name for task in work_of(read_study(self._save())).wanted if task.needs_server]

    def changes(self):
        work = work_of(read_study(self._save()))
        return changes_of(work, work.wanted)

    def counted(self):
        """What a run would store before it measures anything: the accepted rounds, by deployment."""
        run = Run(StudySource.from_file(self._save(), {}), {}, forces=lambda output: False)
        run._to_measure = {task.output for task in run.wanted if task.needs_server}
        restorable = run._keep_earlier_results()
        store_manifest(run.study, run.source.text, [])
        for task in run.wanted:
            if attempt := restorable.get(str(task.slot.path)):
                task.slot.accept(attempt)
            elif task.needs_server:  # as when its job then fails
                task.slot.path.unlink(missing_ok=True)
                task.slot.ask()
        deployments = load(self.results).deployments
        return {
            deployment.name: [record for results in deployment.cases for record in results.accepted]
            for deployment in deployments
        }

    def ended_attempts(self):
        return {file: file.read_bytes() for file in self.results.folder.glob("*/*/attempts/*/*.*")}


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    with closing(Workbench(tmp_path_factory.mktemp("measured"), rounds=1)) as bench:
        bench.study["deployments"]["a"] |= {
            "command": engine("a") + FLAGS,
            "extra_body": {"cache_key": "one"},
        }
        bench.study["deployments"]["strict"] = {"extends": "a", "extra_body": {"n": 1}, "validity": TOO_TIGHT}
        bench.env |= {"TP": "distinct-value", "PHRASE": "first phrase"}
        (bench.folder / "engine.json").write_text("{}")
        bench.faults(textless=11)  # one reply of two, which the default limit allows
        bench.run(ok=False)
        assert bench.rounds() == {"a/one-c1/round1": 1}
        yield bench


@pytest.fixture
def study(measured, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(measured.folder, tmp_path / "copy"))
    monkeypatch.setenv("TP", "distinct-value")
    monkeypatch.setenv("PHRASE", "first phrase")
    return Edited()


@pytest.fixture
def released(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "copy"))
    return Edited()


def audit_problems(results):
    found = Audit()
    audit_records(results, found, published=False)
    return found.problems


REFUSED = ["strict/one-c1/1"]
BOTH = ["a/one-c1/1", *REFUSED]


def test_deployments_that_differ_only_in_extra_body_share_a_start_and_each_has_its_record(measured):
    assert measured.starts() == ["a"]
    first, second = (ResultsDir(measured.results).starts(name) for name in ("a", "strict"))
    assert first == second
    assert first[0].ended_at
    assert (measured.results / "strict/_starts" / first[0].id / "telemetry.jsonl").exists()


def test_identical_deployments_never_share_a_start(study):
    shutil.rmtree("results")
    study.stated |= {"rounds": 2, "starts": 2}
    study.stated["deployments"] = {"twin": study.stated["deployments"]["a"], **study.stated["deployments"]}
    read = read_study(study._save())
    assert server_starts(read, work_of(read).wanted) == ["twin", "a", "a", "strict"]


def test_a_variable_or_a_config_file_makes_rounds_stale_until_the_change_is_undone(study, monkeypatch):
    monkeypatch.setenv("TP", "8")
    assert study.to_measure() == BOTH
    assert study.counted()["a"] == []
    monkeypatch.setenv("TP", "distinct-value")
    assert [record.attempt for record in study.counted()["a"]] == [1]
    Path("engine.json").write_text('{"faster": true}')
    assert study.to_measure() == BOTH


def test_another_secret_and_another_machine_make_nothing_stale(study, monkeypatch):
    assert not [file for file in Path("results").rglob("*.json") if "distinct-value" in file.read_text()]
    monkeypatch.setenv("PHRASE", "second phrase")
    assert study.to_measure() == REFUSED
    monkeypatch.delenv("TP")
    Path("engine.json").unlink()
    assert study.to_measure() == REFUSED
    assert len(study.counted()["a"]) == 1


def test_a_field_of_extra_body_counts_though_it_is_named_like_a_secret(study):
    study.stated["deployments"]["a"]["extra_body"] = {"cache_key": "two"}
    assert study.to_measure() == BOTH


@pytest.mark.parametrize(
    ("command", "facts"),
    [
        ("serve --size ${TP:-1} --port $PORT --home $HOME $HF_TOKEN", {"$TP"}),
        ("TP=2; serve --size $TP", set()),
        ("export TP=${TP:-2}; serve --size $TP", {"$TP"}),
        ("serve --config=c.yaml --log-file notes --api-key-file notes | tee notes", {"the file c.yaml"}),
        ("cd sub && serve --config inner.yaml >notes", {"the file inner.yaml"}),
        ("serve --config $FOLDER/inner.yaml", {"$FOLDER", "the file $FOLDER/inner.yaml"}),
    ],
)
def test_what_is_observed_of_a_command(tmp_path, monkeypatch, command, facts):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FOLDER", "sub")
    Path("sub").mkdir()
    for name in "c.yaml", "notes", "sub/inner.yaml":
        Path(name).write_text("text")
    observed = observe(Deployment(name="a", engine="openai", command=command))
    assert set(observed) == facts | {
        "the engine's variables",
        "the GPU libraries' variables",
        "$CUDA_VISIBLE_DEVICES",
    }


@pytest.mark.parametrize(
    ("name", "keys", "is_stale"),
    [
        ("NCCL_ALGO", {}, True),
        ("NCCL_DEBUG", {}, False),
        ("NCCL_ALGO", {"command": "export NCCL_ALGO=Ring; serve"}, False),
        ("NCCL_ALGO", {"image": "engine:1"}, False),
        ("CUDA_VISIBLE_DEVICES", {}, True),
        ("CUDA_VISIBLE_DEVICES", {"image": "engine:1"}, True),
        ("CUDA_VISIBLE_DEVICES", {"devices": [0]}, False),
        ("CUDA_VISIBLE_DEVICES", {"command": "CUDA_VISIBLE_DEVICES=0 serve"}, False),
    ],
)
def test_a_variable_that_no_command_names_counts_where_it_reaches_the_server(
    monkeypatch, name, keys, is_stale
):
    deployment = Deployment(**{"name": "a", "engine": "openai", "command": "serve"} | keys)
    monkeypatch.delenv(name, raising=False)
    start = StartRecord(id="first", key="k", began_at=1, ready_at=2, observed=observe(deployment))
    monkeypatch.setenv(name, "3")
    assert bool(changed_starts([start], "k", observe(deployment))) == is_stale
    released = start.model_copy(update={"observed": {"the engine's variables": UNSET}})
    assert not changed_starts([released], "k", observe(deployment))


def test_the_cards_that_slurm_gives_a_job_make_nothing_stale(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert "$CUDA_VISIBLE_DEVICES" not in observe(Deployment(name="a", engine="openai", command="serve"))


def test_the_latest_start_that_fits_the_variables_tells_the_version():
    def start(name, version, size):
        facts = {"engine_version": version, "observed": {"$TP": size} if size else {}}
        return StartRecord(id=name, key="k", began_at=1, ready_at=2, **facts)

    starts = [start("released", "1.0", None), start("one", "1.0", "1"), start("eight", "2.0", "8")]
    assert changed_starts(starts, "k", {"$TP": "8"}) == {"released": [VERSION], "one": ["$TP", VERSION]}
    assert changed_starts(starts, "k", {"$TP": "1"}) == {"eight": ["$TP"]}


@pytest.mark.parametrize("which", ["study", "released"])
def test_layout_a_new_name_and_a_looser_gate_keep_every_round_and_change_no_attempt(request, which):
    edited = request.getfixturevalue(which)
    deployments = edited.stated["deployments"]
    first, second = deployments
    command = deployments[first]["command"].strip()
    start, *flags = command.replace("\\\n", "").split(" --")
    deployments[first]["command"] = "# a comment\n" + " \\\n   --".join([start, *reversed(flags)])
    deployments["renamed"] = deployments.pop(second)
    edited.stated["validity"] = deployments["renamed"]["validity"] = {"max_lag_ms": 70_000}
    before = edited.ended_attempts()

    assert edited.to_measure() == []
    assert edited.ended_attempts() == before, "planning writes nothing"
    counted = edited.counted()
    assert len(counted[first]) == len(counted["renamed"]) == (1 if which == "study" else 9)
    assert {record.attempt for own in counted.values() for record in own} == {1}
    assert load(edited.results).complete
    assert audit_problems(edited.results) == []
    moved = {Path(str(file).replace(f"/{second}/", "/renamed/")): data for file, data in before.items()}
    assert moved == edited.ended_attempts()

    deployments[first]["command"] = command + " --really-new 1"
    assert edited.counted()[first] == []
    deployments[first]["command"] = command + "  # back again"
    assert edited.counted() == counted


@pytest.mark.parametrize("keeps_both", [True, False])
def test_deployments_that_shift_their_names_keep_their_rounds(released, keeps_both):
    before = dict(released.stated["deployments"])
    (first, one), (second, other) = before.items()
    other = one | {key: value for key, value in other.items() if key != "extends"}
    counted = released.counted()
    newest = other | {"command": other["command"].strip() + " --newest 1"}
    released.stated["deployments"] = {first: other, second: newest} | ({"oldest": one} if keeps_both else {})
    assert {name.partition("/")[0] for name in released.to_measure()} == {second}
    shifted = released.counted()
    assert (shifted[first], shifted[second]) == (counted[second], [])
    assert not keeps_both or shifted["oldest"] == counted[first]
    released.stated["deployments"] = before
    assert released.to_measure() == []
    assert released.counted() == counted


def test_each_stale_case_names_what_changed(study, monkeypatch):
    assert study.changes() == {}
    study.stated["cases"]["one"]["output_tokens"] = 5
    study.stated["seed"] = 77
    study.stated["deployments"]["a"]["command"] += " --more"
    ((deployment, changes), cases), *others = study.changes().items()
    assert (deployment, cases, others) == ("a", ["one-c1"], [])
    assert {change.split()[0] for change in changes} == {"command", "seed", "output_tokens"}


def test_a_renamed_case_or_study_is_named_with_its_earlier_name(study):
    study.stated["study"] = "other"
    work = work_of(read_study(study._save()))
    (line,) = why_again(work, work.wanted)
    assert "results/demo" in line
    study.stated |= {"study": "demo", "cases": {"two": study.stated["cases"]["one"]}}
    (((deployment, (change,)), cases),) = study.changes().items()
    assert (deployment, cases) == ("a", ["two-c1"])
    assert "one-c1" in change


def test_another_deployments_context_makes_stale_only_the_rounds_that_it_changes(workbench, monkeypatch):
    rows = {"input_tokens": {"min": 40, "max": 60}, "output_tokens": 4, "requests": {1: 4}}
    chats = {"dataset": "chats.jsonl", "output_tokens": 4, "requests": {1: 2}}
    bench = workbench(rounds=1, cases={"varied": rows, "chats": chats})
    (bench.folder / "chats.jsonl").write_text('{"prompt": "One?"}\n{"prompt": "Two?"}\n')
    bench.study["deployments"]["a"]["context"] = 8192
    bench.run()
    monkeypatch.chdir(bench.folder)
    study = Edited()
    counted = study.counted()["a"]

    def stale_beside(context):
        study.stated["deployments"]["b"] = {"engine": "openai", "command": engine("b"), "context": context}
        return [name for name in study.to_measure() if name.startswith("a/")]

    assert stale_beside(4096) == []
    assert [record.metrics for record in study.counted()["a"]] == [record.metrics for record in counted]
    assert audit_problems(study.results) == []
    assert stale_beside(16_384) == []
    assert stale_beside(70) == ["a/chats-c1/1"]
    assert study.changes() == {("a", ("max_context (4096 to 70)",)): ["chats-c1"]}


def test_a_tighter_gate_keeps_only_the_rounds_that_pass_it(study):
    study.stated["validity"] = {"max_lag_ms": 50_000}
    assert study.to_measure() == REFUSED
    study.stated["validity"] = TOO_TIGHT
    assert study.counted()["a"] == []
    (listed,) = load(study.results).cases[0].rounds[1].attempts
    assert (listed.attempt, [note.code for note in listed.problems]) == (1, ["too_many_without_text"])


def test_a_looser_gate_does_not_bring_back_a_deleted_round(study):
    (study.results.folder / "a/one-c1/round1.json").unlink()
    study.stated["validity"] = {"max_lag_ms": 70_000}
    assert study.to_measure() == BOTH


def test_the_validity_of_released_rounds_comes_from_their_stored_study(study):
    manifest = json.loads(study.results.manifest_file.read_text())
    for deployment in manifest["deployments"]:
        del deployment["validity"]
        study.results.history_file(deployment["name"]).unlink()
    study.results.manifest_file.write_text(json.dumps(manifest))
    study.stated["deployments"]["strict"]["validity"] = study.stated["validity"] = {"max_lag_ms": 70_000}
    assert study.to_measure() == []


def test_a_new_slo_threshold_is_judged_from_the_stored_steps_where_they_allow_it(study):
    slo = {"ttft_ms": 100, "min_rate": 10, "max_rate": 40, "steps": 4, "percentile": 50, "max_requests": 100}
    study.stated["cases"] = {"search": {"input_tokens": 16, "output_tokens": 1, "requests": 4, "slo": slo}}
    del study.stated["deployments"]["strict"]
    study.counted()
    read = read_study(Path("study.yaml"))
    (task,) = work_of(read).wanted
    opened = task.slot.begin()
    found = stored_search(task.slot.folder(1), read.deployments["a"].matrix[0])
    task.slot.end(opened, found)

    slo["ttft_ms"] = 900  # which the missed steps meet, so that a faster one is needed
    assert study.to_measure() == ["a/search/1"]
    slo["ttft_ms"] = 200
    assert study.to_measure() == []
    (record,) = study.counted()["a"]
    assert (record.attempt, record.metrics["slo_max_rate"]) == (1, found.metrics["slo_max_rate"])
    assert record.steps != found.steps, "the missed steps name the new limit"


def test_a_new_version_found_at_a_start_has_the_earlier_rounds_measured_again(workbench):
    bench = workbench(rounds=1)
    bench.study["deployments"]["a"]["engine"] = "vllm"
    bench.faults(version="1.0")
    bench.run()
    bench.faults(version="2.0", slow=11)
    bench.study["rounds"], asked = 2, bench.asked(11)
    run = bench.spawn("dayzero", "run", "study.yaml", "measure")
    until(lambda: bench.asked(11) > asked)
    assert "0 done, 0 failed, 1 pending, 1 running" in bench.dayzero("status")
    bench.faults(version="2.0")
    assert VERSION in bench.finish(run)
    assert bench.rounds() == {"a/one-c1/round1": 2, "a/one-c1/round2": 1}

    # Plain Snakemake leaves the second run to its user.
    bench.faults(version="3.0")
    bench.study["rounds"] = 3
    assert "Run the study again" in bench.run(ok=False)
    assert [record.engine_version for record in ResultsDir(bench.results).starts("a")][-1] == "3.0"
    assert [len(results.accepted) for results in load(ResultsDir(bench.results)).deployments[0].cases] == [1]


def test_a_url_that_serves_another_model_is_measured_again(workbench):
    bench = workbench(rounds=1, cases={"one": case(11)})
    with (
        reserved_port() as port,
        subprocess.Popen(shlex.split(engine("there", port)), cwd=bench.folder) as server,
    ):
        bench.study["deployments"] = {"there": {"engine": "openai", "url": f"http://127.0.0.1:{port}"}}
        try:
            until(lambda: not is_free(port))
            bench.run()
            bench.faults(model="larger")
            bench.run()
        finally:
            server.kill()
    assert bench.rounds() == {"there/one-c1/round1": 2}
