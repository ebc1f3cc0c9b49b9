"""The nodes of the Slurm allocation that a deployment with `nodes:` runs on. Rank 0 is this node."""

import os

from dayzero.errors import DayzeroError
from dayzero.serving import host
from dayzero.shell import Shell
from dayzero.study.deployments import Deployment

_SLURM_TIMEOUT = 120


def require_allocation(deployment: Deployment) -> list[str]:
    """Return Slurm's names of the nodes, by rank, or none for a deployment that needs only this host.

    Raises unless this process runs in an allocation with enough nodes.
    """
    if deployment.nodes == 1:
        return []
    requirement = f"deployments.{deployment.name} has nodes: {deployment.nodes}"
    remedy = (
        "run it with `dayzero run STUDY --profile slurm`, "
        f"or put `dayzero run STUDY` in a script for `sbatch --nodes={deployment.nodes} --exclusive`"
    )
    job, this_node = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURMD_NODENAME")
    if not job or not this_node:
        raise DayzeroError(f"{requirement}, but this is not a node of a Slurm allocation; {remedy}")
    listed = _query_slurm("squeue", "--noheader", f"--jobs={job}", "--format=%N")
    names = _query_slurm("scontrol", "show", "hostnames", listed[0])
    if len(names) < deployment.nodes:
        raise DayzeroError(f"{requirement}, but the Slurm job {job} has {len(names)}; {remedy}")
    return [this_node, *(name for name in names if name != this_node)]


def srun(deployment: Deployment, rank: int) -> list[str]:
    """The prefix to run a command on a rank's node, with all its CPUs and GPUs, beside other steps."""
    node = require_allocation(deployment)[rank]
    placement = [f"--jobid={os.environ['SLURM_JOB_ID']}", f"--nodelist={node}", "--nodes=1", "--ntasks=1"]
    options = ["--overlap", "--whole", "--cpu-bind=none", "--mpi=none", "--export=ALL", "--quiet"]
    return ["srun", *placement, *options]


def head_variables(deployment: Deployment) -> dict[str, str]:
    """The address that the ranks connect to: this node's address as Slurm knows it, and a free port."""
    if not (names := require_allocation(deployment)):
        return {}
    address = _query_slurm("sinfo", "--noheader", "--all", "--Node", f"--nodes={names[0]}", "--format=%o")[0]
    return {"HEAD_ADDR": address, "HEAD_PORT": str(host.choose_port(None))}


def _query_slurm(*argv: str) -> list[str]:
    result = Shell().run(argv, timeout=_SLURM_TIMEOUT)
    if result.returncode or not result.stdout.strip():
        raise DayzeroError(f"Slurm gave no answer to `{' '.join(argv)}`: {result.stderr.strip()}")
    return result.stdout.split()
