# A sweep with a goal screens each candidate, and then measures only the finalists. A candidate that fails is
# a finding, not a failed job. So the outputs here are markers, and the records say what was found.


rule screen:
    """Run a candidate's gates and one round of the goal's ladder, in one start."""
    input:
        lambda wildcards: RUN.screen_inputs(wildcards.deployment),
    output:
        touch(MARKERS / "{deployment}/screen"),
    log:
        LOGS / "{deployment}/screen.log",
    priority: lambda wildcards: SCREEN_PRIORITY - RUN.place_in_screening(wildcards.deployment)
    threads: workflow.cores
    params:
        job=JOB,
    message:
        "Screening {wildcards.deployment}"
    shell:
        "{params.job} {log:q} screening:screen {wildcards.deployment:q}"
