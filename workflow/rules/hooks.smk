# What happens before the first job and after the last, and what the console shows between them.
import atexit
import logging
import signal
import subprocess
import time
from contextlib import chdir, suppress

from snakemake_interface_logger_plugins.common import LogEvent

from dayzero.pipeline.launching import STALE_STATUS
from dayzero.serving.lease import ALLOCATION


def is_worth_showing(record):
    """Filter the console. Our jobs print their own progress and failures."""
    if not RUN.stop_signal and repr(signal.SIGINT) in str(record.msg):
        time.sleep(2)  # Ctrl-C can end a job before our own handler has had its turn
    if RUN.stop_signal:
        return False
    # On Slurm, only Snakemake knows the state of the allocations.
    if SLURM or IS_VERBOSE:
        return True
    event = getattr(record, "event", None)
    if event == LogEvent.JOB_ERROR:
        print(f"Error in rule {record.rule_name}; its log is {', '.join(record.log)}", file=sys.stderr)
        return False
    # With this status, the job has said why it failed.
    if str(record.msg).rstrip().endswith("returned non-zero exit status 1."):
        return False
    return record.levelno > logging.INFO or event == LogEvent.SHELLCMD


def show_answer(folder):
    with chdir(folder):  # Snakemake has left its --directory by now
        if answer := RUN.report.current_answer():
            print(f"\n{answer}")


def show_answer_last():
    """Print the answer after Snakemake's own last words."""
    if runs_jobs() and not (IS_MODULE or IS_SUBMITTED_JOB or ALLOCATION in os.environ):
        once("answer", lambda: atexit.register(show_answer, Path.cwd()))


def prepare_graph():
    if not RUN.is_forced and all(task.state == "done" for task in RUN.wanted):
        show_answer_last()  # with nothing to be done, Snakemake calls no hook
    RUN.renew_trigger()
    remove_metadata([*RUN.tasks, *TABLES, *NOTEBOOKS, *REPORT_FILES])
    if IS_MODULE:
        prepend_hooks(begin_run, end_successful_run, end_failed_run)
    if is_packing_report():
        # Our profile keeps no metadata, and Snakemake would warn of that once for every round.
        filter_console(lambda record: not str(record.msg).startswith("Missing metadata for file"))


once("hooks", lambda: before_graph(prepare_graph))


@plain_errors()
def begin_run():
    RUN.begin(pending_outputs())
    around_checkpoint(
        FINALISTS,
        before=plain_errors()(RUN.plan_finalists),
        after=plain_errors()(lambda: RUN.write_job_inputs(pending_outputs())),
    )
    if not SLURM:
        remove_default_rate_limit()
    elif slurm.lacks_accounting():
        ask_squeue_for_status()
    if not IS_MODULE:  # an importing workflow owns its console
        filter_console(is_worth_showing)


@plain_errors()
def end_successful_run():
    """End the run, and fail if it found that earlier rounds are stale.

    Only a start shows the engine's version, so the planning cannot always know that.
    """
    RUN.end()
    if reasons := RUN.gone_stale():
        print(*reasons, "No table has them. Run the study again to measure them.", sep="\n", file=sys.stderr)
        # The same command would measure again what it forces, so `dayzero run` must not repeat it.
        sys.exit(1 if RUN.is_forced else STALE_STATUS)
    show_answer_last()


def job_after_failure():
    """Choose the job that reports a failed run, or None. Snakemake itself runs no job after a failure."""
    pending = pending_outputs()
    if str(TABLES[0]) in pending:
        return "reporting:report_failed_run report"
    # If only the author's text or notebook failed, the rest can still be written.
    authors = RUN.study.report.notebook_names
    ours_ran = all(file.exists() for file in NOTEBOOKS if file.stem not in authors)
    return "reporting:write_site report rest" if ours_ran and str(REPORT_FILES[0]) in pending else None


def end_failed_run():
    with suppress(KeyboardInterrupt):
        try:
            if not RUN.stop_signal and (words := job_after_failure()):
                LOGS.mkdir(parents=True, exist_ok=True)
                subprocess.run(f"{JOB} {LOGS}/report.log {words}", shell=True)
        finally:
            RUN.end()
    if RUN.stop_signal:
        how = "run the study without forcing anything" if RUN.is_forced else "give the same command again"
        print(f"\nStopped. Every finished round is kept. To go on, {how}.", file=sys.stderr)
        if not IS_MODULE:  # its own hook comes next
            sys.exit(128 + RUN.stop_signal)
    else:
        show_answer_last()
