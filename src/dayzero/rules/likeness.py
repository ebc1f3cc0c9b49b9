"""The one test of whether cases are alike, and so may be compared."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from pydantic import JsonValue

from dayzero.records.manifest import MEAN_LENGTHS, PlannedCase
from dayzero.study.traffic import without_locations

LOAD_FIELDS = ("input_tokens", "output_tokens", "concurrency", "rate")
CONTENT = "content"
_DROPPED = "dropped"
_OWN_FIELDS = {"name", "family", "rounds", "requests", *LOAD_FIELDS}
_OPTIONS = {"warmups", "client", "prompts", "extra_body", "sessions", "max_context", MEAN_LENGTHS}
_PACE = {"concurrency", "rate", "speed", "slo", "duration"}


def other_settings(plan: PlannedCase) -> dict[str, JsonValue]:
    """The settings of a case that no field of its own holds, and the digest of its data set or trace."""
    settings = {
        key: value
        for key, value in (plan.settings.stated() | plan.foreign_settings).items()
        if key not in _OWN_FIELDS or isinstance(value, dict)
    }
    if plan.pins:
        settings[CONTENT] = " ".join(plan.pins.values())
    return settings


@dataclass(frozen=True)
class Load:
    """What a case sent, as far as that is known."""

    values: Mapping[str, object]
    complete: bool
    """True if a key that is absent had its default, and False if it is unknown, as in another tool's file."""
    options: Mapping[str, object] = field(default_factory=dict)
    """How it was sent, and how much of it. Cases that differ only here are alike, and the report says so."""

    @classmethod
    def of(cls, plan: PlannedCase, *, imported: bool, dropped: float | None = None) -> Self:
        """Describe a case's load. `dropped` is how many requests were left out as too long, if known."""
        values: dict[str, object] = {key: getattr(plan, key) for key in LOAD_FIELDS}
        if plan.has_mean_lengths:
            del values["input_tokens"], values["output_tokens"]
        settings = without_locations(other_settings(plan))
        values |= {key: value for key, value in settings.items() if key not in _OPTIONS}
        if plan.settings.trace and plan.kind != "slo":  # a longer part of a trace is different traffic
            values["requests"] = plan.requests
        if plan.kind == "slo":  # its steps differ in length, and so in how many they drop
            values["max_context"] = plan.settings.max_context
        else:
            values[_DROPPED] = dropped
        known = {key: value for key, value in values.items() if value is not None}
        options = {key: value for key, value in settings.items() if key in _OPTIONS}
        return cls(known, not imported or plan.fully_stated, options | {"requests": plan.requests})

    def at_any_pace(self) -> Self:
        """The same requests, without what differs along a ladder."""
        return replace(self, values={key: value for key, value in self.values.items() if key not in _PACE})

    def differences(self, other: "Load") -> list[str]:
        """The keys in which the two are known to differ. Cases are alike when there is none."""
        return [
            key
            for key in self._stated_keys(other)
            if self._knows(key) and other._knows(key) and self.values.get(key) != other.values.get(key)
        ]

    def unknowns(self, other: "Load") -> list[str]:
        """The keys that one of the two states, and the other does not know."""
        return [key for key in self._stated_keys(other) if not (self._knows(key) and other._knows(key))]

    def _knows(self, key: str) -> bool:
        return key in self.values or (self.complete and key != _DROPPED)

    def _stated_keys(self, other: "Load") -> list[str]:
        stated = [*self.values.items(), *other.values.items()]
        if self.complete != other.complete:
            stated = [(key, value) for key, value in stated if not _spells_out_our_default(key, value)]
        return list(dict(stated))


def _spells_out_our_default(key: str, value: object) -> bool:
    """Other tools need settings for random prompts of fixed lengths, which our cases send by default."""
    return (key == "dataset" and str(value).startswith("random")) or (key, value) == ("random_range_ratio", 1)
