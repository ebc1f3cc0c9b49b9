"""The jobs that build the report."""

import shutil

from dayzero.errors import DayzeroError
from dayzero.files import write_atomic
from dayzero.pipeline.manifest import store_manifest
from dayzero.pipeline.report_files import ReportFiles
from dayzero.pipeline.run_context import Job
from dayzero.report import build
from dayzero.report.ending import answer_lines
from dayzero.report.export.folder import write_files
from dayzero.serving import lease


def _files(job: Job) -> ReportFiles:
    return ReportFiles(job.study, job.context.text, job.context.overrides)


def _store_tables(job: Job) -> None:
    """Write the tables, and the answer that the run ends with, under the fingerprint of their sources."""
    files = _files(job)
    lease.finish()
    files.marker.unlink(missing_ok=True)
    store_manifest(job.study, job.context.text, job.context.overrides)
    # Taken first, so that a file which changes during the build makes the next run build again.
    fingerprint = files.fingerprint()
    write_atomic(files.answer, "\n".join([fingerprint, *answer_lines(build.write_tables(job.results))]))


def write_tables(job: Job) -> None:
    _store_tables(job)
    shutil.rmtree(_files(job).executed, ignore_errors=True)
    write_atomic(_files(job).marker, "")


def run_notebook(job: Job, name: str) -> None:
    write_files(_files(job).executed, build.run_notebook(job.results, job.results.report_dir, name, job.say))


def write_site(job: Job, extent: str) -> None:
    """A rule's job asks for the `whole` site, because Snakemake puts back the last index.html if it fails."""
    files, folder = _files(job), job.results.report_dir
    try:
        build.write_site(job.results, folder, job.say, files.executed, only_whole=extent == "whole")
    except DayzeroError:
        # After a mistake in the author's text, the rest is written. The next run must not take it as done.
        if files.report_is_whole():
            files.marker.unlink(missing_ok=True)
        raise
    job.say(f"wrote {folder / 'index.html'}")


def report_failed_run(job: Job) -> None:
    """Build the whole report in one process, because Snakemake runs no job after a failed one."""
    _store_tables(job)
    build.build_report(job.results, job.results.report_dir, job.say)
    job.say(f"wrote {job.results.report_dir / 'index.html'}, which tells what failed")
