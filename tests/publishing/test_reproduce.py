"""`dayzero reproduce`. One study is measured and reproduced for real; the other tests start no server."""

import contextlib
import json
import shlex
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest
import typer
import yaml
from analysis import synthetic_records as made_up
from provenance.scripted_hub import write_folder
from typer.testing import CliRunner
from workbench import ENGINE, Workbench

from dayzero.analysis import load
from dayzero.cli import reproduce as command
from dayzero.errors import DayzeroError
from dayzero.pipeline.manifest import store_manifest
from dayzero.provenance import lock as locks
from dayzero.provenance.conda_file import read_conda_file
from dayzero.provenance.prepare import prepare
from dayzero.publishing import publish as publishing
from dayzero.records.inputs import stored_inputs
from dayzero.records.layout import ResultsDir
from dayzero.records.provenance import HashedFile
from dayzero.records.starts import StartRecord
from dayzero.reproducing.findings import Reproduction, reproduction_text
from dayzero.study.command import parse_command
from dayzero.study.reader import read_study

STUDY = """\
study: demo
report: {notebooks: [mine.ipynb]}
model: {path: /srv/zq-weights/Qwen3-8B}
cases: {one: {input_tokens: 8, output_tokens: 4, requests: {1: 2}}}
deployments:
  local:
    engine: vllm
    environment: ./engine.yaml
    env: {HF_TOKEN: zq-first-secret}
    command: |
      vllm serve $MODEL --port $PORT --api-key zq-second-secret --chat-template zq-team/chat.jinja \\
        --kv-transfer-config '{"kv_ip": "zq-node8"}'
  container:
    engine: vllm
    image: registry.zq-corp.net/vllm:0.30
    mounts: {/model/plugin.py: ../zq-outside/plugin.py}
    command: vllm serve $MODEL --port $PORT
"""
ENVIRONMENT = "channels: [conda-forge, 'https://conda.zq-corp.net']\ndependencies: [python=3.12]\n"


def publish_without_report(results, site):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(publishing, "build_report", lambda *_: None)
        patch.setattr(publishing, "require_public_outputs", lambda *_: None)
        publishing.publish_site(results, site, lambda _: None)
    return site


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A study with private values and inputs of its own, planned and locked but not measured."""
    folder = tmp_path_factory.mktemp("author") / "study"
    files = {
        "study.yaml": STUDY,
        "engine.yaml": ENVIRONMENT,
        "zq-team/chat.jinja": "{{ messages }}",
        "../zq-outside/plugin.py": "sort_key=len\n",
        "mine.ipynb": nbformat.writes(nbformat.v4.new_notebook()),
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    with contextlib.chdir(folder):
        study = read_study(Path("study.yaml"))
        container = study.deployments["container"]
        package = locks.Package(name="python", version="3.12.1", sha256="2" * 64)
        weights = locks.LockedModel(files=[HashedFile(path="model.safetensors", size=1, sha256="3" * 64)])
        environment = locks.environment_key(read_conda_file("./engine.yaml", study))
        lock = locks.Lock(
            models={locks.model_key(container.model): weights},
            images={
                locks.image_key(container.image, container): locks.LockedImage(digest="sha256:" + "1" * 64)
            },
            environments={environment: locks.LockedEnvironment(conda=[package])},
        )
        locks.write_lock(study, lock)
        store_manifest(study, STUDY, [])
        return study, publish_without_report(ResultsDir.of("demo"), folder / "site")


@pytest.fixture
def reproduce(original, tmp_path, monkeypatch):
    """Gives the command's result. `runs` has the folders in which the study would have been run."""
    monkeypatch.chdir(tmp_path)
    app = typer.Typer()
    app.command()(command.reproduce)

    def reproduce(*options, answers="", site=original[1]):
        return CliRunner().invoke(app, [str(site), *options], input=answers)

    reproduce.runs = []
    monkeypatch.setattr(command, "_run", lambda folder, _: reproduce.runs.append(folder) or 0)
    return reproduce


def every_value(reproduce):
    """Options that give each withheld value, by a word of the place that the refusal shows for it."""
    mine = {
        "path:": "/my weights/Qwen3-8B",
        "HF_TOKEN": "my-first",
        "api-key": "it's $mine",
        "kv_ip": "my-node",
        "image:": "my.registry/vllm:0.30",
        "engine.yaml": "my.mirror",
    }
    lines = str(reproduce("--yes").exception).splitlines()[1:]
    assert len(lines) == len(mine)
    chosen = [(line.split()[1], next(mine[word] for word in mine if word in line)) for line in lines]
    return [f"--set={option.replace('VALUE', value)}" for option, value in chosen]


def test_the_site_holds_the_small_inputs_where_its_study_names_them(original):
    site = original[1]
    study = read_study(site / "study.yaml")
    assert read_conda_file(study.deployments["local"].environment, study).dependencies == ["python=3.12"]
    assert (
        study.locate(study.deployments["container"].mounts["/model/plugin.py"]).read_text()
        == "sort_key=len\n"
    )
    assert [
        path for path in site.rglob("*") if "zq" in path.name or (path.is_file() and "zq" in path.read_text())
    ] == []


def test_a_hidden_input_stays_behind(original, tmp_path):
    results, copy = ResultsDir(original[0].file.parent / "results/demo"), ResultsDir(tmp_path)
    publishing.scrub_records(results, copy, hide=["zq-team/chat.jinja"])
    assert sorted(file.suffix for _, _, file in stored_inputs(copy)) == [".py", ".yaml"]


@pytest.mark.parametrize("answers", ["", "n\n", "\n"])
def test_nothing_is_run_or_written_without_a_yes(reproduce, answers):
    result = reproduce(answers=answers)
    assert "vllm serve $MODEL --port $PORT --api-key" in result.stdout
    assert isinstance(result.exception, DayzeroError)
    assert (reproduce.runs, list(Path().iterdir())) == ([], [])


def test_the_study_runs_with_the_users_values_on_what_was_locked(original, reproduce):
    result = reproduce("--yes", *every_value(reproduce))
    (folder,) = reproduce.runs
    study = read_study(folder / "study.yaml")
    local, container = study.deployments.values()
    arguments = parse_command(local.command).words
    assert arguments[arguments.index("--api-key") + 1] == "it's $mine"
    assert json.loads(arguments[-1]) == {"kv_ip": "my-node"}
    assert (folder / arguments[arguments.index("--chat-template") + 1]).read_text() == "{{ messages }}"
    assert (local.env, local.model.path) == ({"HF_TOKEN": "my-first"}, "/my weights/Qwen3-8B")
    assert "https://my.mirror" in read_conda_file(local.environment, study).channels
    assert "redacted" not in (folder / "study.yaml").read_text()
    for name, deployment in study.deployments.items():
        ours, theirs = locks.pins(study, deployment), locks.pins(original[0], original[0].deployments[name])
        ours.pop("environment file", None)
        theirs.pop("environment file", None)
        assert list(ours.values()) == list(theirs.values())
    assert container.image == "my.registry/vllm:0.30"
    assert result.stderr == ""


@pytest.mark.parametrize(
    "path", ["zq-weights", "./zq-weights/", "zq-weights/zq.gguf", "{}/zq-weights/zq.gguf"]
)
@pytest.mark.parametrize("is_same", [True, False])
def test_local_weights_get_a_warning_only_if_they_may_differ(reproduce, tmp_path, monkeypatch, path, is_same):
    monkeypatch.setenv("DAYZERO_CACHE", str(tmp_path / "cache"))
    author = write_folder(tmp_path / "author", {"zq-weights/zq.gguf": b"GGUF1"})
    deployments = {"a": {"engine": "llama.cpp", "command": "llama-server -m $MODEL --port $PORT"}}
    data = {"model": {"path": path.format(author)}, "deployments": deployments, "report": {}}
    text = yaml.safe_dump(yaml.safe_load(STUDY) | data)
    with contextlib.chdir(write_folder(author, {"study.yaml": text.encode()})):
        study, results = read_study(Path("study.yaml")), ResultsDir.of("demo")
        record = prepare(study, study.deployments["a"], print).record
        store_manifest(study, text, [])
        key = results.manifest().deployments[0].server_key
        start = StartRecord(id="s1", key=key, began_at=1, provenance=record)
        start.write(results.start_dir("a", "s1") / "start.json")
        site = publish_without_report(results, tmp_path / "site")

    is_file = path.endswith(".gguf")
    name = "mine.gguf" if is_file else "zq.gguf"
    mine = write_folder(tmp_path / "mine", {name: b"GGUF1" if is_same else b"GGUF2"})
    result = reproduce(answers=f"y\n{mine / name if is_file else mine}\n", site=site)
    again = read_study(reproduce.runs[0] / "study.yaml")
    assert ("may differ" in result.stderr) == (is_file and not is_same)
    if not is_file and not is_same:  # the site's lock has a folder's files, so the run refuses others
        with pytest.raises(DayzeroError, match="the lock names"):
            prepare(again, again.deployments["a"], print)


def test_each_withheld_value_is_asked_for(reproduce):
    options = every_value(reproduce)
    answers = "".join(f"{option.split('=', 2)[2]}\n" for option in options)
    reproduce("--output", "asked", answers=f"y\n{answers}")
    reproduce("--output", "given", "--yes", *options)
    assert Path("asked/study.yaml").read_text() == Path("given/study.yaml").read_text()


@pytest.mark.parametrize(("options", "notebooks"), [([], ()), (["--author-files"], ("source/mine.ipynb",))])
def test_the_authors_notebooks_run_only_on_request(reproduce, options, notebooks):
    result = reproduce("--yes", *every_value(reproduce), *options)
    study = read_study(reproduce.runs[0] / "study.yaml")
    assert study.report.notebooks == notebooks
    assert [study.locate(name).exists() for name in notebooks] == [True] * len(notebooks)
    assert ("mine.ipynb" if notebooks else "--author-files") in result.stdout


def test_a_second_try_goes_on_with_the_users_edits(reproduce):
    reproduce("--yes", *every_value(reproduce))
    file = reproduce.runs[0] / "study.yaml"
    file.write_text(file.read_text().replace("my.registry", "other.registry"))
    result = reproduce("--yes")
    assert len(reproduce.runs) == 2 and "other.registry" in file.read_text()
    assert "other.registry" in result.stdout and "image" in result.stderr


def test_mistakes_are_named(original, reproduce, tmp_path):
    changed = shutil.copytree(original[1], tmp_path / "changed")
    (changed / "engine.yaml").write_text("dependencies: [other]")
    for message, result in {
        "site.json": reproduce(site=tmp_path),
        "has changed": reproduce(site=changed),
        "not empty": reproduce("--output", "changed"),
        "inside the site": reproduce("--output", str(original[1] / "again")),
        "no redacted-host-99": reproduce("--set", "redacted-host-99=a"),
        "PLACEHOLDER=VALUE": reproduce("--set", "a"),
    }.items():
        assert message in str(result.exception)
    assert reproduce.runs == []


def test_findings_hold_fail_or_stay_open(tmp_path):
    def measured(folder, throughputs, status, starts=3):
        cases = [made_up.case(name) for name in ("holds", "flips", "noisy", "absent")]
        recorder = made_up.Recorder(
            tmp_path / folder, *(made_up.deployment(n, cases, ["text"]) for n in "ab")
        )
        for name in "ab":
            recorder.start(name, engine_version=f"{folder}.0")
            recorder.checks(name, "text", made_up.check("text", "sum", status if name == "b" else "pass"))
        for case, values in throughputs.items():
            for number, value in enumerate(values, 1):
                start = f"s{number % starts}"
                recorder.round("a", f"{case}-c1", number, {"output_throughput": 99 + number}, start)
                recorder.round("b", f"{case}-c1", number, {"output_throughput": value}, start)
        return recorder.results

    faster = [200, 201, 202]
    before = measured("1", dict.fromkeys(("holds", "flips", "noisy", "absent"), faster), "pass")
    after = measured("2", {"holds": faster, "flips": [50, 51, 52], "noisy": [50, 110, 300]}, "fail")
    reproduction = Reproduction(before, after)
    outcomes = [finding.outcome for finding in reproduction.findings]
    assert outcomes == ["held", "did not hold", "not settled", "not measured", "held", "did not hold"]
    assert not reproduction.succeeded and Reproduction(before, before).succeeded
    assert "1.0 → 2.0" in reproduction_text(reproduction)
    assert "1.0 → 3.0" not in reproduction_text(Reproduction(before, measured("3", {}, "pass")))

    once = measured("4", {"flips": faster}, "fail", starts=1)
    assert [finding.kind for finding in Reproduction(once, after).findings] == ["check", "check"]
    flipped_once = measured("5", {"flips": [50, 51, 52]}, "pass", starts=1)
    assert Reproduction(before, flipped_once).findings[1].outcome == "not settled"


@pytest.mark.parametrize(
    ("old", "new", "outcomes"),
    [
        (("recommended", "a", []), ("recommended", "a", []), ["held"]),
        (("recommended", "a", []), ("recommended", "b", []), ["did not hold"]),
        (("recommended", "a", []), ("none", None, []), ["did not hold"]),
        (("recommended", "a", []), ("tied", "b", ["a"]), ["not settled"]),
        (("recommended", "a", []), ("undecided", None, []), ["not settled"]),
        (("tied", "a", ["b"]), ("tied", "b", ["a"]), ["held"]),
        (("undecided", None, []), ("recommended", "b", []), []),
    ],
)
def test_the_recommendation_is_a_finding(tmp_path, monkeypatch, old, new, outcomes):
    choices, results = {"old": old, "new": new}, []
    for name in choices:
        recorder = made_up.Recorder(tmp_path, made_up.deployment("a", [made_up.case()]), study=name)
        recorder.rounds("a", "short-c1", output_throughput=[100, 101, 102])
        results.append(recorder.results)

    def choice(study):
        status, best, tied = choices[study.manifest.study]
        return SimpleNamespace(status=status, best=best and SimpleNamespace(name=best), tied=tied)

    def load_with_choice(results):
        study = load(results)
        # The findings are made first, since the stand-in has nothing but the answer.
        vars(study).update(findings=study.findings, recommendation=choice(study))
        return study

    monkeypatch.setattr("dayzero.reproducing.findings.load", load_with_choice)
    reproduction = Reproduction(*results)
    assert [finding.outcome for finding in reproduction.findings] == outcomes
    assert reproduction.succeeded == (outcomes != ["did not hold"])


def test_a_reproduction_whose_server_did_not_start_gives_the_cause(tmp_path):
    before, after = (
        made_up.Recorder(tmp_path / name, made_up.deployment("a", [made_up.case()])) for name in "12"
    )
    before.start("a")
    before.rounds("a", "short-c1", output_throughput=[100, 101, 102])
    after.start("a", error="out of memory", ready_at=None)
    assert "out of memory" in reproduction_text(Reproduction(before.results, after.results))


def test_a_measured_study_is_reproduced_from_its_site_alone(tmp_path):
    author = Workbench(tmp_path / "author", rounds=1, checks=["agreement"])
    shutil.copy(ENGINE, author.folder / "engine.py")
    author.study["deployments"]["a"] |= {
        "command": f"{shlex.quote(sys.executable)} -S engine.py $PORT a",
        "env": {"VLLM_API_KEY": "zq-secret-key"},
    }
    reader = Workbench(tmp_path / "reader")
    try:
        author.run()
        with contextlib.chdir(author.folder):
            site = publish_without_report(ResultsDir.of("demo"), tmp_path / "site")
        shutil.rmtree(author.folder)
        published = yaml.safe_load((site / "study.yaml").read_text())
        program = published["deployments"]["a"]["command"].split()[0].lstrip("/")
        values = f"--set={program}={sys.executable}", "--set=redacted-secret=my-own-key"
        output = reader.dayzero("reproduce", str(site), "--yes", *values, "--", "measure")
    finally:
        author.close()
        reader.close()
    again = reader.folder / "reproductions/demo"
    assert json.loads((again / "results/demo/a/one-c1/round1.json").read_text())["valid"]
    assert "output_throughput" in output and output.endswith((again / "comparison.md").read_text())
    assert "my-own-key" not in output
