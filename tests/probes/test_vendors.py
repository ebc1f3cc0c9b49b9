"""A vendor is one file and one entry, and that file can run in a server's own Python."""

import ast
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import dayzero

PACKAGE = Path(dayzero.__file__).parent

ACME = """
from dayzero.hardware.vendor import Collective, Vendor

class Driver:
    def read(self):
        card = {"model": "Acme A1", "identity": "a", "power_w": 70, "memory_mib": 0, "pids": []}
        return [{"index": index, **card} for index in (0, 1)]

    def describe(self):
        return {"driver": "1.0", "cards": self.read(), "links": [["X", "Rope"], ["Rope", "X"]]}

ACME = Vendor(
    name="acme",
    noun="APUs",
    tool="acme-smi",
    visible_variable="ACME_VISIBLE",
    device_files="/dev/acme",
    control_file="/dev/acmectl",
    open_driver=Driver,
    collective=Collective("nccl", "pull the rope", package="torch-acme"),
    container_options=lambda request: [["--device", f"/dev/acme{index}"] for index in request.devices],
    kubernetes_resource="acme.example/apu",
    driver_files=("/opt/acme",),
    direct_links=("Rope",),
    root_causes=(("ACME_E42", "the rope is cut"),),
)
"""

USE_IT = """
import json, sys
from pathlib import Path
from scripted_cards import bare_shell, deployment, probed
from dayzero.analysis.environment import HARDWARE
from dayzero.pipeline import slurm
from dayzero.probes.diagnosis import likely_cause
from dayzero.provenance.prepare import Prepared
from dayzero.serving.launchers import base, container, container_spec, kubernetes
from dayzero.telemetry.sources import Sampler

keys = {"expect": {"accelerator": "acme", "count": 2, "model": "AcmeA1"}, "devices": [0, 1]}
stated, shell = deployment(**keys), bare_shell(Path(sys.argv[1]))
probes = probed(shell, **keys)
sampler = Sampler(shell, None, cards=True)
sample = sampler.read()
sampler.close()
in_pod = deployment(image="engine", kubernetes={}, **keys)
launcher = container.InContainer(base.Launch("s", in_pod, "server", "x", Prepared(), Path()))
launcher.spec = container_spec.ContainerSpec(launcher.launch, 8000)
print(json.dumps({
    "probes": [probes[name].status for name in ("gpus", "occupancy", "topology", "ptx")],
    "hardware": [probes["gpus"].facts[name] for name in HARDWARE if name in probes["gpus"].facts],
    "watts": [card["power_w"] for card in sample["cards"]],
    "variables": launcher._visible_devices(),
    "container": launcher._gpu_options(),
    "kubernetes": kubernetes.pod_for(launcher.spec)["spec"]["containers"][0]["resources"]["limits"],
    "slurm": slurm.gpus(stated),
    "cause": likely_cause("RuntimeError: ACME_E42"),
}))
"""


def test_a_made_up_vendor_reaches_the_study_the_probes_the_sampler_and_the_launchers(tmp_path):
    hardware = shutil.copytree(PACKAGE, tmp_path / "src" / "dayzero") / "hardware"
    (hardware / "acme.py").write_text(ACME)
    entries = (hardware / "vendors.py").read_text()
    entries = entries.replace("\nVENDORS =", "\nfrom dayzero.hardware.acme import ACME\nVENDORS =")
    (hardware / "vendors.py").write_text(entries.replace("(NVIDIA, ", "(NVIDIA, ACME, "))

    path = os.pathsep.join(map(str, [tmp_path / "src", Path(__file__).parents[1]]))
    answer = subprocess.check_output(
        [sys.executable, "-c", USE_IT, tmp_path], env=os.environ | {"PYTHONPATH": path}
    )
    assert json.loads(answer) == {
        "probes": ["pass", "pass", "pass", "skipped"],
        "hardware": ["2 × Acme A1"],
        "watts": [70, 70],
        "variables": {"ACME_VISIBLE": "0,1"},
        "container": [
            ["--device", "/dev/acme0"],
            ["--device", "/dev/acme1"],
            ["--volume", "/opt/acme:/opt/acme:ro"],
        ],
        "kubernetes": {"acme.example/apu": "2"},
        "slurm": 0,
        "cause": "the rope is cut",
    }


def test_a_vendors_file_needs_only_the_library_of_python_3_9():
    for file in (PACKAGE / "hardware").glob("*.py"):
        nodes = list(ast.walk(ast.parse(file.read_text(), feature_version=(3, 9))))
        imported = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        imported += [name.name for node in nodes if isinstance(node, ast.Import) for name in node.names]
        outside = {name.partition(".")[0] for name in imported if not name.startswith("dayzero.hardware")}
        assert outside <= sys.stdlib_module_names, file.name
