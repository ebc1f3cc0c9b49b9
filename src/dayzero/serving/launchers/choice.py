"""Which launcher runs a process."""

from dayzero.serving.launchers.base import Launcher
from dayzero.serving.launchers.container import InContainer
from dayzero.serving.launchers.kubernetes import InPod
from dayzero.serving.launchers.process import LocalProcess
from dayzero.study.deployments import Deployment, Process


def launcher_for(deployment: Deployment, process: Process) -> type[Launcher]:
    if not process.image:
        return LocalProcess
    return InPod if deployment.kubernetes else InContainer
