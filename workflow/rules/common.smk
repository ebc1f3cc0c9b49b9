import shlex
import sys
from contextlib import contextmanager
from pathlib import Path

from snakemake.cli import parse_args

from dayzero.errors import DayzeroError
from dayzero.files import bundled
from dayzero.pipeline.run import STATE, Run


@contextmanager
def plain_errors():
    try:
        yield
    except (DayzeroError, OSError) as error:
        raise WorkflowError(str(error)) from None


def study_file():
    """Snakemake would merge --configfile into a default config, so the file is read here, alone."""
    files = workflow.config_settings.configfiles or [bundled("config/config.yaml")]
    if len(files) > 1:
        raise DayzeroError("give one study file to --configfile, and name the target before it")
    return Path(files[0])


def slurm_options():
    """Snakemake tells a workflow its executor only after the rules are read. Slurm needs --jobs."""
    if workflow.resource_settings.nodes or workflow.remote_exec:
        options = parse_args(sys.argv[1:])[1]
        return options if options.executor == "slurm" or workflow.remote_exec else None


with plain_errors():
    if SLURM := slurm_options():
        from dayzero.pipeline.slurm import SlurmRun

        FORCED = ["round", "checks"] if SLURM.forceall else SLURM.forcerun or []
        RUN = SlurmRun(study_file(), workflow.config_settings.config, SLURM.config or [], FORCED)
    else:
        RUN = Run(study_file(), workflow.config_settings.config)

MARKERS = RUN.markers
LOGS = STATE / "logs" / RUN.study.study
ROUND = str(RUN.results.folder / "{deployment}/{case}/round{round}.json")
CHECKS = str(RUN.results.folder / "{deployment}/_checks/{group}.json")
FIRST = 1_000_000

# With exec, the job is Snakemake's own child and dies with it.
JOB = shlex.join(["exec", sys.executable, "-P", "-m", "dayzero.pipeline.job", str(RUN.ticket)])


wildcard_constraints:
    deployment="[^/_][^/]*",
    case="[^/_][^/]*",
    round=r"\d+",


def inputs_of(pattern):
    def inputs(wildcards):
        with plain_errors():
            return RUN.inputs(pattern.format(**wildcards))

    return inputs


def priority_of(pattern):
    return lambda wildcards: RUN.priority(pattern.format(**wildcards))


def gate_checks(wildcards):
    return RUN.gate_inputs(wildcards.deployment)
