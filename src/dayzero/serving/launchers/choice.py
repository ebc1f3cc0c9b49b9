"""Which launcher runs a process, on that process's own node."""

from dayzero.serving.launchers.apptainer import InApptainer
from dayzero.serving.launchers.base import Launcher
from dayzero.serving.launchers.container import InContainer
from dayzero.serving.launchers.pod import InPod
from dayzero.serving.launchers.process import LocalProcess
from dayzero.study.deployments import Deployment, Process


def launcher_for(deployment: Deployment, process: Process) -> type[Launcher]:
    if not process.image:
        return LocalProcess
    if deployment.kubernetes:
        return InPod
    return InApptainer if deployment.uses_apptainer else InContainer


def launchers_of(deployment: Deployment) -> list[type[Launcher]]:
    """The launchers of a deployment's processes, each once."""
    return list(dict.fromkeys(launcher_for(deployment, each) for each in deployment.launches.values()))
