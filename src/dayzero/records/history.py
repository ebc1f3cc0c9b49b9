"""The settings that a deployment's stored results were made with.

Keys are fingerprints of exact settings. With the settings behind them, a later run can tell an edit that
changes nothing from one that does. Only planning reads this; a report and an audit need the manifest alone.
"""

from typing import Any, Self

from pydantic import JsonValue

from dayzero.records.base import Record
from dayzero.records.manifest import PlannedCase, PlannedDeployment
from dayzero.study.command_edits import canonical
from dayzero.study.deployments import Deployment, server_part
from dayzero.study.review import as_served
from dayzero.study.schema import server_key
from dayzero.study.traffic import without_locations

Settings = dict[str, JsonValue]


class History(Record):
    servers: dict[str, Settings] = {}
    """By server key, without secrets."""
    validities: list[Settings] = []
    slos: dict[str, list[Settings]] = {}
    """By case."""
    keys: dict[str, Settings] = {}
    """By the key of a case's rounds, the settings behind it, as `behind_key` gives them."""
    latest: Settings = {}
    """The deployment's settings in the last run. They tell whose results these are, under any name."""

    def including(self, plan: PlannedDeployment, seed: int | None = None) -> Self:
        """Return a copy that also holds the settings of this plan. A plan does not have its `seed`."""
        slos = dict(self.slos)
        for case in plan.cases:
            if slo := case.settings.slo:
                slos[case.name] = _appended(slos.get(case.name, []), slo.stated())
        update = {
            "servers": self.servers | {plan.server_key: server_part(plan.settings)},
            "validities": _appended(self.validities, plan.validity),
            "slos": slos,
            "keys": self.keys | {case.key: behind_key(plan, case, seed) for case in plan.cases},
            "latest": plan.settings,
        }
        return self.model_copy(update=update)

    def key_of(self, deployment: Deployment) -> str:
        """Return the server's key. An earlier key is kept if only the layout of the commands has changed.

        So is the key of a command that an earlier release ran as it was typed.
        """
        current_key = server_key(deployment)
        if current_key in self.servers:
            return current_key
        settings = deployment.server_settings()
        for key, earlier_settings in self.servers.items():
            if same_server(earlier_settings, settings) or same_server(as_served(earlier_settings), settings):
                return key
        return current_key


def behind_key(plan: PlannedDeployment, case: PlannedCase, seed: int | None) -> Settings:
    """The settings that make a case's key. `server` is the server's key."""
    sent = {name: plan.settings.get(name) for name in ("prompts", "extra_body")}
    own = without_locations(case.settings.stated(exclude={"rounds", "family"}))
    shared: Settings = {"name": case.name, "server": plan.server_key, "validity": plan.validity, "seed": seed}
    return shared | {f"the deployment's {name}": value for name, value in sent.items()} | own


def same_server(one: dict[str, Any], other: dict[str, Any]) -> bool:
    return one == other or _with_canonical_commands(one) == _with_canonical_commands(other)


def _with_canonical_commands(settings: dict[str, Any]) -> dict[str, Any]:
    changed = dict(settings)
    if "command" in settings:
        changed["command"] = canonical(settings["command"])
    if "processes" in settings:  # as a list, because they start in order
        processes = settings["processes"].items()
        changed["processes"] = [(name, _with_canonical_commands(process)) for name, process in processes]
    return changed


def _appended(known: list[Settings], settings: Settings) -> list[Settings]:
    return known if settings in known else [*known, settings]
