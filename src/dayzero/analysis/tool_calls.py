"""The frames of the group `tool_calls`: its rates, its requests, and its failures by cause."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import pandas as pd
from scipy import stats

from dayzero.records.base import DamagedRecord
from dayzero.records.tool_calls import (
    CAUSES,
    GROUP,
    OWN,
    RATES,
    Sending,
    ToolCallEvidence,
    Trial,
    read_evidence,
)

if TYPE_CHECKING:
    from dayzero.analysis.study import Study

_BLAME_ORDER = ["server", "parser", "unknown", "model"]
"""In the order in which they matter to someone who chooses a deployment."""
_SIGNIFICANCE = 0.05
_EXPECTED = {True: "a call", False: "no call", None: None}
_SHARE_COLUMNS = ["right", "total", "share", "low", "high", "threshold"]
_REQUEST_COLUMNS = ["deployment", "question", "kind", "mode", "alone", "cause", "blame", "basis"]
_TEXT_COLUMNS = ["expected", "delivered", "raw_text", "curl"]
_CAUSE_COLUMNS = ["what_happened", "requests", "streamed", "unstreamed", "pattern"]


def rates_frame(study: Study) -> pd.DataFrame:
    rows = []
    for deployment, results in study.checks.items():
        for result in results:
            parts: Any = result.facts.get("parts", []) if result.group == GROUP else []
            for part in parts:
                own = {"deployment": deployment, "rate": result.check, "threshold": result.facts["threshold"]}
                rows.append(part | own | {"share": part["right"] / part["total"]})
    return pd.DataFrame(rows, columns=["deployment", "source", "mode", "rate", *_SHARE_COLUMNS])


def requests_frame(study: Study) -> pd.DataFrame:
    rows: list[dict[Any, Any]] = []
    for deployment, evidence in _evidence(study):
        for trial in evidence.trials:
            rows += _requests(deployment, evidence.sending, trial)
    types: dict[str, str] = {"alone": "bool", **dict.fromkeys(RATES, "boolean")}
    return pd.DataFrame(rows, columns=[*_REQUEST_COLUMNS, *RATES, *_TEXT_COLUMNS]).astype(types)


def _evidence(study: Study) -> Iterator[tuple[str, ToolCallEvidence]]:
    """Read each deployment's evidence. Damaged evidence is skipped; its results stay, and audit names it."""
    for deployment in study.deployments:
        if GROUP in deployment.groups and deployment.groups[GROUP].accepted:
            with suppress(DamagedRecord):
                yield deployment.name, read_evidence(deployment.groups[GROUP].folder)


def _requests(deployment: str, sending: Sending, trial: Trial) -> Iterator[dict[Any, Any]]:
    question = trial.question
    for mode, exchange in trial.exchanges().items():
        row: dict[Any, Any] = {"deployment": deployment, "question": question.name, "kind": question.kind}
        row |= {"mode": mode, "alone": trial.alone} | dict(exchange.verdict) | exchange.verdict.marks
        if reply := exchange.reply:
            status = None if reply.status in (200, None) else f"HTTP {reply.status}"
            delivered = [status, reply.problem, reply.content, *map(str, reply.calls)]
            row["expected"] = "\n".join(map(str, question.expected or [])) or _EXPECTED[question.should_call]
            row |= {"delivered": "\n".join(filter(None, delivered)), "raw_text": reply.raw_text}
            with suppress(ValueError):  # a value that was withheld from a site may have left no JSON
                row["curl"] = _curl(sending, sending.body(question, mode))
        yield row


def _curl(sending: Sending, body: dict[str, Any]) -> str:
    """The request for a shell, with the server's address and key left to variables.

    The body is one line of ASCII in a quoted here-document, so neither a page nor a shell can change it.
    """
    target = shlex.quote(sending.route) + (_with_variables(f"?{sending.query}") if sending.query else "")
    lines = [f"curl -sSN \"$URL\"{target} -H 'Content-Type: application/json'"]
    if variable := sending.api_key_env:
        name = variable if variable.isascii() and variable.isidentifier() else "API_KEY"
        lines.append(f'-H "Authorization: Bearer ${name}"')
    lines += [f"-H {_with_variables(f'{name}: {value}')}" for name, value in sending.headers.items()]
    lines.append("--data-binary @- <<'JSON'")
    return "\n".join([" ".join(lines), json.dumps(body), "JSON"])


def _with_variables(text: str) -> str:
    """Quote a text for a shell, which is to replace `$NAME` and `${NAME}` and nothing else."""
    parts = re.split(r"(\$[A-Za-z_]\w*|\$\{[A-Za-z_]\w*\})", text, flags=re.ASCII)
    return "".join(f'"{part}"' if at % 2 else shlex.quote(part) for at, part in enumerate(parts) if part)


def failures_frame(requests: pd.DataFrame) -> pd.DataFrame:
    rows: list[dict[Any, Any]] = []
    for _, own in requests.groupby("deployment", sort=False):
        for (cause, _), failed in own.groupby(["cause", "blame"], sort=False):
            streamed = int((failed["mode"] == "streamed").sum())
            counts = {"requests": len(failed), "streamed": streamed, "unstreamed": len(failed) - streamed}
            seen = {"what_happened": CAUSES.get(str(cause), cause), "pattern": _pattern(failed, own)}
            rows.append(_example(failed) | counts | seen | {"alone": int(failed["alone"].sum())})
    rows.sort(key=lambda row: (_BLAME_ORDER.index(row["blame"]), -row["requests"]))
    return pd.DataFrame(rows, columns=[*_REQUEST_COLUMNS, *_TEXT_COLUMNS, *_CAUSE_COLUMNS])


def _example(failed: pd.DataFrame) -> dict[Any, Any]:
    """Choose the failure to show. Prefer a generated request, then one with raw text, then the shortest."""
    rows = failed.to_dict("records")
    return min(rows, key=lambda row: (row["kind"] == OWN, pd.isna(row["raw_text"]), len(str(row["curl"]))))


def _pattern(failed: pd.DataFrame, requests: pd.DataFrame) -> str:
    """Say under which condition a failure occurred, if chance is unlikely to explain that."""
    if failed["blame"].iloc[0] == "model":
        return ""
    # The evidence differs between the modes, so one cause may have another blame in each.
    same_cause = requests["cause"] == failed["cause"].iloc[0]
    patterns = []
    modes = requests.loc[same_cause, "mode"]
    if modes.nunique() == 1 and stats.binomtest(0, len(modes)).pvalue < _SIGNIFICANCE:
        patterns.append("only when streamed" if modes.iloc[0] == "streamed" else "only when not streamed")
    alone = requests["alone"]
    if alone.any() and not (same_cause & alone).any():
        table = pd.crosstab(alone, same_cause).to_numpy()
        if stats.fisher_exact(table, alternative="less").pvalue < _SIGNIFICANCE:
            patterns.append("only under load")
    return ", ".join(patterns)
