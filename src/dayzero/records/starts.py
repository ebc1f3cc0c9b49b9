"""The record of one server start: what ran, where, and how the start and the stop went."""

import os
import socket
import time
from collections.abc import Collection, Iterable
from typing import Annotated, Literal, Self

from pydantic import JsonValue

from dayzero.progress import Say
from dayzero.records.base import Noted, Part, Record
from dayzero.records.privacy import Id, Mark, Pins, Public, Said, Setting
from dayzero.records.provenance import Provenance
from dayzero.redaction import mask_within

INTERRUPTED = "interrupted before it was ready"
"""The error of a start until it is ready, and so of one that was killed."""


class ProbeResult(Part):
    name: Public
    process: Public = "server"
    status: Literal["pass", "warn", "fail", "skipped"]
    summary: Said
    remedy: Said = ""
    waived: bool = False
    facts: dict[Public, Public] = {}
    """Rows for the report's environment table, such as {"GPUs": "8 × NVIDIA H20"}. Never a host name."""
    evidence: Annotated[dict[str, JsonValue], Mark.PUBLIC] = {}
    """A site has only the keys that publishing/contents.py lists."""


def say_warnings(probes: Iterable[ProbeResult], say: Say) -> None:
    for probe in probes:
        if probe.status == "warn" or probe.waived:
            say(f"probe {probe.name}: {'waived' if probe.waived else 'warning'}: {probe.summary}")


class LogFacts(Part):
    """What one process's log says about its start. Times are in seconds, of its slowest rank."""

    load_weights_s: float | None = None
    compile_s: float | None = None
    capture_graphs_s: float | None = None
    kv_cache_tokens: int | None = None
    """The capacity of one data-parallel rank."""
    chosen: dict[Public, Public] = {}
    """By flag, the value that the engine ran with. Only flags for which it may choose one are listed."""


class StartRecord(Record, Noted):
    id: Public
    run: Public = ""
    key: Id = ""
    """The fingerprint of the server's settings."""
    launcher: Public = ""
    host: Setting = ""
    began_at: float
    launched_at: float | None = None
    """When the probes were done and the engine was launched."""
    ready_at: float | None = None
    first_token_s: float | None = None
    """How long its first request took, which asks for one token."""
    ended_at: float | None = None
    error: Said | None = None
    """Why it never became ready, with the likely cause and the end of its log."""
    died: Said | None = None
    """How it ended, if it died or hung after it was ready."""
    served_name: Setting | None = None
    engine_version: Setting | None = None
    observed: Pins = {}
    """Fingerprints of the variables and config files that it read; see rules/changes.py."""
    provenance: Provenance = Provenance()
    probes: list[ProbeResult] = []
    log_facts: dict[Public, LogFacts] = {}
    """By process."""

    @property
    def was_interrupted(self) -> bool:
        return self.error == INTERRUPTED

    def masked(self, secrets: Collection[str]) -> Self:
        """Mask secrets, but not in the pins and fingerprints: the key `sglang` is part of an image's name."""
        fields = self.model_dump(mode="json")
        masked = mask_within(fields, secrets) | {name: fields[name] for name in ("id", "key", "observed")}
        masked["provenance"] |= {"pins": self.provenance.pins, "images": self.provenance.images}
        return self.model_validate(masked)

    @classmethod
    def begin(cls, run: str, key: str) -> Self:
        name = time.strftime("%Y%m%dT%H%M%SZ-", time.gmtime()) + os.urandom(3).hex()
        return cls(id=name, run=run, key=key, host=socket.gethostname(), began_at=time.time())
