"""A deployment's command as a script that can be pasted into a shell."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from dayzero.analysis.results import DeploymentResults
from dayzero.engines.registry import COMMAND_LINES
from dayzero.hardware.vendor import Vendor
from dayzero.hardware.vendors import DEFAULT, VENDORS
from dayzero.records.provenance import Provenance, Weights
from dayzero.redaction import MASK
from dayzero.shell import expanding_word
from dayzero.study.command import parse_command
from dayzero.study.fields import model_variable, variable
from dayzero.study.weights import QUANTIZATION
from dayzero.wording import printable

_USUAL_PORT = 8000
_CACHE = '"${DAYZERO_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/dayzero}"'
_LATER_SHARD = re.compile(r"-(?!00001)\d{5}-of-\d{5}\.gguf$")

Settings = Mapping[str, Any]


def whole_command(deployment: DeploymentResults) -> str | None:
    """The command with every variable that dayzero supplied to it. None for a server that it did not start.

    It is made from the manifest, which holds no secret.
    """
    settings: Settings = deployment.plan.settings
    processes: Settings = settings.get("processes") or ({"": {}} if settings.get("command") else {})
    if not processes:
        return None
    provenance = next((start.provenance for start in reversed(deployment.serving_starts)), Provenance())
    engine = deployment.plan.engine
    first_port = COMMAND_LINES[engine].default_port if engine in COMMAND_LINES else _USUAL_PORT
    merged, peers = {}, {}
    for port, (name, own) in enumerate(processes.items(), first_port):
        env = settings.get("env", {}) | own.get("env", {})
        merged[name] = process = {"port": port, **settings, **own, "env": env}
        host = variable(name, "HOST")
        peers[host] = _required(host, f"the address of {name}") if process.get("image") else "127.0.0.1"
        peers[variable(name, "PORT")] = str(process["port"])
    facts = {name for start in deployment.serving_starts for probe in start.probes for name in probe.facts}
    vendor = next((vendor for vendor in VENDORS.values() if vendor.noun in facts), DEFAULT)
    scripts = []
    for name, process in merged.items():
        exports = _exports(process, provenance, peers, vendor)
        scripts.append("\n".join([*_notes(name, process, provenance), *exports, process["command"]]))
    return "\n\n".join(scripts)


def _notes(name: str, process: Settings, provenance: Provenance) -> Iterator[str]:
    notes = [f"The process {name}, in a shell of its own"] if name else []
    if process.get("nodes", 1) > 1:
        notes.append(f"On each of {process['nodes']} nodes")
    if image := process.get("image"):
        notes.append(f"Inside the image {provenance.images.get(image, image)}")
        notes += [
            f"With {source} mounted at {inside}" for inside, source in process.get("mounts", {}).items()
        ]
    elif environment := process.get("environment"):
        notes.append(f"With the programs of the conda environment {environment} on PATH")
    if MASK in process["command"]:
        notes.append(f"Put your own secret in the place of {MASK}")
    # On one line, so that no name can end the comment.
    return (f"# {' '.join(printable(note).split())}" for note in notes)


def _exports(
    process: Settings, provenance: Provenance, peers: Mapping[str, str], vendor: Vendor
) -> Iterator[str]:
    """Export those of dayzero's variables that the process may read, and then its own."""
    in_image = bool(process.get("image"))
    supplied = {"HOST": "0.0.0.0" if in_image else "127.0.0.1", "PORT": str(process["port"])}
    models = {"model": process["model"]} if process.get("model") else {}
    for name, model in (models | process.get("models", {})).items():
        supplied[model_variable(name)] = _model_path(name, model, provenance.models.get(name), in_image)
    optional = dict(peers)
    if process.get("nodes", 1) > 1:
        optional |= {
            "NNODES": str(process["nodes"]),
            "NODE_RANK": _required("NODE_RANK", "the number of this node, from 0"),
            "HEAD_ADDR": _required("HEAD_ADDR", "the address of node 0"),
            "HEAD_PORT": _required("HEAD_PORT", "a free port on node 0"),
        }
    read_by_env = re.findall(r"\$\{?(\w+)", " ".join(process["env"].values()))
    read = parse_command(process["command"]).variables_read | set(read_by_env)
    supplied |= {name: value for name, value in optional.items() if name in read}
    # A container is given only its own GPUs.
    if process.get("devices") is not None and not in_image:
        supplied[vendor.visible_variable] = shlex.quote(",".join(map(str, process["devices"])))
    for name, value in process["env"].items():
        supplied[name] = _required(name, "your own secret") if MASK in value else expanding_word(value)
    return (f"export {name}={value}" for name, value in supplied.items())


def _model_path(name: str, stated: Settings, weights: Weights | None, in_image: bool) -> str:
    """A shell word that gives the path of the weights that were measured."""
    source = stated.get("repo") or stated.get("path", "")
    revision = weights.revision if weights and weights.revision else stated.get("revision")
    if in_image or stated.get("hub") or (stated.get("gguf") and not weights):
        version = f" at {revision}" if revision else ""
        return _required(model_variable(name), f"the path of {source}{version}")
    if weights and weights.derived:
        folder = shlex.quote(weights.digest.removeprefix("sha256:")[:16])
        return f'"$(echo {_CACHE}/gguf/{folder}-*/{shlex.quote(weights.derived[0].path)})"'
    if stated.get("path"):
        folder = f"~/{shlex.quote(source[2:])}" if source.startswith("~/") else shlex.quote(source)
        return folder if source.endswith(".gguf") else folder + _only_gguf(weights)
    words = ["hf", "download", "--quiet", source, *(["--revision", revision] if revision else [])]
    patterns = stated.get("include", [])
    if weights and any(pattern.startswith(QUANTIZATION) for pattern in patterns):
        patterns = [file.path for file in weights.files]
    for pattern in patterns:
        words += ["--include", pattern]
    return f'"$({shlex.join(words)})"{_only_gguf(weights)}'


def _only_gguf(weights: Weights | None) -> str:
    """What follows the folder's path, where the folder holds one GGUF model and no other weights."""
    names = [file.path for file in weights.files] if weights else []
    ggufs = [name for name in names if name.endswith(".gguf") and "mmproj" not in name.lower()]
    models = [name for name in ggufs if not _LATER_SHARD.search(name)]
    if len(models) != 1 or any(name.endswith(".safetensors") for name in names):
        return ""
    return f"/{shlex.quote(models[0])}"


def _required(name: str, meaning: str) -> str:
    """A shell word that stops with a message unless the reader has set the variable."""
    plain = re.sub(r"[^\w ,./@+-]", "", meaning)
    return f'"${{{name}:?set it to {plain}}}"'
