"""Recovers the limits of the gate for results of 0.1, which stored no history."""

from contextlib import suppress
from typing import Any

from dayzero.errors import DayzeroError
from dayzero.records.history import History
from dayzero.records.layout import ResultsDir
from dayzero.redaction import MASK
from dayzero.study.source import read_source, read_text


def history_of(results: ResultsDir, deployment: str) -> History:
    """Read a deployment's history. For results of version 0.1, recover its limits from the stored study."""
    history = results.history(deployment)
    if results.history_file(deployment).exists() or not history.servers:
        return history
    # That version's manifest lacks `validity`. A wrong guess here is harmless, as it matches no stored key.
    validities = list(history.validities)
    with suppress(DayzeroError, OSError, ValueError, SyntaxError, TypeError, AttributeError, RecursionError):
        stated = _stored_study(results)
        own = _own_validity(stated, results.deployment_dir(deployment).name)
        validities.append({**(stated.get("validity") or {}), **own})
    return history.model_copy(update={"validities": validities})


def _stored_study(results: ResultsDir) -> dict[str, Any]:
    text = read_text(results.study_file).replace(MASK, "redacted")  # YAML would read the mask as a list
    stated = read_source(results.study_file, text).data
    overrides = results.manifest().overrides()
    if "validity" in overrides:
        stated["validity"] = overrides["validity"]
    return stated


def _own_validity(stated: dict[str, Any], deployment: str) -> dict[str, Any]:
    own = stated["deployments"].get(deployment, {})
    inherited = _own_validity(stated, str(own["extends"])) if "extends" in own else {}
    return {**inherited, **(own.get("validity") or {})}
