"""The command behind every rule: python -m dayzero.pipeline.job TICKET LOG VERB [DEPLOYMENT [WHAT [ROUND]]].

Each verb imports only what it needs, because this runs once for every round.
"""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from dayzero.errors import DayzeroError
from dayzero.pipeline import measuring
from dayzero.pipeline.manifest import store_manifest
from dayzero.pipeline.ticket import THREAD_VARIABLES, Ticket
from dayzero.processes import die_with_parent
from dayzero.progress import Say
from dayzero.records.layout import Results
from dayzero.records.starts import StartRecord
from dayzero.redaction import mask_values
from dayzero.serving import lease
from dayzero.study.deployments import Deployment
from dayzero.study.schema import server_key


def _prepare(ticket: Ticket, deployment: Deployment, step: str, say: Say) -> None:
    from dayzero.probes.run import check_waivers
    from dayzero.serving.preparation import prepare_engine, prepare_weights

    try:
        if step == "weights":
            prepare_weights(ticket.study, deployment, say)
        else:
            check_waivers(deployment)
            prepare_engine(ticket.study, deployment, say)
            if deployment.check_groups():
                from dayzero.checks.run import prepare_groups

                prepare_groups(ticket.study, deployment, say)
    except (DayzeroError, OSError) as error:
        # The report learns from this why the deployment has no results.
        failed = StartRecord.begin(ticket.run, server_key(deployment))
        failed = failed.model_copy(update={"error": mask_values(str(error), deployment.secrets())})
        failed.write(Results.of(ticket.study.study).start_dir(deployment.name, failed.id) / "start.json")
        raise


def _report(ticket: Ticket, say: Say) -> None:
    from dayzero.analysis.report import build_report

    lease.finish()
    store_manifest(ticket.study, ticket.text, ticket.overrides)
    results = Results.of(ticket.study.study)
    build_report(results, results.report_dir, say)


def _perform(ticket: Ticket, words: list[str], say: Say) -> None:
    deployments = ticket.study.deployments
    match words:
        case ["weights" | "engine" as step, name]:
            _prepare(ticket, deployments[name], step, say)
        case ["gate", name]:
            measuring.require_gates(ticket, deployments[name])
        case ["checks", name, group]:
            measuring.run_checks(ticket, deployments[name], group, say)
        case ["round", name, case, number]:
            measuring.run_round(ticket, deployments[name], case, int(number), say)
        case _:
            _report(ticket, say)


def main() -> int:
    die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    ticket_file, log, *words = sys.argv[1:]
    try:
        ticket = Ticket.model_validate_json(Path(ticket_file).read_bytes())
    except FileNotFoundError:
        sys.exit("this job's run has ended or never began; with --no-hooks, no run can begin")
    if not ticket.owner.alive():
        return 1
    for name in THREAD_VARIABLES:
        os.environ.pop(name, None)
    os.environ.update(ticket.threads)
    who = words[1] if words[1:] else words[0]
    secrets = ticket.study.deployments[who].secrets() if words[1:] else set()

    def say(text: str) -> None:
        line = f"[{who}] {mask_values(text, secrets)}\n"
        sys.stderr.write(line)
        with suppress(OSError), Path(log).open("a", encoding="utf-8") as file:
            file.write(line)

    try:
        _perform(ticket, words, say)
    except (DayzeroError, OSError) as error:
        say(f"failed: {error}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
