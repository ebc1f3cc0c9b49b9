"""`init` and `status`."""

from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from dayzero.errors import DayzeroError
from dayzero.files import bundled
from dayzero.pipeline.tasks import Task, tasks_of
from dayzero.records.layout import Results
from dayzero.serving.lease import held
from dayzero.study.reader import read_study
from dayzero.study.schema import Study, server_key

STARTER = Path("study.yaml")


def init(
    path: Annotated[Path, typer.Argument()] = STARTER,
    quickstart: Annotated[
        bool, typer.Option("--quickstart", help="Write the study that needs no GPU.")
    ] = False,
) -> None:
    """Write a starter study: your model, one GPU, vLLM against SGLang."""
    file = path if path.suffix in (".yaml", ".yml") else path / STARTER
    if file.exists():
        raise DayzeroError(f"{file} exists; give another name")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(bundled("config/config.yaml" if quickstart else "config/starter.yaml").read_bytes())
    typer.echo(f"Wrote {file}. Edit it, see `dayzero plan {file}`, then `dayzero run {file}`.")


def status(
    study: Annotated[Path | None, typer.Argument(help="By default study.yaml or config/config.yaml.")] = None,
) -> None:
    """Show what is done, failed and pending, and why it failed."""
    read = read_study(study or next(filter(Path.exists, (STARTER, Path("config/config.yaml"))), STARTER))
    tasks = tasks_of(read)
    table = Table("deployment", "case or checks", "rounds", box=None, pad_edge=False)
    for deployment in read.deployments:
        own = [task for task in tasks if task.deployment == deployment]
        order = list(dict.fromkeys((task.subject, not task.round) for task in own))
        own.sort(key=lambda task: order.index((task.subject, not task.round)))
        for (subject, is_check), group in groupby(own, lambda task: (task.subject, not task.round)):
            table.add_row(
                deployment, f"{subject} checks" if is_check else subject, " ".join(map(_word, group))
            )
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(table)
    for line in _reasons(read, tasks):
        console.print(line, soft_wrap=True)
    counts = Counter(task.state for task in tasks)
    pending = len(tasks) - counts["done"] - counts["failed"]
    console.print(f"{read.study}: {counts['done']} done, {counts['failed']} failed, {pending} pending")
    if hold := held():
        console.print(f"`dayzero up` holds {hold.deployment} of {hold.study}")


def _word(task: Task) -> str:
    return "pending" if task.state == "restorable" else task.state


def _reasons(study: Study, tasks: list[Task]) -> list[str]:
    reasons = [
        f"{task.name}: {problem.splitlines()[0]}"
        for task in tasks
        if task.state == "failed"
        for problem in [each for each in task.slot.attempts() if task.slot.is_current(each)][-1].problems[:1]
    ]
    for name, deployment in study.deployments.items():
        for start in Results.of(study.study).starts(name)[-1:]:
            if start.error and start.key == server_key(deployment):
                reasons.append(f"{name}: {start.error.splitlines()[0]}")
    return reasons
