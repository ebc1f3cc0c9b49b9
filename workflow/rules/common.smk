# Reads the study, and gives the rules their inputs.
import re
import shlex
import sys
from contextlib import contextmanager
from pathlib import Path

from dayzero.errors import DayzeroError
from dayzero.files import bundled, require_outside_site
from dayzero.pipeline import preparing
from dayzero.pipeline.run import STATE, Run
from dayzero.pipeline.source import StudySource


@contextmanager
def plain_errors():
    try:
        yield
    except (DayzeroError, OSError) as error:
        raise WorkflowError(str(error)) from None


def standalone_run():
    """Create the run when this is the main workflow."""
    # Snakemake would merge --configfile into a default config, so the file is read here instead.
    files = TYPED_CONFIG_FILES or [bundled("config/config.yaml")]
    if len(files) > 1:
        raise DayzeroError("give one study file to --configfile, and name the target before it")
    source = StudySource.from_file(Path(files[0]), TYPED_CONFIG)
    if not SLURM:
        return Run(source, TYPED_CONFIG, is_forced)
    from dayzero.pipeline.slurm import SlurmRun

    target = "probes" if set(SLURM.targets) - {"download"} == {"probes"} else "measure"
    return SlurmRun(source, TYPED_CONFIG, is_forced, SLURM.config or [], target)


def imported_run():
    """Create the run when another workflow imports this one as a module."""
    if SLURM:
        raise DayzeroError("as a module, dayzero cannot submit to Slurm; use `dayzero run --profile slurm`")
    if HAS_PREFIX:
        raise DayzeroError("dayzero writes to results/ and reports/; remove the module's prefix")
    source = StudySource.from_module(config, {Path(file): keys for file, keys in config_files().items()})
    shared = once("run", lambda: Run(source, config, is_forced))
    if shared.source != source:
        raise DayzeroError("a workflow can import dayzero for one study only")
    return shared


with plain_errors():
    require_outside_site()
    SLURM = slurm_options()
    RUN = imported_run() if IS_MODULE else standalone_run()

MARKERS = RUN.markers
FINALISTS = MARKERS / "_finalists"
LOGS = STATE / "logs" / RUN.study.study
ROUND = str(RUN.results.folder / "{deployment}/{case}/round{round}.json")
CHECKS = str(RUN.results.folder / "{deployment}/_checks/{group}.json")
TABLES = RUN.report.tables
NOTEBOOKS = RUN.report.notebooks
REPORT_FILES = RUN.report.pages

# Priorities, above that of any round. They put every deployment's download, and then every probe, before
# the first round. Inputs could do the same, but one deployment's failure would then stop all the others.
DOWNLOAD_PRIORITY = 3_000_000
PROBE_PRIORITY = 2_000_000
SCREEN_PRIORITY = 1_500_000
GATE_PRIORITY = 1_000_000

# With exec, the job is Snakemake's own child and dies with it. pipeline/job.py explains the words that follow.
JOB = shlex.join(["exec", sys.executable, "-P", "-m", "dayzero.pipeline.job", str(RUN.context_file)])


wildcard_constraints:
    deployment="[^/_][^/]*",
    case="[^/_][^/]*",
    round=r"\d+",
    turn=r"\d+",


def job_for(step):
    """The command of a preparation step, or the shell's `true` if the deployment does not need it."""

    def command(wildcards):
        return JOB if preparing.has_work(RUN.study.deployments[wildcards.deployment], step) else "true"

    return command


def markers_of(step):
    return lambda wildcards: [RUN.marker(deployment, step) for deployment in RUN.unfinished_deployments()]


def inputs_of(pattern):
    def inputs(wildcards):
        with plain_errors():
            return RUN.inputs(pattern.format(**wildcards))

    return inputs


def measurements(wildcards):
    return RUN.measurements()


def finalists_measurements(wildcards):
    """The measurements of a sweep, which are known only once its candidates are screened."""
    return [*checkpoints.finalists.get().output, *RUN.measurements()] if RUN.to_screen else []


def site_inputs(wildcards):
    """List the pages' inputs. For `--report`, add the figures, which are known only after a run."""
    figures = sorted(RUN.results.report_dir.glob("figures/*.png")) if is_packing_report() else []
    marked = [report(str(file), category="Figures", labels={"figure": file.stem}) for file in figures]
    return RUN.site_inputs() + marked
