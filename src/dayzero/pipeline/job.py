"""The command behind every rule.

    python -m dayzero.pipeline.job CONTEXT_FILE LOG MODULE:FUNCTION LABEL [WORD ...]

It calls that function of this package with the `Job` and the words. Only that module is imported, because
this runs once for every round.
"""

import os
import signal
import sys
from pathlib import Path
from pkgutil import resolve_name

from dayzero.errors import DayzeroError
from dayzero.garbage import collect_rarely
from dayzero.processes import die_with_parent


def main() -> int:
    die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    collect_rarely()
    from dayzero.pipeline.run_context import THREAD_VARIABLES, Job, RunContext

    context_file, log, function, label, *words = sys.argv[1:]
    try:
        context = RunContext.model_validate_json(Path(context_file).read_bytes())
    except FileNotFoundError:
        sys.exit("this job's run has ended or never began; with --no-hooks, no run can begin")
    if not context.owner.alive():
        return 1
    for name in THREAD_VARIABLES:
        os.environ.pop(name, None)
    os.environ.update(context.threads)
    job = Job(context, label, Path(log))
    try:
        resolve_name(f"dayzero.pipeline.{function}")(job, *words)
    except (DayzeroError, OSError) as error:
        job.say(f"failed: {error}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
