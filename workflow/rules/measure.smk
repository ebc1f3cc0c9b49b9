# Each of these jobs takes every core, so they run one at a time, in the order of their priorities.


rule server:
    """Start a deployment's server for one turn. Only unfinished rounds and checks take it as an input."""
    input:
        MARKERS / "{deployment}/probe",
    output:
        touch(MARKERS / "{deployment}/server{turn}"),
    log:
        LOGS / "{deployment}/server{turn}.log",
    priority: lambda wildcards: max(RUN.turn_priorities(wildcards.deployment, int(wildcards.turn))) + 1
    threads: workflow.cores
    params:
        job=JOB,
    message:
        "Starting {wildcards.deployment} for turn {wildcards.turn}"
    shell:
        "{params.job} {log:q} measuring:start_turn {wildcards.deployment:q} {wildcards.turn}"


rule round:
    input:
        inputs_of(ROUND),
    output:
        ROUND,
    log:
        LOGS / "{deployment}/{case}/round{round}.log",
    priority: lambda wildcards: RUN.priorities[ROUND.format(**wildcards)]
    threads: workflow.cores
    params:
        job=JOB,
    message:
        "Measuring {output}"
    shell:
        "{params.job} {log:q} measuring:run_round {wildcards.deployment:q} {wildcards.case:q} {wildcards.round}"


rule checks:
    input:
        inputs_of(CHECKS),
    output:
        CHECKS,
    log:
        LOGS / "{deployment}/_checks/{group}.log",
    priority: lambda wildcards: RUN.priorities[CHECKS.format(**wildcards)]
    threads: workflow.cores
    params:
        job=JOB,
    message:
        "Checking {output}"
    shell:
        "{params.job} {log:q} measuring:run_checks {wildcards.deployment:q} {wildcards.group:q}"


rule gate:
    input:
        lambda wildcards: RUN.gate_inputs(wildcards.deployment),
    output:
        touch(MARKERS / "{deployment}/gate"),
    log:
        LOGS / "{deployment}/gate.log",
    priority: GATE_PRIORITY
    threads: workflow.cores
    params:
        job=JOB,
    message:
        "Checking the gates of {wildcards.deployment}"
    shell:
        "{params.job} {log:q} measuring:require_gates {wildcards.deployment:q}"


rule telemetry:
    """End a start's sampling and its server, and complete its record.

    It follows the turn's rounds by its priority. With them as inputs, it would not run after a failed one.
    """
    input:
        MARKERS / "{deployment}/server{turn}",
    output:
        touch(MARKERS / "{deployment}/telemetry{turn}"),
    log:
        LOGS / "{deployment}/telemetry{turn}.log",
    priority: lambda wildcards: min(RUN.turn_priorities(wildcards.deployment, int(wildcards.turn))) - 1
    threads: workflow.cores
    params:
        job=JOB,
    message:
        "Closing turn {wildcards.turn} of {wildcards.deployment}"
    shell:
        "{params.job} {log:q} measuring:close_turn {wildcards.deployment:q} {wildcards.turn}"


rule measure:
    """Everything but the report."""
    input:
        measurements,
        finalists_measurements,
