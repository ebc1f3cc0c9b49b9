"""Builds the manifests of one process: its Pod, and the Secret that holds its command and mounts."""

import base64
import math
from pathlib import Path
from typing import Any

from dayzero.errors import DayzeroError
from dayzero.hardware.vendors import HIDING_VARIABLES
from dayzero.serving.launchers.container_spec import ENTRY, ContainerSpec
from dayzero.study.deployments import Deployment
from dayzero.study.launch import Kubernetes

Manifest = dict[str, Any]
CONTAINER = "engine"
WEIGHTS = "/weights"
_PROBE_PERIOD = 10
_MAX_SECRET_BYTES = 1_340_000  # 1 MB, in base64
# By default Xet buffers 2 GB, and 0.5 GB for each file. Its mode of high performance takes more still.
_SMALL_DOWNLOAD_BUFFERS = {
    "HF_XET_HIGH_PERFORMANCE": "0",
    "HF_XET_RECONSTRUCTION_DOWNLOAD_BUFFER_SIZE": "256mb",
    "HF_XET_RECONSTRUCTION_DOWNLOAD_BUFFER_PERFILE_SIZE": "64mb",
    "HF_XET_RECONSTRUCTION_DOWNLOAD_BUFFER_LIMIT": "768mb",
}


def pod_for(spec: ContainerSpec) -> Manifest:
    deployment, node = spec.deployment, spec.process.host
    settings, timeouts = deployment.kubernetes, deployment.timeouts
    assert settings
    # Clean-up and the record depend on `fixed` and `metadata`, so a patch cannot change them.
    image = (spec.helper and settings.helper_image) or spec.image
    fixed: Manifest = {"image": image, "command": list(ENTRY)}
    metadata = {"name": spec.name, "labels": dict(spec.labels)}
    volumes, mounts = _volumes(spec, settings.claim)
    gpu = settings.gpu_resource or deployment.expect.vendor.kubernetes_resource
    resources = _resources(spec, settings, gpu)
    env = _env(spec, has_gpus=gpu in resources["limits"])
    container = {"name": CONTAINER, **fixed, "env": env, "resources": resources, "volumeMounts": mounts}
    if spec.port and spec.process.ready is not False:
        container["ports"] = [{"name": "http", "containerPort": spec.port}]
        container["startupProbe"] = _startup_probe(spec.port, deployment)
    pod_spec: Manifest = {
        "restartPolicy": "Never",
        "activeDeadlineSeconds": math.ceil(timeouts.deadline),
        "terminationGracePeriodSeconds": math.ceil(timeouts.stop),
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,  # a Service named vllm would set VLLM_PORT, which vLLM reads
        **({"nodeSelector": {"kubernetes.io/hostname": node}} if node else {}),
        "containers": [container],
        "volumes": volumes,
    }
    if spec.helper:
        fixed["resources"] = resources
        # The claim's volume may be on a node that is kept for GPUs.
        pod_spec["tolerations"] = [{"key": gpu, "operator": "Exists"}]
    pod = merged({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec}, settings.patch)
    containers = pod["spec"]["containers"]
    containers[:] = [entry | fixed if entry.get("name") == CONTAINER else entry for entry in containers]
    return dict(merged(pod, {"metadata": metadata, "spec": {"restartPolicy": "Never"}}))


def _env(spec: ContainerSpec, *, has_gpus: bool) -> list[Manifest]:
    public = spec.variables | ({} if has_gpus else HIDING_VARIABLES)
    if spec.helper:
        public |= _SMALL_DOWNLOAD_BUFFERS
    env: list[Manifest] = [{"name": name, "value": value} for name, value in public.items()]
    for key in spec.private:
        env.append({"name": key, "valueFrom": {"secretKeyRef": {"name": spec.name, "key": key}}})
    return env


def _startup_probe(port: int, deployment: Deployment) -> Manifest:
    """It only opens a connection, since SGLang's /health would generate a token in the middle of a round."""
    timeouts, count = deployment.timeouts, len(deployment.launches)
    # The start budget begins once every Pod is running and probed.
    delay = count * 2 * timeouts.probe + (count - 1) * (timeouts.pull + (timeouts.schedule or 0))
    return {
        "tcpSocket": {"port": port},
        "initialDelaySeconds": math.ceil(delay),
        "periodSeconds": _PROBE_PERIOD,
        "failureThreshold": math.ceil(timeouts.start / _PROBE_PERIOD),
    }


def secret_for(spec: ContainerSpec, *, for_plan: bool = False) -> Manifest:
    contents = {
        key: f"the contents of {source}" if for_plan else base64.b64encode(source.read_bytes()).decode()
        for key, _, source in mounted_files(spec)
    }
    if sum(map(len, contents.values())) > _MAX_SECRET_BYTES:
        raise DayzeroError(
            "mounts reach a Pod in a Secret, which holds 1 MB; put larger files in the image or on a volume"
        )
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": spec.name, "labels": dict(spec.labels)},
        "immutable": True,
        "stringData": dict(spec.private),
        "data": contents,
    }


def mounted_files(spec: ContainerSpec) -> list[tuple[str, str, Path]]:
    """Each file's key in the Secret, its path in the Secret's volume, and its source."""
    found = []
    for index, source in enumerate(spec.files.values()):
        files = sorted(filter(Path.is_file, source.rglob("*"))) if source.is_dir() else [source]
        for number, file in enumerate(files):
            below = file.relative_to(source)
            if not {".git", "__pycache__"} & set(below.parts):
                found.append((f"mount-{index}-{number}", str(Path(f"mount-{index}", below)), file))
    return found


def merged(base: Any, patch: Any) -> Any:
    """Apply a patch, much as Kubernetes' strategic merge does.

    Mappings are merged, and null removes a key. In a list of mappings, items with the same name are merged
    and other items are appended. Any other list is replaced.
    """
    if isinstance(base, dict) and isinstance(patch, dict):
        both = base | {key: merged(base.get(key), value) for key, value in patch.items()}
        return {key: value for key, value in both.items() if value is not None}
    both_are_lists = isinstance(base, list) and isinstance(patch, list)
    if both_are_lists and all(isinstance(item, dict) for item in base + patch):
        changes = {item["name"]: item for item in patch if "name" in item}
        names = {item.get("name") for item in base} - {None}
        kept = [merged(item, changes.get(item.get("name"), {})) for item in base]
        return kept + [item for item in patch if item.get("name") not in names]
    return patch


def _resources(spec: ContainerSpec, settings: Kubernetes, gpu: str) -> Manifest:
    expect = spec.deployment.expect
    any_uses_gpus = any(process.devices != () for process in spec.deployment.launches.values())
    if spec.helper or (spec.devices == () and any_uses_gpus):
        return {"requests": dict(settings.helper_requests), "limits": dict(settings.helper_requests)}
    usual = int(expect.accelerator != "none") if expect.count is None else expect.count
    count = usual if spec.devices is None else len(spec.devices)
    gpus = {gpu: str(count)} if count else {}
    return {"requests": gpus | settings.requests, "limits": gpus | settings.limits}


def _volumes(spec: ContainerSpec, claim: str | None) -> tuple[list[Manifest], list[Manifest]]:
    volumes: list[Manifest] = [{"name": "shm", "emptyDir": {"medium": "Memory"}}]
    mounts: list[Manifest] = [{"name": "shm", "mountPath": "/dev/shm"}]
    if spec.weights:
        source = {"claimName": claim, "readOnly": not spec.helper}
        volumes.append({"name": "weights", "persistentVolumeClaim": source})
    for inside, path in spec.weights.items():
        if not Path(path).is_relative_to(WEIGHTS):
            raise DayzeroError(
                f"a link among the weights leads to {path}, which is not on the claim; copy it"
            )
        part = {"subPath": str(Path(path).relative_to(WEIGHTS))} if path != WEIGHTS else {}
        mounts.append({"name": "weights", "mountPath": inside, **part, "readOnly": not spec.helper})
    if items := [{"key": key, "path": path} for key, path, _ in mounted_files(spec)]:
        secret = {"secretName": spec.name, "defaultMode": 0o555, "items": items}
        volumes.append({"name": "mounts", "secret": secret})
        mounts += [
            {"name": "mounts", "mountPath": inside, "subPath": f"mount-{index}", "readOnly": True}
            for index, inside in enumerate(spec.files)
        ]
    return volumes, mounts
