"""Arguments, manifests and statuses: all of containers and Pods that needs no service."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from dayzero.errors import DayzeroError
from dayzero.pipeline import slurm
from dayzero.provenance.prepare import Prepared
from dayzero.records.provenance import HashedFile, Provenance, Weights
from dayzero.serving.launchers import container
from dayzero.serving.launchers.base import Launch
from dayzero.serving.launchers.container import InContainer
from dayzero.serving.launchers.container_spec import ContainerSpec
from dayzero.serving.launchers.kubernetes import merged, pod_for, secret_for
from dayzero.serving.launchers.pod import InPod, failure
from dayzero.serving.preparation import weights_elsewhere

KEY = "s3cret-of-the-test"
CLUSTER = {"claim": "weights"}


def launch_of(deployment, process="server", helper_root=None, **prepared):
    prepared = Prepared(**{"models": {"model": Path("/weights/m")}} | prepared)
    start = "20260101T000000Z-abcdef"
    return Launch("demo", deployment, process, start, prepared, Path(), helper_root=helper_root)


def container_spec(deployment, process="server", **prepared):
    return ContainerSpec(launch_of(deployment, process, **prepared), 8000, "owner")


def pod_of(deployment, process="server", helper_root=None):
    return pod_for(ContainerSpec(launch_of(deployment, process, helper_root), 8000, "owner"))


def options(deployment, process="server", **prepared):
    launcher = InContainer(launch_of(deployment, process, **prepared))
    launcher.spec = container_spec(deployment, process, **prepared)
    return [" ".join(words) for words in launcher.run_arguments()]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"expect": {"accelerator": "nvidia"}}, ["--gpus all"]),
        ({"devices": [2, 3]}, ['--gpus "device=2,3"']),
        ({"devices": [2], "container": {"runtime": "podman"}}, ["--device nvidia.com/gpu=2"]),
        ({"devices": [], "expect": {"count": 8}}, []),
        (
            {"devices": [8], "expect": {"accelerator": "ascend"}},
            [f"--device /dev/{name}" for name in ("davinci8", "davinci_manager", "devmm_svm", "hisi_hdc")],
        ),
    ],
)
def test_a_container_gets_only_its_cards(deployment, keys, expected, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    found = options(deployment(**{"container": {"runtime": "docker"}} | keys))
    assert [option for option in found if option.startswith(("--gpus", "--device"))] == expected


def test_ports_are_published_on_loopback_unless_the_study_says_otherwise(deployment):
    assert "--publish 127.0.0.1:8000:8000" in options(deployment())
    assert "--publish [::]:8000:8000" in options(deployment(container={"publish": "::"}))


@pytest.mark.parametrize(
    ("keys", "is_direct"),
    [
        ({"command": "serve --host $HOST --port $PORT"}, True),
        ({"command": "vllm serve $MODEL --host 0.0.0.0 --port $PORT"}, True),
        ({"command": "vllm serve $MODEL --port $PORT"}, True),
        ({"command": "serve $PORT"}, False),
        ({"command": "serve --host 0.0.0.0 --port $PORT"}, False),
        ({"command": "HOST=0.0.0.0; vllm serve $MODEL --host $HOST --port $PORT"}, False),
        ({"command": "serve --host $HOST --port $PORT", "container": {"network": "bridge"}}, False),
        ({"command": "serve --host $HOST --port $PORT", "container": {"options": "--net=bridge"}}, False),
    ],
)
def test_the_hosts_network_is_used_only_by_a_server_that_listens_on_loopback(deployment, keys, is_direct):
    launch = Launch("demo", deployment(**keys), "server", "abcdef", Prepared(), Path())
    run, *_, command = InContainer(launch).describe(8000)
    assert ("--network host" in run) == ("--env HOST=127.0.0.1" in run) == is_direct
    assert ("--publish 127.0.0.1:8000:8000" in run) != is_direct
    if is_direct:
        assert "--host $HOST" in command
        assert "0.0.0.0" not in command


@pytest.mark.parametrize(
    ("info", "shares"),
    [
        ("Ubuntu [name=seccomp]", True),
        ("Ubuntu [name=rootless]", False),
        ("Ubuntu [name=userns]", False),
        ("Docker Desktop []", False),
    ],
)
def test_a_docker_whose_host_network_is_not_ours_keeps_the_published_port(deployment, info, shares):
    served = deployment(container={"runtime": f"sh -c 'echo \"{info}\"'"})
    launcher = InContainer(Launch("demo", served, "server", "abcdef", Prepared(), Path()))
    assert launcher._can_share_network() == shares


def test_each_digest_keeps_what_it_compiled_unless_the_study_mounts_a_cache(deployment):
    def caches(digit, **settings):
        record = Provenance(images={"engine": f"engine@sha256:{digit * 64}"})
        found = options(deployment(container=settings), record=record)
        return [option.removeprefix("--volume ") for option in found if "/root/.cache" in option]

    assert caches("a") == [f"dayzero-cache-{'a' * 16}:/root/.cache"] != caches("b")
    assert caches("a", volumes="/jit:/root/.cache") == ["/jit:/root/.cache"]
    assert caches("a", volumes="/hf:/root/.cache/huggingface") == [
        *caches("a"),
        "/hf:/root/.cache/huggingface",
    ]


def test_several_processes_get_infiniband_and_may_pin_memory(deployment, tmp_path, monkeypatch):
    def asked(process, own=(), **keys):
        found = options(deployment(container={"runtime": "false", "options": own}, **keys), process)
        return [option for option in found if option.startswith(("--cap-add", "--ulimit", "--device"))]

    monkeypatch.setattr(container, "INFINIBAND", tmp_path)
    several = {"command": None, "processes": {name: {"command": "serve"} for name in "ab"}}
    usual = ["--cap-add SYS_NICE", "--cap-add IPC_LOCK"]
    assert asked("server") == usual[:1]
    assert asked("a", **several) == [*usual, f"--device {tmp_path}", "--ulimit memlock=-1"]
    assert asked("a", "--ulimit memlock=64", **several)[2:] == [f"--device {tmp_path}", "--ulimit memlock=64"]
    monkeypatch.setattr(container, "INFINIBAND", tmp_path / "absent")
    assert asked("a", **several) == usual


def test_a_model_that_is_a_file_is_mounted_without_its_neighbours(deployment):
    shards = [HashedFile(path=f"m-0000{n}-of-00002.gguf", size=1, sha256="") for n in (1, 2)]
    record = Provenance(models={"model": Weights(source="m", digest="", files=shards)})
    models = {"model": Path("/home/me", shards[0].path)}
    found = options(deployment(), record=record, models=models)
    assert [option for option in found if option.startswith("--volume /")] == [
        f"--volume /home/me/{shard.path}:/model/{shard.path}:ro" for shard in shards
    ]
    assert f"--env MODEL=/model/{shards[0].path}" in found


@pytest.mark.parametrize(
    ("path", "name"),
    [("/data/EAGLE3-8B", "EAGLE3-8B"), ("/hub/models--o--EAGLE3/snapshots/0a1b", "models--o--EAGLE3")],
)
def test_a_draft_keeps_the_name_by_which_vllm_knows_its_method(deployment, path, name):
    found = options(deployment(), models={"draft": Path(path)})
    assert {f"--volume {path}:/model-draft/{name}:ro", f"--env DRAFT_MODEL=/model-draft/{name}"} <= set(found)


@pytest.mark.parametrize(
    ("content", "is_podman"),
    [
        (b'#!/bin/sh\n[ -f /etc/containers/nodocker ] || echo hello >&2\nexec /usr/bin/podman "$@"\n', True),
        (b'#!/bin/sh\n# not podman "$@"\nexec /snap/bin/docker "$@"\n', False),
        (b"\x7fELF podman $@", False),
        (None, True),
    ],
)
def test_podman_is_recognised_under_the_name_docker(deployment, tmp_path, monkeypatch, content, is_podman):
    program = tmp_path / ("docker" if content else "podman")
    program.write_bytes(content or b"\x7fELF")
    program.chmod(0o755)
    if not content:
        (tmp_path / "docker").symlink_to(program)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    found = options(deployment(devices=[2]))
    assert found[0] == "docker run"
    assert ("--device nvidia.com/gpu=2" if is_podman else '--gpus "device=2"') in found


def test_under_selinux_labels_are_off_unless_the_study_sets_them(deployment, tmp_path, monkeypatch):
    def security(**settings):
        found = options(deployment(container={"runtime": "podman", **settings}))
        return [option for option in found if option.startswith("--security-opt")]

    monkeypatch.setattr(container, "SELINUX", tmp_path / "enforce")
    assert security() == []
    (tmp_path / "enforce").touch()
    assert security() == ["--security-opt label=disable"]
    assert security(options="--security-opt=label=type:gpu_t") == ["--security-opt=label=type:gpu_t"]


def test_no_key_is_in_arguments_or_a_pod(deployment):
    keyed = deployment(command=f"serve --api-key {KEY}", env={"HF_TOKEN": KEY}, kubernetes=CLUSTER)
    assert KEY not in json.dumps([options(keyed), pod_of(keyed)])
    assert KEY in json.dumps(secret_for(container_spec(keyed)))


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_env_expands_variables_and_runs_nothing(deployment, shell, monkeypatch):
    env = {
        "A": "it's `id` $(id) \"\\\n$$5 $",
        "B": "/x:${IMAGE}:$UNKNOWN",
        "C": "$MINE$LD_LIBRARY_PATH",
        "D": "",
    }
    ours = {"MINE": "a 'b'", "IMAGE": "host's", "LD_LIBRARY_PATH": "/host"}
    for name, value in ours.items():
        monkeypatch.setenv(name, value)
    script = container_spec(deployment(env=env)).private["DAYZERO_ENV"] + '\nprintf "%s|" "$A" "$B" "$C" "$D"'
    printed = subprocess.check_output(
        [shell, "-c", script], env={"IMAGE": "i", "PATH": os.defpath}, text=True
    )
    assert printed == "it's `id` $(id) \"\\\n$5 $|/x:i:$UNKNOWN|a 'b'$LD_LIBRARY_PATH||"


def test_a_pod_has_its_requests_claim_budget_and_deadline(deployment):
    settings = CLUSTER | {"requests": {"cpu": 64, "memory": "768Gi"}, "limits": {"memory": "1536Gi"}}
    timeouts = {"start": "25m", "deadline": "2h"}
    on_node = {"command": None, "processes": {"server": {"command": "serve $MODEL", "host": "node-1"}}}
    spec = pod_of(deployment(kubernetes=settings, expect={"count": 8}, timeouts=timeouts, **on_node))["spec"]
    [container] = spec["containers"]
    assert container["resources"] == {
        "requests": {"nvidia.com/gpu": "8", "cpu": "64", "memory": "768Gi"},
        "limits": {"nvidia.com/gpu": "8", "memory": "1536Gi"},
    }
    assert container["startupProbe"]["periodSeconds"] * container["startupProbe"]["failureThreshold"] == 1500
    weights_mount = {"name": "weights", "mountPath": "/model", "subPath": "m", "readOnly": True}
    assert weights_mount in container["volumeMounts"]
    assert spec["activeDeadlineSeconds"] == 7200
    assert spec["nodeSelector"] == {"kubernetes.io/hostname": "node-1"}


def test_a_patch_cannot_undo_clean_up_swap_the_image_or_give_a_helper_cards(deployment):
    engine = {"name": "engine", "image": "other", "resources": {"limits": {"nvidia.com/gpu": 8}}}
    patch = {"metadata": {"labels": {"dayzero/owner": None, "team": "x"}}, "spec": {"containers": [engine]}}
    served = deployment(kubernetes=CLUSTER | {"patch": patch})
    pod = pod_of(served, helper_root="/weights")
    assert {"dayzero/owner": "owner", "team": "x"}.items() <= pod["metadata"]["labels"].items()
    assert pod["spec"]["containers"][0]["image"] == "engine"
    assert "nvidia.com/gpu" not in json.dumps(pod["spec"]["containers"])


def test_a_helper_fits_a_gpu_node_and_its_own_memory(deployment):
    served = deployment(kubernetes=CLUSTER)
    spec = pod_of(served, helper_root="/weights")["spec"]
    assert spec["tolerations"] == [{"key": "nvidia.com/gpu", "operator": "Exists"}]
    [helper] = spec["containers"]
    variables = {entry["name"]: entry.get("value") for entry in helper["env"]}
    assert variables["HF_XET_HIGH_PERFORMANCE"] == "0"
    buffer_mb = int(variables["HF_XET_RECONSTRUCTION_DOWNLOAD_BUFFER_LIMIT"].removesuffix("mb"))
    assert buffer_mb < 1024 * int(helper["resources"]["limits"]["memory"].removesuffix("Gi")) / 2


def test_only_a_helper_runs_the_helper_image(deployment):
    served = deployment(kubernetes=CLUSTER | {"helper_image": "python"})
    pods = pod_of(served), pod_of(served, helper_root="/weights")
    assert [pod["spec"]["containers"][0]["image"] for pod in pods] == ["engine", "python"]


def test_patches_merge_by_name():
    base = {"a": [{"name": "x", "v": 1, "w": 1}, {"key": 1}], "b": ["one"], "c": 1}
    patch = {"a": [{"name": "x", "v": 2}, {"key": 2}], "b": ["two"], "c": None}
    assert merged(base, patch) == {"a": [{"name": "x", "v": 2, "w": 1}, {"key": 1}, {"key": 2}], "b": ["two"]}


def test_any_name_in_a_study_gives_names_that_kubernetes_takes(deployment):
    processes = {name: {"command": "serve"} for name in ("a.b", "a_b")}
    odd = deployment("模型+" + "X" * 60, command=None, processes=processes)
    specs = [container_spec(odd, name) for name in processes]
    assert specs[0].name != specs[1].name
    for text in [specs[0].name, *specs[0].labels.values()]:
        assert len(text) <= 63
        assert text.isascii()
        assert text[0].isalnum()
        assert text[-1].isalnum()


def test_mounts_too_large_for_a_secret_are_refused(deployment, tmp_path):
    (tmp_path / "big").write_bytes(bytes(1_100_000))
    with pytest.raises(DayzeroError, match="holds 1 MB"):
        secret_for(container_spec(deployment(), mounts={"/big": tmp_path / "big"}))


def with_state(state, **status):
    return {"status": {"containerStatuses": [{"name": "engine", "state": state}], **status}}


@pytest.mark.parametrize(
    ("pod", "message"),
    [
        (with_state({"terminated": {"exitCode": 137, "reason": "OOMKilled"}}, phase="Failed"), "OOMKilled"),
        (with_state({"terminated": {"exitCode": 0}}, phase="Succeeded"), "exited with status 0"),
        (with_state({"waiting": {"reason": "InvalidImageName"}}), "cannot pull its image"),
        (with_state({"waiting": {"reason": "ErrImagePull", "message": "access denied"}}), "cannot pull"),
        (with_state({"waiting": {"reason": "CreateContainerConfigError"}}), "cannot create its container"),
        (with_state({"running": {}}, phase="Failed", reason="DeadlineExceeded"), "timeouts.deadline"),
        (with_state({}, phase="Failed", reason="Evicted", message="low on disk"), "Evicted: low on disk"),
        (with_state({"running": {}}) | {"metadata": {"deletionTimestamp": "now"}}, "deleted"),
    ],
)
def test_each_bad_state_of_a_pod_has_its_own_message(pod, message):
    assert message in failure(pod)


def test_a_pod_that_is_starting_or_running_has_not_failed():
    pods = {}, with_state({"waiting": {"reason": "ContainerCreating"}}), with_state({"running": {}})
    assert [failure(pod) for pod in pods] == [None] * 3


def pod_launcher(deployment, **prepared):
    served = deployment(kubernetes=CLUSTER)
    launcher = InPod(Launch("demo", served, "server", "abcdef", Prepared(**prepared), Path()))
    launcher.spec = container_spec(served, **prepared)
    return launcher


def test_a_pull_that_breaks_is_tried_five_times(deployment, monkeypatch):
    def wait_through(failures):
        broke = {"reason": "ErrImagePull", "message": "unexpected EOF"}
        states = [broke, broke, {"reason": "ImagePullBackOff"}] * failures
        pods = iter([*(with_state({"waiting": state}) for state in states), {"running": True}])
        launcher = pod_launcher(deployment)
        monkeypatch.setattr(InPod, "_pod", property(lambda _: next(pods)))
        return launcher._wait_until(lambda pod: "running" in pod, print)

    monkeypatch.setattr("time.sleep", lambda _: None)
    assert wait_through(4) == {"running": True}
    with pytest.raises(DayzeroError, match="unexpected EOF"):
        wait_through(5)


def test_an_image_id_that_the_lock_knows_needs_no_registry(deployment, monkeypatch):
    def offline(*_):
        raise DayzeroError("no network")

    monkeypatch.setattr("dayzero.provenance.registry.digests", offline)
    locked, config, index, other = (f"sha256:{digit * 64}" for digit in "1234")
    record = Provenance(images={"engine": f"engine@{locked}"})
    launcher = pod_launcher(deployment, record=record, image_aliases={"engine": [config, index]})
    for running in f"mirror/engine@{index}", config, f"docker://{config}":
        launcher._require_image(running)
    with pytest.raises(DayzeroError, match="not the locked"):
        launcher._require_image(f"engine@{other}")


def test_weights_are_verified_once_on_each_host_that_reads_them(deployment):
    def hosts(*names):
        ranks = {f"r{n}": {"command": "serve $MODEL", "host": name} for n, name in enumerate(names)}
        return deployment(command=None, processes=ranks | {"proxy": {"command": "route"}})

    assert weights_elsewhere(hosts(None, None)) == {}
    assert weights_elsewhere(hosts("x", "x", "y")) == {"r0": "/srv/weights", "r2": "/srv/weights"}
    with pytest.raises(DayzeroError, match="give it a host too"):
        weights_elsewhere(hosts("x", None))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"kubernetes": {}}, "add kubernetes.claim"),
        ({"kubernetes": CLUSTER, "image": None}, "add image"),
        ({"kubernetes": CLUSTER | {"requests": {"memory": "64GB"}}}, "768Gi"),
        ({"kubernetes": CLUSTER | {"patch": {"tolerations": []}}}, "'metadata' or 'spec'"),
        ({"container": {"options": ["-e KEY=1"]}}, "move variables to env"),
        ({"container": {"options": "--rm"}}, "remove --rm"),
        ({"container": {"publish": "everywhere"}}, "container.publish"),
        ({"mounts": {"plugin.py": "plugin.py"}}, "mounts.plugin.py"),
    ],
)
def test_launcher_settings_that_cannot_work_are_refused(deployment, keys, message):
    with pytest.raises(DayzeroError, match=message):
        deployment(**keys)


def test_an_allocation_asks_for_enough_cards_to_reach_the_named_ones(deployment):
    asked = (
        {"expect": {"count": 8}},
        {"devices": [4, 5]},
        {"expect": {"accelerator": "ascend", "count": 8}},
        {},
    )
    assert [slurm.gpus(deployment(**keys)) for keys in asked] == [8, 6, 0, 0]


def test_a_pod_that_serves_no_http_has_no_startup_probe(deployment):
    processes = {"worker": {"command": "work", "ready": False}, "server": {"command": "serve"}}
    stated = deployment(command=None, processes=processes, kubernetes=CLUSTER)
    pods = {name: pod_of(stated, name) for name in processes}
    assert [name for name, pod in pods.items() if "startupProbe" in pod["spec"]["containers"][0]] == [
        "server"
    ]
