"""Checks which libcuda the engine loads, and that it can compile the toolkit's PTX."""

from functools import lru_cache
from pathlib import PurePosixPath

from dayzero.probes.setting import Setting, Verdict, with_libraries
from dayzero.records.base import Part
from dayzero.remote import calls


class CudaOutcome(Part):
    library: str | None = None
    api: str | None = None
    devices: int | None = None
    toolkit: str | None = None
    toolkit_from: str | None = None
    ptx: str | None = None
    memory_gb_s: int | None = None
    compat: list[str] = []
    driver_error: str | None = None
    kernel_error: str | None = None


def library(setting: Setting) -> Verdict:
    outcome = _trial(setting)
    if not outcome:
        return setting.skipped("no NVIDIA card")
    evidence = outcome.model_dump(include={"library", "api", "devices", "driver_error"})
    if outcome.driver_error:
        remedy = (
            "take stub and compat folders that do not match the host's driver off LD_LIBRARY_PATH; "
            "error 802 means that nvidia-fabricmanager is not running"
        )
        summary = f"{outcome.library or 'libcuda'} does not work: {outcome.driver_error}"
        return Verdict("fail", summary, _compat_or(remedy, setting, outcome.compat), evidence=evidence)
    path = PurePosixPath(outcome.library or "libcuda")
    name = path.name + (" (compat)" if "compat" in str(path.parent) else "")
    facts = {"libcuda": name, "CUDA driver API": outcome.api or ""}
    return Verdict("pass", f"{name} is loaded, with API {outcome.api}", facts=facts, evidence=evidence)


def kernel(setting: Setting) -> Verdict:
    outcome = _trial(setting)
    if not outcome or outcome.driver_error:
        return setting.skipped("libcuda does not work" if outcome else "no NVIDIA card")
    facts = {"CUDA toolkit": outcome.toolkit} if outcome.toolkit else {}
    origin = f"CUDA {outcome.toolkit}, by {outcome.toolkit_from}" if facts else "no toolkit was found"
    subject = f"a kernel in PTX {outcome.ptx} ({origin})"
    evidence = outcome.model_dump(exclude_none=True)
    if not outcome.kernel_error:
        return Verdict("pass", f"{subject} ran on every card", facts=facts, evidence=evidence)
    remedy = f"use a build for CUDA {outcome.api}, add NVIDIA's cuda-compat package, or upgrade the driver"
    if "PTX" not in outcome.kernel_error:
        remedy = "check the card with nvidia-smi, or leave it out with `devices:`"
    summary = f"{subject} does not run with driver API {outcome.api}: {outcome.kernel_error}"
    return Verdict("fail", summary, _compat_or(remedy, setting, outcome.compat), facts, evidence)


@lru_cache(maxsize=1)
def _trial(setting: Setting) -> CudaOutcome | None:
    """One run of the script answers both probes."""
    survey = setting.survey
    return _run_script(setting) if survey.vendor.has_cuda and survey.cards and not survey.unseen else None


def _compat_or(remedy: str, setting: Setting, folders: list[str]) -> str:
    """Recommend a compat folder with which the kernel really runs, or else `remedy`."""
    for folder in folders:
        retry = _run_script(setting, folder)
        if not (retry.driver_error or retry.kernel_error):
            return (
                f"it runs with the compat libraries (API {retry.api}); begin the command with: "
                f'export LD_LIBRARY_PATH="{folder}:${{LD_LIBRARY_PATH:-}}"'
            )
    return f"it fails with {', '.join(folders)} too; {remedy}" if folders else remedy


def _run_script(setting: Setting, compat: str | None = None) -> CudaOutcome:
    shell = with_libraries(setting.shell, compat) if compat else setting.shell
    arguments = {"image": bool(setting.launch.image), "uses_torch": setting.uses_python}
    try:
        return CudaOutcome(**calls.call(shell, "cuda.probe", setting.timeout, **arguments))
    except calls.NoAnswer as error:
        return CudaOutcome(driver_error=f"the probe did not finish: {error}")
