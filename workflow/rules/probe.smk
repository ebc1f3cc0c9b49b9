rule probe:
    """Takes every core, because two probes at once would each find the GPUs occupied."""
    input:
        MARKERS / "{deployment}/environment",
    output:
        record=RUN.results.probes_file("{deployment}"),
        passed=touch(MARKERS / "{deployment}/probe"),
    log:
        LOGS / "{deployment}/probe.log",
    priority: PROBE_PRIORITY
    threads: workflow.cores
    params:
        job=JOB,
    message:
        "Probing {wildcards.deployment}"
    shell:
        "{params.job} {log:q} preparing:probe {wildcards.deployment:q}"


rule probes:
    """Download and probe every deployment with work left, and start none."""
    input:
        markers_of("probe"),
