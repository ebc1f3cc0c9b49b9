"""A run on Slurm: each deployment with work to do gets one allocation, and an ordinary run inside it.

The submitting run holds the folder's lock, prepares the weights and writes the report. The rounds are not
outputs of an allocation's job, because Snakemake would then delete the finished ones when another fails.

An allocation runs `python -m dayzero.pipeline.slurm ORDER_FILE`.
"""

import fcntl
import json
import math
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dayzero.files import bundled, flock, write_atomic
from dayzero.pipeline.run import ALLOCATIONS_LOCK, STATE, TRIGGER, Run
from dayzero.pipeline.run_context import THREAD_VARIABLES, thread_variables
from dayzero.serving.launchers.base import NO_PULL
from dayzero.serving.lease import ALLOCATION
from dayzero.serving.reaper import ProcessSpec, Reaper
from dayzero.study.deployments import Deployment

# Set through variables: the executor refuses --mem in slurm_extra, and a user's own would replace ours.
_WHOLE_NODE = {"SBATCH_EXCLUSIVE": "exclusive", "SBATCH_MEM_PER_NODE": "0"}


@dataclass
class SlurmRun(Run):
    """The run that submits the allocations."""

    typed: Sequence[str]
    """--config, as it was typed."""
    target: str
    """What each allocation makes: `measure` or `probes`."""
    starts_servers = False  # only the runs inside its allocations do
    _reaper: Reaper | None = None

    @property
    def _needing_allocation(self) -> list[str]:
        needed = (task.deployment for task in self.wanted if task.needs_server or self.forces(task.output))
        return list(dict.fromkeys(needed))

    def measurements(self) -> list[str]:
        return [self.marker(name, "allocation") for name in self._needing_allocation]

    def table_inputs(self) -> list[str]:
        return [*self.measurements(), TRIGGER] if self._needing_allocation else super().table_inputs()

    def allocation(self, deployment: str) -> list[str]:
        """The output of the deployment's allocation, if it gets one."""
        return [self.marker(deployment, "allocation")] if deployment in self._needing_allocation else []

    def awaited_allocations(self, deployment: str) -> list[str]:
        """List the allocation of each reference that its gates wait for, if that is not scored yet."""
        scorings = (self.tasks[path] for path in self.reference_inputs(deployment))
        unscored = (task.deployment for task in scorings if task.needs_server)
        return [marker for name in unscored for marker in self.allocation(name)]

    def screen_inputs(self, deployment: str) -> list[str]:
        """Make each screening job wait for the one before, because a candidate is judged by earlier ones."""
        before = list(self.to_screen)[: self.place_in_screening(deployment)]
        return [*(self.marker(name, "screen") for name in before[-1:]), *self.awaited_allocations(deployment)]

    def write_job_inputs(self, pending: Collection[str]) -> None:
        super().write_job_inputs(pending)
        allocated = self._needing_allocation
        for task in self.wanted:
            if task.deployment not in allocated and task.state == "restorable":
                task.slot.restore()
        for name in allocated:
            write_atomic(self.markers / name / "order.json", self._order(name, self.target))
        for name in self.to_screen:
            write_atomic(self.markers / name / "screen.json", self._order(name, "screening"))

    def begin(self, pending: Collection[str]) -> None:
        super().begin(pending)
        os.environ.update(_WHOLE_NODE | os.environ | {NO_PULL: "1"})
        # However this run ends, its jobs end too. The executor puts their wildcards in their comments.
        script = f"squeue --me -h -o '%i %k' | grep {self.id} | cut -d' ' -f1 | xargs -r scancel"
        cancel = ["sh", "-c", script]
        idle = ProcessSpec(["sleep", "infinity"], dict(os.environ), os.devnull, grace=1, cleanup=cancel)
        self._reaper = Reaper(idle)

    def end(self) -> None:
        self._cancel()
        super().end()

    def _interrupt(self, snakemake_handler: Callable[..., object], signal_number: int, frame: object) -> None:
        self._cancel()
        super()._interrupt(snakemake_handler, signal_number, frame)

    def _cancel(self) -> None:
        if self._reaper:
            self._reaper.stop()

    def _order(self, deployment: str, target: str) -> str:
        """What one allocation is to run, as JSON: Snakemake's arguments, and the user's thread counts."""
        pattern = "/".join([deployment, *self._pattern.strip("/").split("/")[1:]])
        own = (task for task in self.wanted if task.deployment == deployment)
        forced = [task.output for task in own if self.forces(task.output)]
        # For a candidate that is screened again, `redo` applies to the screening only, not to its rounds.
        redo = self._redo and (target == "screening" or deployment not in self.to_screen)
        selection = f"redo={pattern}" if redo else f"only={pattern}"
        arguments = [target, "--executor", "local", "--snakefile", str(bundled("Snakefile"))]
        overrides = (word for word in self.typed if not word.startswith(("only=", "redo=")))
        arguments += ["--configfile", str(self.study.file), "--config", *overrides, selection]
        if forced:
            arguments += ["--forcerun", *forced]
        return json.dumps([arguments, thread_variables()])


def lacks_accounting() -> bool:
    """Whether sacct is installed but has no data. The executor would ask it, and never see a job end."""
    return "accounting storage is disabled" in subprocess.getoutput("sacct --noheader --jobs 1")


def command(run: str, deployment: str, file: str = "order.json") -> str:
    order = STATE / "runs" / run / deployment / file
    return shlex.join([sys.executable, "-P", "-m", "dayzero.pipeline.slurm", str(order)])


def gpus(deployment: Deployment) -> int:
    """Count the GPUs that a node needs, if they are of the kind that Slurm calls so."""
    if deployment.url or deployment.expect.accelerator == "none" or not deployment.expect.vendor.is_slurm_gpu:
        return 0
    indices = [index for process in deployment.launches.values() for index in process.devices or ()]
    return max(max(indices, default=-1) + 1, deployment.expect.count or 0)


def resource(deployment: Deployment, name: str) -> int | str | None:
    """One of the executor's resources that depend on the deployment. None leaves it out."""
    count = gpus(deployment)
    # Not `gpu`, which is a total for all nodes, and would stand beside a `gres` of the user's.
    resources: dict[str, int | str | None] = {
        "nodes": deployment.nodes,
        "runtime": math.ceil(deployment.timeouts.deadline / 60),
        "gres": f"gpu:{count}" if count else None,
    }
    if deployment.nodes > 1:
        resources |= {
            "mpi": "srun",  # so that the executor starts the job once, on the first node, and in no job step
            "tasks": deployment.nodes,
            "tasks_per_gpu": 0,  # or the executor would ask for `tasks` tasks for each GPU
        }
    return resources.get(name)


def main() -> None:
    """Replace this process with the allocation's own Snakemake."""
    path = Path(sys.argv[1])
    # A later run removes the order before it waits for this lock, so the two can never both go on.
    lock = os.open(ALLOCATIONS_LOCK, os.O_RDWR | os.O_CREAT, 0o644)
    try:
        flock(lock, fcntl.LOCK_SH)
    except OSError as error:
        sys.exit(f"dayzero: {error}")
    os.set_inheritable(lock, True)
    try:
        arguments, threads = json.loads(path.read_bytes())
    except FileNotFoundError:
        sys.exit("dayzero: the run that submitted this allocation is over")
    with suppress(OSError):  # the whole node is ours, even if the job step was bound to a few cores
        os.sched_setaffinity(0, range(os.cpu_count() or 1))
    dropped = {*THREAD_VARIABLES, NO_PULL, "SNAKEMAKE_PROFILE"}
    env = {name: value for name, value in os.environ.items() if name not in dropped}
    env |= threads | {ALLOCATION: path.parent.name}
    argv = [sys.executable, "-P", "-m", "dayzero.pipeline.launching", *arguments]
    os.execve(sys.executable, argv, env)


if __name__ == "__main__":
    main()
