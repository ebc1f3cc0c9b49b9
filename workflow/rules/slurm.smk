# With the Slurm executor, these rules replace those of probe.smk, measure.smk and screen.smk, which run inside
# the allocations.
from dayzero.pipeline import slurm

# An allocation reads this file again under another run id, so there the id is a wildcard.
ALLOCATION_MARKERS = STATE / "runs/{run}/{deployment}"


def resource_of(resource):
    return lambda wildcards: slurm.resource(RUN.study.deployments[wildcards.deployment], resource)


localrules:
    weights,
    image,
    environment,
    download,
    probes,
    round,
    checks,
    measure,
    tables,
    notebook,
    report,


rule allocation:
    input:
        ALLOCATION_MARKERS / "environment",
        lambda wildcards: [] if IS_SUBMITTED_JOB else RUN.awaited_allocations(wildcards.deployment),
    output:
        touch(ALLOCATION_MARKERS / "allocation"),
    log:
        STATE / "logs/allocations/{run}/{deployment}.log",
    resources:
        nodes=resource_of("nodes"),
        gres=resource_of("gres"),
        mpi=resource_of("mpi"),
        tasks=resource_of("tasks"),
        tasks_per_gpu=resource_of("tasks_per_gpu"),
        runtime=resource_of("runtime"),
        mem_mb=0,  # not the executor's default, but all of the node's
        cpus_per_task=-1,
    params:
        command=lambda wildcards: slurm.command(wildcards.run, wildcards.deployment),
    message:
        "Measuring {wildcards.deployment} in an allocation of its own; its progress is in {log}"
    shell:
        "exec {params.command} >{log:q} 2>&1"


use rule allocation as screen with:
    input:
        ALLOCATION_MARKERS / "environment",
        # The allocation reads this file again, when the candidates before it are no longer to be screened.
        lambda wildcards: [] if IS_SUBMITTED_JOB else RUN.screen_inputs(wildcards.deployment),
    output:
        touch(ALLOCATION_MARKERS / "screen"),
    log:
        STATE / "logs/allocations/{run}/{deployment}.screen.log",
    params:
        command=lambda wildcards: slurm.command(wildcards.run, wildcards.deployment, "screen.json"),
    message:
        "Screening {wildcards.deployment} in an allocation of its own; its progress is in {log}"


# These two let a file be named or forced. Its allocation has written it, and `update` keeps it.
rule round:
    input:
        lambda wildcards: RUN.allocation(wildcards.deployment),
    output:
        update(ROUND),
    log:
        LOGS / "{deployment}/{case}/round{round}.log",
    shell:
        "test -e {output:q}"


rule checks:
    input:
        lambda wildcards: RUN.allocation(wildcards.deployment),
    output:
        update(CHECKS),
    log:
        LOGS / "{deployment}/_checks/{group}.log",
    shell:
        "test -e {output:q}"


rule probes:
    """Probe each deployment with work left on a node, and start none."""
    input:
        measurements,


rule measure:
    """Everything but the report."""
    input:
        measurements,
        finalists_measurements,
