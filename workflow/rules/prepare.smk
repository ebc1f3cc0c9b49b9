# Every deployment is prepared before the first server starts, so that a bad file or image costs no GPU time.


rule weights:
    output:
        touch(MARKERS / "{deployment}/weights"),
    log:
        LOGS / "{deployment}/weights.log",
    priority: FIRST
    params:
        job=JOB,
    message:
        "Fetching and verifying the weights of {wildcards.deployment}"
    shell:
        "{params.job} {log:q} weights {wildcards.deployment:q}"


rule engine:
    output:
        touch(MARKERS / "{deployment}/engine"),
    log:
        LOGS / "{deployment}/engine.log",
    priority: FIRST
    params:
        job=JOB,
    message:
        "Pinning and installing the engine of {wildcards.deployment}"
    shell:
        "{params.job} {log:q} engine {wildcards.deployment:q}"
