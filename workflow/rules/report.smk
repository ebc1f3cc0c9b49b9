# Snakemake deletes a job's outputs before it runs the job, except those marked with update().


rule tables:
    """Also marks the last report as outdated."""
    input:
        lambda wildcards: RUN.table_inputs(),
        finalists_measurements,
    output:
        [update(report(str(file), category="Tables", labels={"table": file.name})) for file in TABLES],
    log:
        LOGS / "tables.log",
    threads: workflow.cores
    params:
        job=JOB,
    message:
        "Writing {output}"
    shell:
        "{params.job} {log:q} reporting:write_tables report"


rule notebook:
    input:
        TABLES,
    output:
        RUN.report.executed / "{notebook}.ipynb",
    log:
        LOGS / "_notebooks/{notebook}.log",
    wildcard_constraints:
        notebook="|".join(re.escape(file.stem) for file in NOTEBOOKS),
    params:
        job=JOB,
    message:
        "Executing {wildcards.notebook}.ipynb"
    shell:
        "{params.job} {log:q} reporting:run_notebook report {wildcards.notebook:q}"


rule report:
    """Export the pages and the article from the executed notebooks, in place of the last report."""
    input:
        site_inputs,
    output:
        [update(str(file)) for file in REPORT_FILES],
    log:
        LOGS / "report.log",
    params:
        job=JOB,
    message:
        "Writing {output}"
    shell:
        "{params.job} {log:q} reporting:write_site report whole"
