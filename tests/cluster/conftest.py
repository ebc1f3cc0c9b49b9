"""Services for the tests marked `cluster`. docs/clusters.md says how to set each one up."""

import json
import os
import struct
from pathlib import Path

import pytest
from cluster.cluster_images import build_scripted, podman


def _named_by(variable, what):
    @pytest.fixture(scope="session")
    def fixture():
        return os.environ.get(variable) or pytest.skip(f"set {variable}: {what}")

    return fixture


busybox = _named_by("DAYZERO_TEST_IMAGE", "see tests/cluster/services/containers.sh")
kubectl = _named_by("DAYZERO_TEST_KUBECTL", "see tests/cluster/services/kubernetes.sh")
slurm = _named_by("DAYZERO_TEST_SLURM", "see tests/cluster/services/slurm.sh")
llama = _named_by("DAYZERO_TEST_LLAMA", "a conda environment with llama.cpp")
smol = _named_by("DAYZERO_TEST_MODEL", "a folder with SmolLM2-135M-Instruct")
smolvlm = _named_by(
    "DAYZERO_TEST_VISION", "a folder with SmolVLM-256M-Instruct, beside FOLDER.gguf and FOLDER.mmproj.gguf"
)
router = _named_by("DAYZERO_TEST_ROUTER", "the vllm-router program")
vllm = _named_by("DAYZERO_TEST_VLLM", "the folder that tests/cluster/services/vllm-cpu.sh built")
sglang_wheel = _named_by("DAYZERO_TEST_SGLANG", "the file from `pip download --no-deps sglang`")


@pytest.fixture(scope="session")
def image(busybox, tmp_path_factory):
    """A tag in the test registry, of an image with Python and the scripted engine."""
    name = busybox.partition("/")[0] + "/scripted:latest"
    build_scripted(tmp_path_factory.mktemp("image"), name, busybox)
    podman("push", "--quiet", name)
    podman("rmi", name)
    return name


@pytest.fixture
def write_weights():
    def write(folder):
        folder.mkdir(parents=True)
        header = json.dumps({"w": {"dtype": "U8", "shape": [4], "data_offsets": [0, 4]}}).encode()
        (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + b"1234")
        (folder / "config.json").write_text("{}")
        return Path(folder)

    return write


@pytest.fixture
def start_records():
    def read(bench, deployment="a"):
        files = (bench.results / deployment / "_starts").glob("*/start.json")
        return sorted((json.loads(file.read_text()) for file in files), key=lambda start: start["began_at"])

    return read
