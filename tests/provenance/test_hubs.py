import json
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from provenance.scripted_hub import SHARDS, ScriptedHub, sha256, small_model
from workbench import is_running, until

from dayzero.errors import DayzeroError
from dayzero.files import try_lock
from dayzero.provenance import download, hubs
from dayzero.provenance.lock import pins
from dayzero.provenance.prepare import lock_study, prepare
from dayzero.provenance.remote import WeightsHost

PREPARE = """
import sys, pathlib
from dayzero.provenance.prepare import prepare
from dayzero.study.reader import read_study
study = read_study(pathlib.Path(sys.argv[1]))
prepare(study, study.deployments[sys.argv[2]], print)
print(*{"numpy", "rattler", "requests", "gguf", "huggingface_hub"} & set(sys.modules), end="|")
"""


def start_preparing(study, name="d"):
    return subprocess.Popen(
        [sys.executable, "-c", PREPARE, study.file, name], stdout=subprocess.PIPE, text=True
    )


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("kind", ["huggingface", "modelscope"])
def test_a_branch_is_locked_to_its_commit_until_the_lock_is_updated(hub, study_with, tmp_path, kind):
    study, deployment = study_with(model=hub.model(hub=kind))
    assert pins(study, deployment) == {} and not hub.requests
    first = prepare(study, deployment, print).record
    assert first.models["model"].revision == hub.head
    assert {file.path: file.sha256 for file in first.models["model"].files} == {
        name: sha256(data) for name, data in small_model().items()
    }
    assert first.pins == pins(study, deployment) != {}
    assert hub.host not in study.lock_file.read_text()

    hub.commit(small_model() | {"config.json": b'{"fixed": true}'})
    shutil.rmtree(tmp_path / "cache")
    again = prepare(study, deployment, print)
    assert again.record == first and contents(again.models["model"]) == small_model()

    hub.requests.clear()
    lock_study(study, print, update=True)
    updated = prepare(study, deployment, print)
    assert updated.record.pins != first.pins and contents(updated.models["model"]) == hub.commits[hub.head]
    assert not hub.downloads(SHARDS[0]), "unchanged weights are not downloaded again"


def test_a_start_with_everything_in_place_needs_no_network_and_no_heavy_import(hub, study_with):
    study, deployment = study_with(model=hub.model())
    prepare(study, deployment, print)
    hub.requests.clear()
    assert start_preparing(study).communicate()[0] == "|"
    assert not hub.requests


def test_the_command_locks_without_downloading_weights(hub, study_with):
    study, deployment = study_with(model=hub.model())
    done = subprocess.run(
        [sys.executable, "-m", "dayzero", "lock", study.file], capture_output=True, text=True
    )
    assert pins(study, deployment)["weights model"] in done.stdout
    assert not hub.downloads(SHARDS[0])


def test_a_failed_update_keeps_the_old_lock(hub, study_with):
    study, _ = study_with(model=hub.model())
    lock_study(study, print, update=False)
    before, hub.token = study.lock_file.read_bytes(), "now-private"
    with pytest.raises(DayzeroError, match="HF_TOKEN"):
        lock_study(study, print, update=True)
    assert study.lock_file.read_bytes() == before


def test_other_patterns_stay_on_the_commit_and_undoing_them_finds_the_old_entry(hub, study_with):
    first = prepare(*study_with(model=hub.model()), print).record
    hub.commit({"config.json": b"[]"})
    narrow = prepare(*study_with(model=hub.model(include="config.*")), print)
    assert contents(narrow.models["model"]) == {"config.json": b"{}"}
    assert narrow.record.pins != first.pins == pins(*study_with(model=hub.model()))


def test_by_default_only_what_an_engine_loads_is_fetched():
    served = [
        "config.json",
        "model.safetensors",
        "modeling.py",
        "chat_template.jinja",
        "audio/model.safetensors",
    ]
    rest = ["README.md", "onnx/model.onnx", "runs/a/events", "training_args.bin", "pytorch_model.bin"]
    rest += ["consolidated.safetensors", "original/consolidated.00.pth", "all_results.json", "m.gguf"]
    assert hubs.needed("r", served + rest) == served
    assert hubs.needed("r", ["pytorch_model.bin"]) == ["pytorch_model.bin"]
    with pytest.raises(DayzeroError, match=r"include: a\.gguf, b-00001-of-00002\.gguf$"):
        hubs.needed("r", ["a.gguf", "b-00001-of-00002.gguf", "b-00002-of-00002.gguf", "mmproj.gguf"])


@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_a_cut_download_resumes(hub, study_with, bare, tmp_path, is_elsewhere):
    hub.cut_after, hub.statuses = 5000, [] if is_elsewhere else [503, 429]
    host = WeightsHost(bare if is_elsewhere else None, str(tmp_path / "volume"))
    prepared = prepare(*study_with(model=hub.model(hub="modelscope")), print, host)
    assert contents(prepared.models["model"]) == small_model()
    ranges = [request.headers["Range"] for request in hub.downloads(SHARDS[0])]
    assert ranges == [None, "bytes=5000-", "bytes=10000-", "bytes=15000-", "bytes=20000-"]
    client = hub.downloads(SHARDS[0])[0].headers["User-Agent"]
    assert client.startswith("dayzero" if is_elsewhere else "modelscope_hub/")


def test_modelscopes_library_gets_the_token_but_keeps_no_id_and_asks_for_no_region(
    hub, study_with, tmp_path, monkeypatch
):
    hub.token = "a-hub-token"
    monkeypatch.setenv("MODELSCOPE_API_TOKEN", hub.token)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    prepared = prepare(*study_with(model=hub.model(hub="modelscope")), print)
    assert contents(prepared.models["model"]) == small_model()
    assert {request.route.rpartition("/")[2] for request in hub.requests} == {"files", "repo"}
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize(("status", "message"), [(403, "MODELSCOPE_API_TOKEN"), (503, "cannot be fetched")])
def test_a_download_that_modelscope_refuses_is_explained(hub, study_with, status, message):
    study, deployment = study_with(model=hub.model(hub="modelscope", include="config.json"))
    lock_study(study, print, update=False)
    hub.statuses = [status]
    with pytest.raises(DayzeroError, match=message):
        prepare(study, deployment, print)


@pytest.mark.parametrize("ranges", [True, False])
def test_a_killed_download_is_completed_by_the_next_call(hub, study_with, tmp_path, ranges):
    study, deployment = study_with(model=hub.model(hub="modelscope"))
    hub.cut_after, hub.stall, hub.ranges = 10_000, threading.Event(), ranges
    with start_preparing(study) as child:
        while not any(
            path.stat().st_size for path in tmp_path.glob(f"cache/models/*/*/*/.partial/{SHARDS[0]}.*")
        ):
            assert child.poll() is None
            time.sleep(0.02)
        downloaders = psutil.Process(child.pid).children()
        child.kill()
    until(lambda: not any(map(is_running, downloaders)))  # or one might ask for the rest before it ends
    hub.cut_after = None
    hub.stall.set()
    assert contents(prepare(study, deployment, print).models["model"]) == small_model()
    first, second = (request.headers["Range"] for request in hub.downloads(SHARDS[0]))
    assert first is None and 0 < int(second.removeprefix("bytes=").removesuffix("-")) <= 10_000


def test_processes_that_share_a_model_download_it_once_and_lose_no_entry(hub, study_with):
    study, _ = study_with(model=hub.model())
    others = [
        f"  {name}: {{extends: d, models: {{draft: {json.dumps(hub.model(include=f'{name}.json'))}}}}}\n"
        for name in ("config", "tokenizer")
    ]
    study.file.write_text(
        study.file.read_text().replace("deployments:\n", "deployments:\n" + "".join(others))
    )
    children = [start_preparing(study, name) for name in ("d", "config", "tokenizer")]
    for child in children:
        child.communicate()
    assert [child.returncode for child in children] == [0, 0, 0]
    assert len(hub.downloads(SHARDS[0])) == 1
    assert len(json.loads(study.lock_file.read_text())["models"]) == 3


@pytest.mark.parametrize("name", ["config.json", SHARDS[1]])
def test_a_file_that_arrives_wrong_is_named_and_not_kept(hub, study_with, tmp_path, name):
    hub.corrupt = {name}
    with pytest.raises(DayzeroError, match=f"{name} arrived with another"):
        prepare(*study_with(model=hub.model()), print)
    assert not list(tmp_path.rglob(name))
    assert not [path for path in tmp_path.glob("hub/*/blobs/*") if path.read_bytes().endswith(b"?")]


def test_a_download_holds_its_lock_though_another_job_has_just_made_the_folder(hub, study_with, monkeypatch):
    access, homes, held = os.access, [], []

    def overtaken(path, mode):
        allowed = access(path, mode)
        if Path(path).parent.name == "huggingface":
            Path(path).mkdir(parents=True, exist_ok=True)
            homes.append(Path(path))
        return allowed

    def say(line):
        if line.startswith("downloading"):
            with (homes[0] / ".lock").open("w") as lock:
                held.append(not try_lock(lock.fileno()))

    monkeypatch.setattr(os, "access", overtaken)
    prepare(*study_with(model=hub.model()), say)
    assert held and all(held)


def test_damage_in_the_cache_is_named_and_repaired(hub, study_with):
    study, deployment = study_with(model=hub.model())
    folder = prepare(study, deployment, print).models["model"]
    (folder / SHARDS[0]).write_bytes(small_model()[SHARDS[0]][:-1] + b"?")
    lines = []
    assert contents(prepare(study, deployment, lines.append).models["model"]) == small_model()
    assert f"{SHARDS[0]} is damaged" in lines[0]
    (folder / "chat_template.jinja").write_text("an engine would load this")
    with pytest.raises(DayzeroError, match=r"remove chat_template\.jinja"):
        prepare(study, deployment, print)


def test_free_space_is_checked_before_the_download(hub, study_with, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=30_000))
    with pytest.raises(DayzeroError, match=r"needs 44\.\d kB, but .* has 30\.0 kB free"):
        prepare(*study_with(model=hub.model()), print)
    assert not hub.downloads(SHARDS[0])


def test_the_token_goes_to_the_hub_and_not_to_its_storage(hub, study_with, tmp_path):
    study, deployment = study_with(model=hub.model())
    with ScriptedHub() as storage:
        storage.commit(small_model())
        hub.token, hub.redirect = "a-hub-token", storage.url
        (tmp_path / "token").write_text("a-hub-token\n")
        prepare(study, deployment, print)
    assert {request.headers["Authorization"] for request in storage.requests} == {None}
    assert "a-hub-token" not in study.lock_file.read_text()


@pytest.mark.parametrize(
    ("files", "keys", "message"),
    [
        ({"a/../../b.json": b"{}"}, {}, "lies outside it"),
        (small_model(), {"revision": "nope"}, "404; check the repo, revision"),
        (small_model(), {"include": "*.gguf"}, "no file matches"),
        (small_model(), {"include": ["*.json", SHARDS[0]]}, f"{SHARDS[1]} is missing"),
    ],
)
def test_a_model_that_cannot_work_is_refused(hub, study_with, files, keys, message):
    hub.commit(files)
    with pytest.raises(DayzeroError, match=message):
        prepare(*study_with(model=hub.model(**keys)), print)


def test_a_rate_limit_is_waited_out_for_as_long_as_its_header_says(hub, study_with, monkeypatch):
    waits = []
    monkeypatch.setattr(download, "time", SimpleNamespace(sleep=waits.append))
    hub.statuses, hub.status_headers = [429], {"RateLimit": '"api";r=0;t=120'}
    lock_study(study_with(model=hub.model())[0], print, update=False)
    assert waits == [121]


def test_a_repository_on_modelscopes_other_site_is_found(hub, study_with, monkeypatch):
    with ScriptedHub() as first_site:
        first_site.head = "nothing"
        monkeypatch.setitem(hubs._ENDPOINTS, "modelscope", first_site.url)
        monkeypatch.setattr(hubs, "_MODELSCOPE_INTERNATIONAL", hub.url)
        prepared = prepare(*study_with(model={"repo": "org/tiny", "hub": "modelscope"}), print)
    assert first_site.requests
    assert contents(prepared.models["model"]) == small_model()


def test_the_copy_of_the_weights_that_the_command_loads_is_fetched(hub, study_with):
    mistral = {"consolidated.safetensors": small_model()[SHARDS[0]], "params.json": b"{}"}
    hub.commit(small_model() | mistral)
    served = {}
    for flags in "", "--load-format mistral":
        study, deployment = study_with(model=hub.model(), command=f"vllm serve $MODEL --port $PORT {flags}")
        prepared = prepare(study, deployment, print)
        assert prepared.record.pins == pins(study, deployment) != {}
        served[flags] = {name for name in contents(prepared.models["model"]) if "safetensors" in name}
    assert served["--load-format mistral"] == {"consolidated.safetensors"}
    assert served[""] == {*SHARDS, "model.safetensors.index.json"}


def test_a_running_server_needs_only_the_tokenizer_and_pins_nothing(hub, study_with):
    study, deployment = study_with(url=hub.url, model=hub.model(gguf="Q8_0"), environment="llama.cpp")
    prepared = prepare(study, deployment, print)
    assert set(contents(prepared.tokenizer.parent)) == {"config.json", "tokenizer.json"}
    assert prepared.record.pins == pins(study, deployment) == prepared.record.models == {}
    assert not hub.downloads(SHARDS[0])
