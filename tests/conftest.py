import os
from pathlib import Path

import pytest
from workbench import Workbench

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


def _named_by(variable, what):
    """Something that tests marked `cluster` need. docs/clusters.md says how to set each one up."""

    @pytest.fixture(scope="session")
    def fixture():
        return os.environ.get(variable) or pytest.skip(f"set {variable}: {what}")

    return fixture


busybox = _named_by("DAYZERO_TEST_IMAGE", "see tests/cluster/services/containers.sh")
kubectl = _named_by("DAYZERO_TEST_KUBECTL", "see tests/cluster/services/kubernetes.sh")
slurm = _named_by("DAYZERO_TEST_SLURM", "see tests/cluster/services/slurm.sh")
apptainer = _named_by("DAYZERO_TEST_APPTAINER", "see tests/cluster/services/apptainer.sh")
torch = _named_by("DAYZERO_TEST_TORCH", "see tests/cluster/services/apptainer.sh")
llama = _named_by("DAYZERO_TEST_LLAMA", "a conda environment with llama.cpp")
smol = _named_by("DAYZERO_TEST_MODEL", "a folder with SmolLM2-135M-Instruct")
smolvlm = _named_by(
    "DAYZERO_TEST_VISION", "a folder with SmolVLM-256M-Instruct, beside FOLDER.gguf and FOLDER.mmproj.gguf"
)
router = _named_by("DAYZERO_TEST_ROUTER", "the vllm-router program")
vllm = _named_by("DAYZERO_TEST_VLLM", "the folder that tests/cluster/services/vllm-cpu.sh built")
sglang = _named_by("DAYZERO_TEST_SGLANG", "the folder that tests/cluster/services/sglang-cpu.sh built")
old_python = _named_by("DAYZERO_TEST_OLD_PYTHON", "a Python 3.9")


@pytest.fixture(scope="session")
def shared_data():
    """Published figures and other tools' result files, which are not ours to ship."""
    if not SHARED_DATA.is_dir():
        pytest.skip("../shared/data is absent")
    return SHARED_DATA


@pytest.fixture
def workbench(tmp_path):
    """Makes Workbenches, in folders with a space in their path, and ends what they leave running."""
    made = []

    def make(*arguments, **keys):
        made.append(Workbench(tmp_path / f"my study {len(made)}", *arguments, **keys))
        return made[-1]

    yield make
    for bench in made:
        bench.close()
