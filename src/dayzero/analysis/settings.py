"""A deployment's settings as rows, so that those of several can stand side by side."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dayzero.analysis.results import StudyResults
from dayzero.analysis.wording import grouped

# Flags that mean the same in different engines share a row.
_MEANINGS = {
    "Tensor parallel size": ("--tensor-parallel-size", "-tp", "--tp", "--tp-size"),
    "Data parallel size": ("--data-parallel-size", "-dp", "--dp", "--dp-size"),
    "Context length": ("--max-model-len", "--context-length", "--ctx-size"),
    "Most sequences": ("--max-num-seqs", "--max-running-requests", "--parallel", "-np"),
    "Memory fraction": ("--gpu-memory-utilization", "--mem-fraction-static"),
    "Prefill chunk": ("--max-num-batched-tokens", "--chunked-prefill-size"),
    "Cache block size": ("--block-size", "--page-size"),
    "MoE backend": ("--moe-backend", "--moe-runner-backend"),
}
_ROW_NAMES = {flag: name for name, flags in _MEANINGS.items() for flag in flags}
_ADDRESSES = ("--host", "--port", "port", "url", "host")


def settings_by_deployment(study: StudyResults) -> dict[str, dict[str, str]]:
    rows = {each.name: grouped(_rows(each.plan.settings), lambda row: row[0]) for each in study.deployments}
    return {
        deployment: {name: ", ".join(value for _, value in same) for name, same in own.items()}
        for deployment, own in rows.items()
    }


def commands(settings: Mapping[str, Any]) -> dict[str, str]:
    """By process; the only one has no name."""
    processes = settings.get("processes") or {"": settings}
    return {name: process["command"] for name, process in processes.items() if process.get("command")}


def differing(columns: Sequence[Mapping[str, str]]) -> list[str]:
    """The rows that are not alike in all columns. A column with no rows is unknown, not different."""
    known = [column for column in columns if column]
    names = dict.fromkeys(name for column in known for name in column)
    return [name for name in names if len({column.get(name) for column in known}) > 1]


def _rows(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in settings.items():
        if name == "command":
            yield from ((prefix + flag, text) for flag, text in _flags(value))
        elif name == "processes":
            for process, own in value.items():
                yield from _rows(own, f"{process}: ")
        elif name == "env":
            yield from ((prefix + variable, str(text)) for variable, text in value.items())
        elif isinstance(value, dict) and value and name != "extra_body":
            yield from _rows(value, f"{prefix}{name}.")
        elif name not in _ADDRESSES:
            yield prefix + name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _flags(command: str) -> Iterator[tuple[str, str]]:
    try:
        words = shlex.split(command.replace("\\\n", " "), comments=True)
    except ValueError:  # a here-document, or quotes that redaction has cut
        words = command.split()
    values: list[tuple[str, list[str]]] = [("Program", [])]
    for word in words:
        name, equals, value = word.partition("=")
        if re.fullmatch(r"--?[A-Za-z][\w.-]*", name) and not _is_module_flag(word, values[-1][1]):
            values.append((name.replace("_", "-"), [value] if equals else []))
        elif equals and len(values) == 1 and re.fullmatch(r"[A-Za-z_]\w*", name):
            yield name, value
        elif word not in ("export", "exec", "env", "&&"):
            values[-1][1].append(word)
    for name, given in values:
        if name not in _ADDRESSES:
            yield _ROW_NAMES.get(name, name), " ".join(given) or "yes"


def _is_module_flag(word: str, before: list[str]) -> bool:
    return word == "-m" and bool(before) and "python" in before[-1]
