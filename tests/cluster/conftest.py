"""What the tests of the launchers share."""

import json
import struct
from pathlib import Path

import pytest
from cluster.cluster_images import build_scripted, podman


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
