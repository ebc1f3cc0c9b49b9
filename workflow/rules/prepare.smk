# Every deployment is prepared before the first server starts, so that a bad file or image costs no GPU time.
# What these rules fetch is kept in a cache that all studies share, and every run verifies it again. So their
# outputs are markers of this run.


rule weights:
    output:
        touch(MARKERS / "{deployment}/weights"),
    log:
        LOGS / "{deployment}/weights.log",
    priority: DOWNLOAD_PRIORITY
    params:
        job=job_for("weights"),
    message:
        "Fetching and verifying the weights of {wildcards.deployment}"
    shell:
        "{params.job} {log:q} preparing:prepare {wildcards.deployment:q} weights"


rule image:
    input:
        MARKERS / "{deployment}/weights",
    output:
        touch(MARKERS / "{deployment}/image"),
    log:
        LOGS / "{deployment}/image.log",
    priority: DOWNLOAD_PRIORITY
    params:
        job=job_for("image"),
    message:
        "Pinning and pulling the image of {wildcards.deployment}"
    shell:
        "{params.job} {log:q} preparing:prepare {wildcards.deployment:q} image"


rule environment:
    input:
        MARKERS / "{deployment}/image",
    output:
        touch(MARKERS / "{deployment}/environment"),
    log:
        LOGS / "{deployment}/environment.log",
    priority: DOWNLOAD_PRIORITY
    params:
        job=job_for("environment"),
    message:
        "Pinning and installing the environment of {wildcards.deployment}"
    shell:
        "{params.job} {log:q} preparing:prepare {wildcards.deployment:q} environment"


rule download:
    """Fetch the weights, images and environments of every deployment with work left."""
    input:
        markers_of("environment"),
