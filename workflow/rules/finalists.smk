checkpoint finalists:
    """Write screening.json. The rounds of the finalists join the graph after this."""
    input:
        lambda wildcards: RUN.finalists_inputs(),
    output:
        touch(FINALISTS),
    log:
        LOGS / "finalists.log",
    priority: SCREEN_PRIORITY
    localrule: True
    threads: workflow.cores
    params:
        job=JOB,
    message:
        "Choosing the finalists"
    shell:
        "{params.job} {log:q} screening:name_finalists screening"


rule screening:
    """Screen the candidates of a sweep, and measure no finalist."""
    input:
        [FINALISTS] if RUN.to_screen else [],
    localrule: True
