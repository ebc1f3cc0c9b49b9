rule report:
    """With no output it always runs, and so a deleted round is always noticed."""
    default_target: True
    input:
        RUN.outputs(),
    log:
        LOGS + "/report.log",
    threads: workflow.cores
    message:
        f"Writing {RUN.results.report_dir}/index.html"
    shell:
        "{JOB} {log:q} report"
