"""Whether a model's weights can fit the GPUs that a study expects. Nothing is fetched or started."""

import re
from pathlib import Path

from dayzero.engines.registry import MEANINGS, PIPELINE_FLAGS
from dayzero.provenance.hubs import matching
from dayzero.provenance.lock import model_key, models_of, read_lock
from dayzero.provenance.model_facts import served_files
from dayzero.provenance.structure import shards_of
from dayzero.serving.case_lengths import shows_all_flags
from dayzero.study.command_arguments import Invocation
from dayzero.study.deployments import Deployment, Hardware, Process
from dayzero.study.schema import Study
from dayzero.study.weights import Model

_GIB = 2**30
_NAMES_BY_GIB = {
    16: ("t4",),
    24: ("l4", "a10", "a10g"),
    48: ("l20", "l40", "l40s", "a40"),
    80: ("a100", "a800"),
    94: ("h100", "h800"),
    141: ("h20", "h200"),
    192: ("b200",),
}
"""The most memory that a GPU of each name is sold with, for a study that states no `memory_gib`."""
_MEMORY_SAVING_FLAG = re.compile(r"quantization|^-q$|offload|cpu-moe|gpu-layers|^-ngl$|override-tensor|^-ot$")
"""Flags with which less than the files' size may be on the GPUs."""


def fit_warning(study: Study, deployment: Deployment) -> str | None:
    """Return a warning if the weights exceed the GPUs' memory, or a note if their size is unknown."""
    memory_gib = _memory_gib(deployment.expect)
    model = models_of(deployment).get("model")
    gpu_counts = [_gpus_for_one_copy(deployment, process) for process in deployment.launches.values()]
    fewest = min(filter(None, gpu_counts), default=None)
    # A conversion changes the size, and has not been made yet.
    if not (memory_gib and fewest and model) or model.gguf:
        return None
    size = _weight_bytes(study, model)
    if size is None:
        return (
            "note: the size of the weights is not known, so their fit is not checked; `dayzero lock` finds it"
        )
    if size / _GIB < fewest * memory_gib:
        return None
    gpus = f"{fewest} × {memory_gib:g} GiB"
    text = f"warning: the weights ({size / _GIB:,.1f} GiB) cannot fit the GPUs that would hold them ({gpus})"
    calls = filter(None, (process.parsed.server for process in deployment.launches.values()))
    if flags := [flag.name for call in calls for flag in call.flags if _MEMORY_SAVING_FLAG.search(flag.name)]:
        return f"{text}, unless {flags[0]} takes enough of them off"
    return f"{text}; use more GPUs and a higher tensor parallel size, or quantized weights"


def _memory_gib(expect: Hardware) -> float | None:
    words = re.findall(r"[a-z\d]+", (expect.model or "").lower())
    sold_with = (gib for word in words for gib, names in _NAMES_BY_GIB.items() if word in names)
    return expect.memory_gib or next(sold_with, None)


def _gpus_for_one_copy(deployment: Deployment, process: Process) -> int | None:
    """The number of GPUs that hold one copy of the weights. None if unknown, or for a router or the like."""
    call = process.parsed.server
    if process.devices == () or not call or (not call.engine and len(deployment.launches) > 1):
        return None
    per_node = len(process.devices or ()) or deployment.expect.count
    # Processes that do not wait for each other are ranks of one server, and share one copy.
    ranks = 1 + sum(not other.wait for other in deployment.launches.values())
    available = per_node * ranks if per_node else None
    return min(filter(None, [available, _parallel_size(call)]), default=None)


def _parallel_size(call: Invocation) -> int | None:
    """The number of GPUs that the engine spreads the weights over, if the command shows it."""
    spreads_otherwise = any(
        re.search("data-parallel|context-parallel|^--?dp", flag.name) for flag in call.flags
    )
    has_tensor_parallelism = call.facts and "Tensor parallel size" in call.facts.meanings
    if not has_tensor_parallelism or not shows_all_flags(call) or spreads_otherwise:
        return None
    size = 1
    for names in MEANINGS["Tensor parallel size"], PIPELINE_FLAGS:
        if word := call.value(*names):
            if not word.text.isdecimal():
                return None
            size *= int(word.text)
    return size


def _weight_bytes(study: Study, model: Model) -> int | None:
    """The size of one copy of the weights, from a local path or else from the lock."""
    if model.path and study.locate(model.path).exists():
        sizes = _local_sizes(study.locate(model.path), model)
    elif locked := read_lock(study).models.get(model_key(model)):
        sizes = {file.path: file.size for file in locked.files}
    else:
        return None
    return sum(sizes.get(name, 0) for name in served_files(list(sizes), [])[0])


def _local_sizes(path: Path, model: Model) -> dict[str, int]:
    files = path.iterdir() if path.is_dir() else (path.with_name(name) for name in shards_of(path.name))
    sizes = {file.name: file.stat().st_size for file in files if file.is_file()}
    return {name: sizes[name] for name in matching(list(sizes), model.include)} if model.include else sizes
