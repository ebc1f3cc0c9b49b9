"""Keeps the module paths and names of version 0.1.0 importable. New code uses the new ones."""

import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeVar, cast

# The old path, and the new one. Both are below `dayzero`.
MOVED = {
    "exchange.audit": "publishing.audit",
    "exchange.columns": "importers.columns",
    "exchange.compare": "compare.verdicts",
    "exchange.compare_text": "compare.text",
    "exchange.contents": "publishing.contents",
    "exchange.details": "importers.details",
    "exchange.grouping": "importers.grouping",
    "exchange.importing": "importers.importing",
    "exchange.names": "importers.names",
    "exchange.private": "publishing.private",
    "exchange.publish": "publishing.publish",
    "exchange.recompute": "publishing.recompute",
    "exchange.runs": "importers.runs",
    "exchange.scrubbing": "publishing.scrubbing",
    "exchange.sides": "compare.sides",
    "exchange.site": "publishing.site",
    "exchange.sources": "importers.sources",
    "exchange.spreadsheet": "importers.spreadsheet",
    "load.backlog": "load.client.backlog",
    "load.clock": "load.client.clock",
    "load.connection": "load.client.connection",
    "load.driver": "load.client.driver",
    "load.prompts": "load.released_prompts",
    "load.reply": "load.client.reply",
    "load.response": "load.client.response",
    "load.schedule": "load.workloads.schedule",
    "load.sse": "load.client.sse",
    "load.transport": "load.client.transport",
    "load.vllm_client": "load.client.vllm_client",
    "pipeline.ticket": "pipeline.run_context",
    "remote.courier": "remote.calls",
    "serving.keeper": "serving.reaper",
    "serving.launchers.box": "serving.launchers.container_spec",
    "serving.launchers.boxed": "serving.launchers.containerized",
}
# By the old path: each old name, and the new one.
RENAMED = {
    "exchange.sides": {"Medians": "CaseSummary", "Served": "DeploymentSummary"},
    "load.driver": {"Outcome": "BatchOutcome"},
    "pipeline.ticket": {"Ticket": "RunContext"},
    "serving.keeper": {"Charge": "ProcessSpec", "Keeper": "Reaper"},
    "serving.launchers.box": {"Box": "ContainerSpec", "box_for": "spec_for"},
    "serving.launchers.boxed": {"Boxed": "Containerized"},
}
_PREFIX = "dayzero."
_Function = TypeVar("_Function", bound=Callable[..., Any])


def renamed_keywords(**new_by_old: str) -> Callable[[_Function], _Function]:
    """Make a function also accept the names that its arguments had in version 0.1.0."""

    def decorate(function: _Function) -> _Function:
        @wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            return function(
                *arguments, **{new_by_old.get(name, name): value for name, value in keywords.items()}
            )

        return cast(_Function, call)

    return decorate


class MovedModules:
    """An importer for the old paths. It imports a moved module only when that path is asked for."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.startswith(_PREFIX) and name.removeprefix(_PREFIX) in MOVED:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        old_path = module.__name__.removeprefix(_PREFIX)
        moved = import_module(_PREFIX + MOVED[old_path])
        for old_name, new_name in RENAMED.get(old_path, {}).items():
            setattr(moved, old_name, getattr(moved, new_name))
        sys.modules[module.__name__] = moved
