"""Says why rounds and checks that have results will be measured again."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from dayzero.judging.slots import Slots
from dayzero.pipeline.tasks import Task, Work
from dayzero.records.base import Attempt
from dayzero.records.history import behind_key
from dayzero.records.manifest import Manifest, PlannedDeployment
from dayzero.wording import grouped


def why_again(work: Work, tasks: list[Task]) -> Iterator[str]:
    """A line for each group of these tasks that is measured again for the same reason."""
    for (deployment, changes), subjects in changes_of(work, tasks).items():
        reason = f"because this has changed: {', '.join(changes)}"
        yield f"{deployment}: {', '.join(subjects)} will be measured again, {reason}"
    folder, keys = work.results.folder, _case_keys(work.plans.values())
    # A study without results may have been renamed.
    for file in [] if folder.exists() else sorted(folder.parent.glob("*/manifest.json")):
        manifest = Manifest.read_if_whole(file)
        if keys and manifest and _case_keys(manifest.deployments) == keys:
            yield f"{file.parent} has these deployments and cases; to keep its rounds, rename it {folder}"


def changes_of(work: Work, tasks: list[Task]) -> dict[tuple[str, tuple[str, ...]], list[str]]:
    """The cases and checks that are measured again, by their deployment and what has changed."""
    found, unfinished = {}, (task for task in tasks if task.needs_server)
    for name, due in grouped(unfinished, lambda task: task.deployment).items():
        for changes, alike in grouped(due, _Stored(work, name).changes).items():
            if changes:
                found[name, changes] = list(dict.fromkeys(task.label for task in alike))
    return found


class _Stored:
    """A deployment's stored results, beside its present plan."""

    def __init__(self, work: Work, name: str) -> None:
        self.results, self.plan, seed = work.results, work.plans[name], work.study.deployments[name].seed
        self.history, self.slots = self.results.history(name), Slots(self.results, self.plan)
        self.folder = self.results.deployment_dir(name)
        self.behind_keys = {case.name: behind_key(self.plan, case, seed) for case in self.plan.cases}

    def changes(self, task: Task) -> tuple[str, ...]:
        if task.state == "pending" and task.round:
            return self._new_name(task)
        copy = task.slot.kind.read_if_whole(self.folder / task.slot.path.parent.name / task.slot.path.name)
        if task.state != "stale" or not copy:
            return ()
        if task.slot.is_current(copy):
            return ("starts" if task.round and copy.valid else "its stored files",)
        pins = [f"the digest of {name}" for name, pin in task.slot.pins.items() if copy.pins.get(name) != pin]
        settings = self._settings(task, copy) if copy.key != task.slot.key else []
        return (*settings, *pins, *self.slots.changed_starts.get(copy.start, []))

    def _settings(self, task: Task, copy: Attempt) -> list[str]:
        if not task.round:
            starts = self.results.starts(self.plan.name)
            server = next((start.key for start in starts if start.id == copy.start), self.plan.server_key)
            return self._of_server(server) or ["the settings of these checks, seed or extra_body"]
        if not (earlier := self.history.keys.get(copy.key)):
            return ["its settings"]
        found = self._of_server(str(earlier["server"])) + self._of_case(earlier, task)
        return found or ["seed, or a secret in extra_body"]

    def _of_server(self, key: str) -> list[str]:
        if key == self.plan.server_key:
            return []
        now = self.history.including(self.plan).servers[self.plan.server_key]
        return list(_differences(self.history.servers.get(key, now), now)) or ["the server's settings"]

    def _of_case(self, earlier: Mapping[str, Any], task: Task) -> list[str]:
        now = self.behind_keys[task.subject]
        # The seed is not known for results of an earlier release.
        ignored = ["server", "name", *(["seed"] if earlier["seed"] is None else [])]
        return list(_differences({**earlier, **{name: now[name] for name in ignored}}, now))

    def _new_name(self, task: Task) -> tuple[str, ...]:
        """Find a case that had these settings and this round, under a name that the study no longer has."""
        for earlier in self.history.keys.values():
            name = str(earlier["name"])
            is_gone = name not in self.behind_keys and earlier["server"] == self.plan.server_key
            copy = self.folder / name / task.slot.path.name
            if is_gone and copy.exists() and not self._of_case(earlier, task):
                return (f"its name (it was {name}), from which its prompts are drawn",)
        return ()


def _differences(earlier: Mapping[str, Any], now: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Name the settings that differ. Only numbers are shown, as other values may be long."""
    for name in dict.fromkeys([*now, *earlier]):
        old, new = earlier.get(name), now.get(name)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _differences(old, new, f"{prefix}{name}.")
        elif old != new:
            are_numbers = isinstance(old, int | float) and isinstance(new, int | float)
            yield prefix + name + (f" ({old} to {new})" if are_numbers else "")


def _case_keys(plans: Iterable[PlannedDeployment]) -> set[tuple[str, str]]:
    return {(case.name, case.key) for plan in plans for case in plan.cases}
