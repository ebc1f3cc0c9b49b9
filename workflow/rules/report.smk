rule report:
    """With no output it always runs, and so a deleted round is always noticed."""
    default_target: True
    input:
        RUN.outputs(),
    log:
        LOGS / "report.log",
    threads: workflow.cores
    params:
        job=JOB,
    message:
        f"Writing {RUN.results.report_dir}/index.html"
    shell:
        "{params.job} {log:q} report"
