"""One run of a study: what is left to do, in which order, and what comes before and after the jobs.

Whether a result is stale is decided here from the records, never from Snakemake's metadata, so that
results can be copied to another machine and a killed run leaves no wrong state behind.
"""

import fnmatch
import os
import shutil
import signal
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import psutil

from dayzero.errors import DayzeroError
from dayzero.files import require_replaceable, try_lock, write_atomic
from dayzero.pipeline.earlier import move_renamed
from dayzero.pipeline.manifest import store_manifest
from dayzero.pipeline.report_files import ReportFiles
from dayzero.pipeline.run_context import RunContext, thread_variables
from dayzero.pipeline.source import StudySource
from dayzero.pipeline.tasks import Task, ask_running_servers, awaited_scorings, restore_screening, work_of
from dayzero.pipeline.why_again import why_again
from dayzero.processes import Identity, wait_until
from dayzero.records.layout import ResultsDir
from dayzero.records.manifest import Manifest
from dayzero.serving import lease, nodes
from dayzero.serving.lease import ALLOCATION, private_file
from dayzero.serving.observing import observe, present

STATE = Path(".dayzero")
ALLOCATIONS_LOCK = STATE / "allocations.lock"
"""Shared by the Slurm allocations that work in this folder."""
TRIGGER = str(STATE / f"stale{os.environ.get(ALLOCATION, '')}")
"""A file that is newer than every output. As an input, it makes Snakemake run the job."""
_Turns = dict[tuple[str, int], list[int]]
"""For a deployment and a turn, the priorities of the tasks that its start serves."""


def lock_folder() -> None:
    """Keep other runs out until this process ends. Snakemake's own lock would survive kill -9."""
    STATE.mkdir(exist_ok=True)
    if not try_lock(os.open(STATE / "run.lock", os.O_RDWR | os.O_CREAT, 0o644)):
        raise DayzeroError("another run is under way in this folder; wait for it to end, or stop it")


@dataclass
class Run:
    """Answers the workflow's questions about tasks, and does the work before and after the jobs.

    Two keys of `config` are read here. `only` narrows the run to some tasks (see `tasks.select`). `redo` does
    the same, and also accepts no earlier attempt for them. `forces` says whether Snakemake is to make an
    output again.
    """

    source: StudySource
    config: Mapping[str, Any]
    forces: Callable[[str], bool]
    starts_servers = True

    def __post_init__(self) -> None:
        self.study = self.source.study
        self.report = ReportFiles(self.study, self.source.text, self.source.overrides)
        self.results = ResultsDir.of(self.study.study)
        self.id = os.urandom(6).hex()
        self.markers = STATE / "runs" / self.id
        self.context_file = private_file(f".{self.id}.context")
        self.stop_signal = 0
        self._redo = "redo" in self.config
        self._observed: dict[str, dict[str, str]] = {}
        self._to_measure: set[str] = set()
        """The outputs of Snakemake's jobs that need a server. Known once the run begins."""

        self._pattern = str(self.config.get("redo") or self.config.get("only") or "*")
        named = fnmatch.filter(self.study.deployments, self._pattern.strip("/").partition("/")[0])
        self._answers = ask_running_servers(self.study, named)
        self._work = work_of(self.study, self._pattern, self._answers, redo=self._redo)
        self.to_screen = self._work.to_screen
        self._awaits_screening = bool(self.to_screen)
        self._order_tasks()

    def _order_tasks(self) -> None:
        # A held server's deployment goes first, since no other can start while it is up.
        first = held.deployment if (held := lease.held()) else None
        ordered = sorted(self._work.tasks, key=lambda task: task.deployment != first)
        self.tasks = {task.output: task for task in ordered}
        # Between two tasks there is room for the end of one start and the beginning of the next.
        self.priorities = {path: 3 * rank for rank, path in enumerate(reversed(self.tasks), 1)}
        undecided = self._work.screening.decisions if self._awaits_screening else {}
        wanted = {task.output for task in self._work.wanted if task.deployment not in undecided}
        self.wanted = [task for task in ordered if task.output in wanted]
        self._wanted_turns = cache(self._find_wanted_turns)  # what is forced is not known yet

    def plan_finalists(self) -> None:
        """Add the finalists' tasks to a run whose screening has ended."""
        self._awaits_screening = False
        self._work = work_of(self.study, self._pattern, self._answers)
        self._order_tasks()

    @property
    def is_forced(self) -> bool:
        return self._redo or any(map(self.forces, self.tasks))

    def place_in_screening(self, deployment: str) -> int:
        return list(self.to_screen).index(deployment) if deployment in self.to_screen else 0

    def screen_inputs(self, deployment: str) -> list[str]:
        """List what a screening job waits for.

        A candidate uses its recipe's weights, image and environment. It is probed when it starts.
        """
        # The scoring of its gates' references, unless an earlier screening job does that.
        scorings = self.reference_inputs(deployment)
        outside = [path for path in scorings if not self.tasks[path].is_gate_of(self._work.screening)]
        return [self.marker(self._recipe_of(deployment), "probe"), *outside]

    def finalists_inputs(self) -> list[str]:
        """List what the choice of the finalists waits for.

        Snakemake does not check whether the tables are out of date until this checkpoint has run. Without the
        trigger, it would find nothing to do in a study that already has a report.
        """
        return [*(self.marker(name, "screen") for name in self.to_screen), TRIGGER]

    def _recipe_of(self, deployment: str) -> str:
        return self.study.deployments[deployment].recipe or deployment

    def measurements(self) -> list[str]:
        """List the output of each wanted task, and the end of each turn that they need."""
        ends = (self.marker(deployment, f"telemetry{turn}") for deployment, turn in self._wanted_turns())
        return [*(task.output for task in self.wanted), *ends]

    def _is_served(self, task: Task) -> bool:
        """Whether the task's job, if it gets one, uses a server."""
        is_redone = (self._redo or task.state == "done") and self.forces(task.output)
        return self.starts_servers and (task.needs_server or is_redone)

    def _find_wanted_turns(self) -> _Turns:
        gated = {task.deployment for task in self.wanted if self._awaits_gate(task)}
        awaited = [self.tasks[path] for name in sorted(gated) for path in self.gate_inputs(name)]
        return self._turns_of([*self.wanted, *awaited])

    def _awaits_gate(self, task: Task) -> bool:
        return bool(task.needs_server and task.round and self.study.deployments[task.deployment].gates)

    def _turns_of(self, tasks: Iterable[Task]) -> _Turns:
        turns: _Turns = {}
        for task in filter(self._is_served, tasks):
            turns.setdefault((task.deployment, task.turn), []).append(self.priorities[task.output])
        return turns

    def turn_priorities(self, deployment: str, turn: int) -> list[int]:
        """The priorities of the tasks that a turn serves. A target may name a task that is not wanted."""
        key = deployment, turn
        return self._wanted_turns().get(key) or self._turns_of(self.tasks.values()).get(key, [1])

    def unfinished_deployments(self) -> list[str]:
        measured = [task.deployment for task in self.wanted if task.needs_server]
        return list(dict.fromkeys([*map(self._recipe_of, self.to_screen), *measured]))

    def marker(self, deployment: str, step: str) -> str:
        return str(self.markers / deployment / step)

    def inputs(self, output: str) -> list[str]:
        """List a task's input files.

        A finished task has none unless it is forced, so nothing upstream can make Snakemake redo it.
        """
        if not (task := self.tasks.get(output)):
            raise DayzeroError(f"{output} is not part of the study; `dayzero status` lists what is")
        inputs = [TRIGGER] if task.state != "done" and task.slot.path.exists() else []
        if self._is_served(task):
            inputs.append(self.marker(task.deployment, f"server{task.turn}"))
        if self._awaits_gate(task):
            inputs.append(self.marker(task.deployment, "gate"))
        return inputs

    def table_inputs(self) -> list[str]:
        """List the tables' inputs. Snakemake alone would not notice a deleted round or an edited study."""
        is_current = all(task.state == "done" for task in self.wanted) and self.report.tables_are_current()
        return self.measurements() if is_current else [*self.measurements(), TRIGGER]

    def site_inputs(self) -> list[str]:
        """List the pages' inputs. Snakemake alone would take the report that a failed build left for new."""
        inputs = [str(file) for file in self.report.notebooks]
        return inputs if self.report.report_is_whole() else [*inputs, TRIGGER]

    def renew_trigger(self) -> None:
        write_atomic(Path(TRIGGER), self.id)

    def gate_inputs(self, deployment: str) -> list[str]:
        groups = self.study.deployments[deployment].gate_groups()
        own = ((path, task) for path, task in self.tasks.items() if task.deployment == deployment)
        paths = [path for path, task in own if not task.round and task.subject in groups]
        return paths + self.reference_inputs(deployment)

    def reference_inputs(self, deployment: str) -> list[str]:
        """The scoring that its gates wait for. Under Slurm, that has an allocation of its own."""
        awaited = {} if ALLOCATION in os.environ else awaited_scorings(self.study, deployment)
        return [path for path, task in self.tasks.items() if task.name in awaited]

    def begin(self, pending: Collection[str]) -> None:
        """Lock the folder, check that the run can start, and write the jobs' inputs. A dry run skips this.

        `pending` holds the outputs of the jobs that Snakemake is about to run.
        """
        if ALLOCATION not in os.environ:  # in an allocation, the submitting run holds the lock
            lock_folder()
            shutil.rmtree(self.markers.parent, ignore_errors=True)
            _wait_for_earlier_allocations()
        earlier = Manifest.read_if_whole(self.results.manifest_file)
        if earlier and earlier.imported:
            raise DayzeroError(f"{self.results.folder} holds imported results; give this study another name")
        unfinished = [task.slot.path for task in self.wanted if task.state != "done"]
        derived = [*self.report.tables, *self.report.pages]
        for output in [*unfinished, *map(Path, self.tasks.keys() & pending), *derived]:
            require_replaceable(output)  # before Snakemake deletes or copies it
        for name in self.unfinished_deployments():
            self.study.deployments[name].endpoint()  # fails now if a variable that it reads is not set
        if self.starts_servers:
            for name in {*(task.deployment for task in self._served_among(pending)), *self.to_screen}:
                nodes.require_allocation(self.study.deployments[name])
        for file in _context_files():
            file.unlink()
        self._observed = {name: present(observe(own)) for name, own in self.study.deployments.items()}
        for signal_number in signal.SIGINT, signal.SIGTERM:
            if callable(snakemake_handler := signal.getsignal(signal_number)):
                signal.signal(signal_number, partial(self._interrupt, snakemake_handler))
        self.write_job_inputs(pending)

    def _served_among(self, pending: Collection[str]) -> list[Task]:
        return [task for path, task in self.tasks.items() if path in pending and self._is_served(task)]

    def write_job_inputs(self, pending: Collection[str]) -> None:
        """Write what the jobs need to know: when the run begins, and again once the finalists are known."""
        served = self._served_among(pending)
        self._to_measure |= {task.output for task in served}
        restorable = self._keep_earlier_results()
        context = RunContext(
            run=self.id,
            owner=Identity.own(),
            study=self.study,
            text=self.source.text,
            overrides=self.source.overrides,
            threads=thread_variables(),
            restore={} if self._redo else restorable,
            observed=self._observed,
            to_screen=self.to_screen,
            plan=served,
            markers=self.markers,
        )
        write_atomic(self.context_file, context.model_dump_json(exclude_defaults=True))
        store_manifest(self.study, context.text, context.overrides)

    def _keep_earlier_results(self) -> dict[str, int]:
        """Keep the earlier results that still count. Returns the attempt to restore for each such output."""
        if ALLOCATION not in os.environ:
            move_renamed(self.study)
            restore_screening(self._work)
        wanted = set(self.measurements())
        restorable = {}
        for path, task in self.tasks.items():
            if task.state == "stale" and path in self._to_measure:
                task.slot.keep_copy()
            elif task.state == "restorable" and (earlier := task.slot.accepted() or task.slot.restorable()):
                restorable[path] = earlier.attempt
                if path not in wanted and (task.carried_over or task.slot.path.exists()):
                    task.slot.accept(earlier.attempt)  # no job will bring its copy up to date
                elif path in wanted and not self._redo:
                    task.slot.keep_copy()  # its job may be stopped before it writes the new copy
        return restorable

    def gone_stale(self) -> list[str]:
        """After the jobs: say which results a server start or an edit of a file has made stale meanwhile."""
        if not self._to_measure:
            return []
        had_result = {task.output for task in self.wanted if not task.needs_server} | self._to_measure
        now = work_of(self.study)
        stale = [task for task in now.wanted if task.state == "stale" and task.output in had_result]
        if not stale and self._pattern == "*" and not self._awaits_screening:
            # A stale screening round may reopen the choice of the finalists.
            reopened = {decision.deployment for decision in now.screening.with_status("pending")}
            reopened |= {task.deployment for task in now.wanted if not task.is_due(self._work.screening)}
            stale = [task for task in now.tasks if task.deployment in reopened and task.needs_server]
        return list(why_again(now, stale)) or [f"{task.name} has become stale" for task in stale[:1]]

    def end(self) -> None:
        lease.finish()
        self.context_file.unlink(missing_ok=True)
        shutil.rmtree(self.markers, ignore_errors=True)

    def _interrupt(self, snakemake_handler: Callable[..., object], signal_number: int, frame: object) -> None:
        """Stop the running job. Snakemake would wait for it, and it may be a 25-minute load or a soak."""
        self.stop_signal = signal_number
        for child in psutil.Process().children():
            with suppress(psutil.NoSuchProcess):
                if str(self.context_file) in " ".join(child.cmdline()):
                    child.terminate()
        snakemake_handler(signal_number, frame)


def _context_files() -> list[Path]:
    pattern = private_file(".*.context")
    return list(pattern.parent.glob(pattern.name))


def _wait_for_earlier_allocations() -> None:
    """Wait until no Slurm allocation of an earlier run works in this folder.

    The allocations of a killed run are being cancelled, unless the host that submitted them went down too.
    """
    with suppress(FileNotFoundError), ALLOCATIONS_LOCK.open("r+b") as lock:
        if not wait_until(lambda: try_lock(lock.fileno()), 90):
            raise DayzeroError("a Slurm job of an earlier run still works in this folder; wait or scancel it")


def runs_under_way() -> set[str]:
    """The ids of the run that works in this folder now, and of its Slurm allocations."""
    for file in _context_files():
        with suppress(OSError, ValueError):
            if RunContext.model_validate_json(file.read_bytes()).owner.alive():
                return {folder.name for folder in (STATE / "runs").iterdir()}
    return set()
