"""Runs the probes of one process. A new probe is one function and one row here."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dayzero.errors import DayzeroError, suggest
from dayzero.hardware.vendors import VENDORS
from dayzero.probes import allreduce, cards, cuda, host, software, topology
from dayzero.probes.setting import Setting, Survey, Verdict, uses_cards
from dayzero.progress import Say
from dayzero.records.starts import ProbeResult
from dayzero.redaction import mask_within
from dayzero.remote import calls
from dayzero.shell import Shell
from dayzero.study.deployments import Deployment

Probe = Callable[[Setting], Verdict]

BEFORE_LOAD: dict[str, Probe] = {
    "gpus": cards.as_expected,
    "ecc": cards.memory_errors,
    "occupancy": cards.occupancy,
    "driver": cuda.library,
    "ptx": cuda.kernel,
    "allreduce": allreduce.probe,
    "topology": topology.links,
    "host": host.settings,
    "packages": software.packages,
    "dependencies": software.dependencies,
    "video": software.video,
}
NAMES = (*BEFORE_LOAD, "allreduce_nodes", "affinity")
_LASTING = {"driver", "ptx", "allreduce", "video"}
"""The probes that take seconds, and whose result holds for a whole run."""


def check_waivers(deployment: Deployment) -> None:
    for name in deployment.waive:
        if name not in NAMES:
            hint = suggest(name, NAMES)
            raise DayzeroError(f"deployments.{deployment.name}.waive: no probe is named {name}; {hint}")


def before_load(
    shell: Shell, deployment: Deployment, process: str, say: Say, earlier: Sequence[ProbeResult] = ()
) -> list[ProbeResult]:
    """Run every probe except `affinity`, `allreduce_nodes`, and the lasting ones among `earlier`.

    The caller stops on a failure that is not waived.
    """
    check_waivers(deployment)
    survey = _survey(shell, deployment, process, "before_load")
    if not survey.host and uses_cards(deployment, process):
        survey = _with_listed_cards(survey, shell, deployment.timeouts.probe)
    setting = Setting(shell, deployment, process, survey, say)
    known = {result.name: result for result in earlier if result.process == process}
    results: list[ProbeResult] = []
    for name, probe in BEFORE_LOAD.items():
        failed = [result.name for result in results if result.status == "fail" and not result.waived]
        if name in _LASTING and name in known:
            results.append(known[name])
        elif name == "allreduce" and failed:  # it is the slowest probe, and would fail for the same reason
            summary = f"{failed[0]} failed first"
            results.append(ProbeResult(name=name, process=process, status="skipped", summary=summary))
        else:
            results.append(_run_probe(name, probe, setting))
    return results


def across_nodes(
    shells: Mapping[str, Shell], deployment: Deployment, head: tuple[str, int], say: Say
) -> ProbeResult:
    """Run an AllReduce across all nodes. They connect to `head`, which is on the last process's node."""
    *others, first = (
        Setting(shell, deployment, process, _survey(shell, deployment, process, "before_load"), say)
        for process, shell in shells.items()
    )
    return _run_probe("allreduce_nodes", lambda _: allreduce.across([first, *others], head), first)


def once_ready(shell: Shell, deployment: Deployment, process: str, pid: int | None) -> list[ProbeResult]:
    """Run the probes that need a running server.

    `pid` is the root of the server's process tree. None means every process that the shell sees.
    """
    survey = _survey(shell, deployment, process, "once_ready", pid=pid)
    return [_run_probe("affinity", topology.affinity, Setting(shell, deployment, process, survey))]


def _survey(shell: Shell, deployment: Deployment, process: str, entry: str, **arguments: Any) -> Survey:
    arguments["cards"] = uses_cards(deployment, process)
    try:
        return Survey(**calls.call(shell, f"survey.{entry}", deployment.timeouts.probe, **arguments))
    except calls.NoPython as missing:
        return Survey(unseen=str(missing))
    except calls.NoAnswer as error:
        return Survey(unseen=f"the environment could not be read: {error}", error=str(error))


def _with_listed_cards(survey: Survey, shell: Shell, timeout: float) -> Survey:
    """Fill in the cards from a vendor's program, in an image without Python, such as llama.cpp's."""

    def run(script: str) -> str:
        result = shell.run(["sh", "-c", script], timeout=timeout)
        return "" if result.returncode else result.stdout

    for vendor in VENDORS.values():
        if found := vendor.list_cards(run):
            return Survey.model_validate(survey.model_dump() | found | {"accelerator": vendor.name})
    return survey


def _run_probe(name: str, probe: Probe, setting: Setting) -> ProbeResult:
    try:
        verdict = probe(setting)
    except calls.NoAnswer as error:
        summary, remedy = f"it did not finish: {error}", "if it was only slow, raise timeouts.probe"
        # Of the probes that run a script, only `dependencies` never stops a start.
        verdict = Verdict("warn" if name == "dependencies" else "fail", summary, remedy)
    waived = name in setting.deployment.waive and verdict.status in ("warn", "fail")
    # Scripts quote other programs, which may print their environment.
    fields = mask_within(vars(verdict), setting.deployment.secrets()) | {"status": verdict.status}
    return ProbeResult(name=name, process=setting.process, waived=waived, **fields)
