"""Which checks a deployment gets, and what makes their results stale."""

import hashlib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Self

from pydantic import JsonValue, PrivateAttr, model_validator

from dayzero.errors import suggest
from dayzero.study.check_settings import (
    GROUPS_WITHOUT_CUSTOM_CHECKS,
    Accuracy,
    Agreement,
    CustomCheck,
    Markers,
    Reasoning,
    Recall,
    Retest,
    Sampling,
    ToolCalls,
    media_type,
    tier_name,
)
from dayzero.study.fidelity import CHECKS as FIDELITY_CHECKS
from dayzero.study.fidelity import Fidelity
from dayzero.study.fields import Name, Names, Strict

GROUPS: dict[str, tuple[str, ...]] = {
    "text": ("model_listed", "arithmetic", "multi_turn", "stream", "non_latin", "json_object", "json_schema"),
    "reasoning": (),
    "tools": ("single_call", "result_used", "streamed", "nested", "parallel", "valid_arguments", "no_markup"),
    "tool_calls": ("parser", "streaming", "triggered", "declared", "schema", "values", "no_markup"),
    "images": ("count_shapes", "receipt", "chart", "two_images", "plain_colour", "bordered_colour"),
    "video": ("colour_order",),
    "code": ("function",),
    "errors": ("corrupt_image", "corrupt_video", "overlong_prompt", "bad_parameter", "disconnect"),
    "recall": (),
    "accuracy": (),
    "agreement": (),
    "fidelity": FIDELITY_CHECKS,
}
"""The built-in groups, with their checks. Where there are none, the group's settings name them."""
DECIDING = {"fidelity": "reference"}  # a deployment that agrees only with itself has proved nothing
"""The check that must pass for a gate on a whole group. In the other groups, any one will do."""
RETESTS = "+retests"
"""Ends the name of the job that holds a group's retests, so that adding one never reruns the original."""

_WITHOUT_PROMPT = {"errors", "text.model_listed", *GROUPS_WITHOUT_CUSTOM_CHECKS}
_WITH_ANSWER = {"reasoning", "images", "video", "text.arithmetic", "text.non_latin"}
"""The built-in checks whose right answer a retest may replace. The others judge their answers themselves."""


class Checking(Strict):
    """The shared keys about checks."""

    checks: Names = ()
    """The groups of checks to run. See docs/checks.md#groups."""
    gates: Names = ()
    """The groups, or single checks as `group.check`, that must pass before any round is measured."""
    check_sampling: Sampling = Sampling()
    """The sampling settings of the checks' requests."""
    markers: Markers = Markers()
    """A new model's markup, which must never show in an answer."""
    reasoning: Reasoning = Reasoning()
    """The settings of the group `reasoning`. See docs/checks.md#sampling-and-reasoning."""
    recall: Recall = Recall()
    """The settings of the group `recall`. See docs/checks.md#recall."""
    tool_calls: ToolCalls = ToolCalls()
    """The settings of the group `tool_calls`. See docs/tool-calls.md."""
    accuracy: Accuracy = Accuracy()
    """The settings of the group `accuracy`. See docs/checks.md#accuracy."""
    agreement: Agreement = Agreement()
    """The settings of the group `agreement`. See docs/checks.md#agreement."""
    fidelity: Fidelity = Fidelity()
    """The settings of the group `fidelity`. See docs/fidelity.md."""
    custom_checks: dict[Name, CustomCheck] = {}
    """Your own questions and answers. See docs/checks.md#your-own-checks."""
    retests: dict[Name, Retest] = {}
    """Checks to send again with another prompt. See docs/checks.md#retests."""

    _folder: Path | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        groups = [*GROUPS, *(check.group for check in self.custom_checks.values())]
        for group in self.checks:
            _require_known(group, groups, "checks: there is no group")
        for group in groups:
            names = [*self._names_in(group), *self.retests_in(group)]
            if twice := next((name for name in names if names.count(name) > 1), None):
                raise ValueError(f"two checks of the group {group} are named {twice}; rename yours")
        for name, retest in self.retests.items():
            self._check_retest(f"retests.{name}", retest, groups)
        for gate in self.gates:
            self._check_gate(gate, groups)
        return self

    def _check_retest(self, place: str, retest: Retest, groups: list[str]) -> None:
        _require_known(retest.group, groups, f"{place}.of: there is no group")
        if {retest.of, retest.group} & _WITHOUT_PROMPT:
            raise ValueError(f"{place}.of: {retest.of} has no prompt to change; remove the retest")
        if retest.check or retest.group not in ("recall", "reasoning"):
            known = [f"{retest.group}.{name}" for name in self._names_in(retest.group)]
            _require_known(retest.of, known, f"{place}.of: there is no check")
        built_in = retest.check not in self.custom_in(retest.group)
        if retest.expect and built_in and not {retest.of, retest.group} & _WITH_ANSWER:
            raise ValueError(f"{place}.expect: {retest.of} judges its answers itself; remove expect")

    def _check_gate(self, gate: str, groups: list[str]) -> None:
        group, dot, _ = gate.partition(".")
        _require_known(group, groups, "gates: there is no group")
        if group not in self.checks:
            raise ValueError(f"gates: {gate} is never run; add {group} to checks, or write `gates: []`")
        if group == "agreement":
            raise ValueError("gates: agreement is known only after every deployment has run; remove it")
        if group == "accuracy" and self.accuracy.threshold is None:
            raise ValueError("gates: accuracy cannot fail without accuracy.threshold; add one")
        if dot:
            names = [*self._names_in(group), *self.retests_in(group)]
            _require_known(gate, [f"{group}.{name}" for name in names], "gates: there is no check")

    def _names_in(self, group: str) -> list[str]:
        named_by_settings: dict[str, Iterable[str]] = {
            "reasoning": self.reasoning.modes,
            "recall": [*map(tier_name, self.recall.tiers), *(["control"] if self.recall.control else [])],
            "accuracy": self.accuracy.tasks,
        }
        return [*GROUPS.get(group, ()), *named_by_settings.get(group, ()), *self.custom_in(group)]

    def custom_in(self, group: str) -> dict[str, CustomCheck]:
        return {name: check for name, check in self.custom_checks.items() if check.group == group}

    def retests_in(self, group: str) -> dict[str, Retest]:
        return {name: retest for name, retest in self.retests.items() if retest.group == group}

    def check_groups(self) -> dict[str, JsonValue]:
        """Return each job of checks to run, with all the settings that shape its results."""
        jobs: dict[str, JsonValue] = {}
        for group in self.checks:
            jobs[group] = settings = self._settings(group)
            if retests := self.retests_in(group):
                stated: JsonValue = {name: retest.stated() for name, retest in retests.items()}
                jobs[group + RETESTS] = [settings, stated]
        return jobs

    def _settings(self, group: str) -> JsonValue:
        if group == "accuracy":
            files = [self.accuracy.task_folder, *self.accuracy.data.values()]
            return [self.accuracy.stated(exclude={"timeout"}), *map(self._digest, files)]
        if group == "fidelity":
            return [self.fidelity.measuring(), self._digest(self.fidelity.texts)]
        if group == "agreement":
            switches = self.check_sampling.stated(exclude={"temperature", "top_p", "max_tokens"})
            if self.markers.inline_reasoning:
                switches["inline_reasoning"] = self.markers.inline_reasoning
            return [self.agreement.stated(), switches]
        settings: dict[str, JsonValue] = {
            "sampling": self.check_sampling.stated(),
            "markers": self.markers.stated(),
            "own": getattr(self, group).stated() if group in ("reasoning", "recall") else None,
            "custom": {
                name: [check.stated(), *map(self._digest, check.media)]
                for name, check in self.custom_in(group).items()
            },
        }
        if group == "tool_calls":
            settings["own"] = [self.tool_calls.stated(), self._digest(self.tool_calls.file)]
        return {key: value for key, value in settings.items() if value}

    def forget_folder(self) -> None:
        """Treat the files that the study names as absent, so that a stranger's study opens none."""
        self._folder = None

    def _digest(self, path: str | None) -> str | None:
        """Hash a file or a folder beside the study. None if it is unreadable, which preparation reports."""
        if self._folder is None or not path:
            return None
        root, digest = self._folder / Path(path).expanduser(), hashlib.sha256()
        try:
            for file in sorted(root.rglob("*")) if root.is_dir() else [root]:
                if file.is_file() and "__pycache__" not in file.parts:
                    with file.open("rb") as content:
                        digest.update(hashlib.file_digest(content, "sha256").digest())
        except OSError:
            return None
        return digest.hexdigest()

    def gate_groups(self) -> list[str]:
        """Return the jobs, among `check_groups`, whose results the gates need."""
        jobs = []
        for gate in self.gates:
            group, _, name = gate.partition(".")
            jobs.append(group + RETESTS if name in self.retests_in(group) else group)
        return list(dict.fromkeys(jobs))

    def sends_video(self) -> bool:
        """Whether a check needs the server to decode a video. The errors group only asks if it can."""
        own = [check for check in self.custom_checks.values() if check.group in self.checks]
        types = [media_type(path) for check in own for path in check.media]
        return "video" in self.checks or any(kind.startswith("video") for kind in types)


def require_all_used(deployments: Collection[Checking]) -> None:
    """Refuse a custom check or a retest that no deployment runs, since it would be skipped silently."""
    run = {group for deployment in deployments for group in deployment.checks}
    for deployment in deployments:
        for key, written in (("custom_checks", deployment.custom_checks), ("retests", deployment.retests)):
            for name, check in written.items():
                if check.group not in run:
                    raise ValueError(f"{key}.{name} is never run; add {check.group} to checks")


def _require_known(name: str, known: list[str], problem: str) -> None:
    if name not in known:
        raise ValueError(f"{problem} {name}; {suggest(name, known)}")
