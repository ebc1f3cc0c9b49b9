"""`dayzero status`: each case's state and figures so far, why work failed, and the time left."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from dayzero.analysis.results import Stat
from dayzero.cli.results import DEFAULT_FILES
from dayzero.judging.comparing_groups import COMPARING_GROUPS
from dayzero.pipeline.estimate import estimate, work_ahead
from dayzero.pipeline.progress_lines import GOAL_WORDS, against_goal, capacity_text, tally
from dayzero.pipeline.run import runs_under_way
from dayzero.pipeline.screening import summary
from dayzero.pipeline.tasks import Task, Work, ask_running_servers, work_of
from dayzero.pipeline.why_again import why_again
from dayzero.records.checks import CheckResult
from dayzero.report.export.folder import ReportFolder
from dayzero.report.terminal import HEADLINE, aligned
from dayzero.rules.check_gates import unmet
from dayzero.rules.goal import Load
from dayzero.serving.lease import held
from dayzero.study.reader import read_study
from dayzero.wording import grouped, listing, printable


def status(
    study: Annotated[Path | None, typer.Argument(help="By default study.yaml or config/config.yaml.")] = None,
) -> None:
    """Show the medians of the rounds so far, what failed or is stale and why, and the time left."""
    read = read_study(study or next(filter(Path.exists, DEFAULT_FILES), DEFAULT_FILES[0]), to_run=False)
    answers = ask_running_servers(read, read.deployments)
    standing = _Standing(work_of(read, answers=answers), runs_under_way())
    typer.echo(printable("\n".join([*standing.table(), *standing.remarks()])))


class _Standing:
    """`running` has the ids of the runs that are under way."""

    def __init__(self, work: Work, running: set[str]) -> None:
        self.work, self.study, self.running = work, work.study, running
        self._tasks = grouped(work.wanted, lambda task: task.deployment)
        plans = list(work.plans.values())
        self._compared = [group.open(work.results, plans) for group in COMPARING_GROUPS.values()]
        self._blocks: dict[str, str] = {}
        """For each deployment whose remaining work was not run, the failure that kept it back."""
        self._starting: dict[str, str] = {}
        """What is said of each deployment whose last start has neither failed nor become ready."""
        for name in self.study.deployments:
            self._read_last_start(name)
            if name not in self._blocks and (cause := self._failed_gate(name)):
                self._blocks[name] = cause
        self.states = {task.name: self._state(task) for task in work.wanted}
        """Done, running, failed, stale or pending. What a failed start or gate kept back has failed too."""

    def table(self) -> list[str]:
        """A row for each case and group of checks, with the medians of the valid rounds so far."""
        rows = []
        for name in self.study.deployments:
            for label, tasks in grouped(self._tasks.get(name, []), lambda task: task.label).items():
                cells = self._case_cells(tasks) if tasks[0].round else self._checks_cells(tasks)
                rows.append((name, label, tally(self.states[task.name] for task in tasks), *cells))
        has_figures = any(figures for *_, figures, _ in rows)
        return aligned([("deployment", "case", "rounds", HEADLINE.header if has_figures else "", ""), *rows])

    def remarks(self) -> Iterator[str]:
        """The lines under the table. Tasks that failed for one cause share a line."""
        failed = (task for task in self.work.wanted if task.state == self.states[task.name] == "failed")
        for cause, tasks in grouped(failed, _own_cause).items():
            yield f"{listing((task.name for task in tasks), 3)}: {cause}"
        yield from (f"{name}: {remark}" for name, remark in (self._starting | self._blocks).items())
        yield from why_again(self.work, self.work.wanted)
        if decisions := self.work.screening.decisions:
            yield from (f"{name}: {summary(decision)}" for name, decision in decisions.items())
            yield f"screening: {tally(decision.status for decision in decisions.values())}"
        report = ReportFolder(self.work.results.report_dir)
        if report.is_outdated and not self.running:
            yield f"{report.path} is older than the results; `dayzero report` builds it"
        counts = Counter(self.states.values())
        pending = counts["pending"] + counts["stale"]
        totals = f"{self.study.study}: {counts['done']} done, {counts['failed']} failed, {pending} pending"
        yield totals + (f", {counts['running']} running" if counts["running"] else "")
        # The rest of the run that is under way, or else the next run, which tries failed work again.
        left = [task for task in self.work.wanted if task.needs_server]
        if self.running:
            left = [task for task in left if self.states[task.name] != "failed"]
        starts, items = work_ahead(self.work, left, self.study.deployments)
        if items:
            starts = starts[1:] if counts["running"] else starts
            # A fit would take CPU time from a round that is being measured.
            yield f"time left: {estimate(self.study, starts, items, predicts=False)}"
        if hold := held():
            yield f"`dayzero up` holds {hold.deployment} of {hold.study}"

    def _state(self, task: Task) -> str:
        if not task.needs_server:
            return "done" if task.state == "done" or task.carried_over else "pending"
        attempts = task.slot.attempts() if self.running else []
        # An attempt is stored as interrupted until it ends.
        if attempts and attempts[-1].run in self.running and attempts[-1].has("interrupted"):
            return "running"
        return "failed" if task.deployment in self._blocks else task.state

    def _read_last_start(self, name: str) -> None:
        results = self.work.results
        start = next(reversed(results.starts(name)), None)
        if not (start and start.error and start.key == results.server_key(self.study.deployments[name])):
            return
        will_be_tried_again = self.running and start.run not in self.running
        if start.was_interrupted:
            self._starting[name] = "starting" if start.run in self.running else start.error
        elif name in self._tasks and not will_be_tried_again:
            self._blocks[name] = start.error.splitlines()[0]

    def _failed_gate(self, name: str) -> str | None:
        deployment, tasks = self.study.deployments[name], self._tasks.get(name, [])
        gates = [task for task in tasks if not task.round and task.subject in deployment.gate_groups()]
        if not any(task.needs_server for task in tasks) or any(gate.needs_server for gate in gates):
            return None
        reasons = unmet(deployment.gates, self._results(gates))
        return next((note.text.splitlines()[0] for note in reasons if note.code == "gate_failed"), None)

    def _results(self, tasks: Sequence[Task]) -> list[CheckResult]:
        """The results of some groups of checks on one deployment."""
        results = [result for task in tasks if (record := task.slot.accepted()) for result in record.results]
        for stored in self._compared if results else []:
            results = stored.judged(tasks[0].deployment, results)
        return results

    def _case_cells(self, tasks: Sequence[Task]) -> tuple[str, str]:
        """The medians of one case's rounds, and what they show."""
        done = {task.slot.folder(one.attempt): one for task in tasks if (one := task.slot.accepted())}
        if not done:
            return "", ""
        plan = self.work.plans[tasks[0].deployment]
        case = next(case for case in plan.cases if case.name == tasks[0].subject)
        judged = (against_goal(self.study.goal, case, record, folder) for folder, record in done.items())
        words = []
        if case.kind == "slo":
            words.append(capacity_text(min(one.metrics.get("slo_max_rate") or 0 for one in done.values())))
        elif readings := list(filter(None, judged)):
            words.append(GOAL_WORDS[Load(readings).worst.outcome])
        if any(record.doubts for record in done.values()) and "doubt" not in "".join(words):
            words.append("in doubt")
        stats = {key: Stat.of(record.metrics.get(key) for record in done.values()) for key in HEADLINE.titles}
        return HEADLINE.row({key: stat.median for key, stat in stats.items() if stat}), ", ".join(words)

    def _checks_cells(self, tasks: Sequence[Task]) -> tuple[str, str]:
        results = self._results(tasks)
        counts = tally(result.status for result in results)
        failed = listing((result.check for result in results if result.status in ("fail", "error")), 2)
        return "", f"{counts} ({failed})" if failed else counts


def _own_cause(task: Task) -> str:
    problems = task.slot.current()[-1].problems
    return problems[0].text.splitlines()[0] if problems else "not valid"
