"""A study file's text as plain data, with the line of every key."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from dayzero.errors import DayzeroError

MAX_BYTES = 1024 * 1024
MAX_VALUES = 200_000
MAX_EXPANDED = 4 * MAX_BYTES
_TEXT_KEYS = ("study", "title", "revision", "served_name", "extends", "path")
Keys = dict[str, Any]
Place = tuple[str, ...]
Mistakes = list[tuple[Place, str]]


class Mistake(Exception):
    """Something wrong at one place of a study file. The reader adds the file and the line."""

    def __init__(self, place: Place, message: str) -> None:
        self.place, self.message = place, message


@dataclass(frozen=True)
class Source:
    path: Path
    data: Keys
    lines: dict[Place, int]


def mapping(value: object) -> Keys:
    """A copy of a mapping. Anything else is left for the validation to refuse."""
    return dict(value) if isinstance(value, dict) else {}


def command_holders(deployment: Keys) -> dict[Place, Keys]:
    """Copy a deployment's keys, to be edited. The copy is at the place `()`, and each process at its own."""
    holders: dict[Place, Keys] = {(): dict(deployment)}
    if processes := mapping(deployment.get("processes")):
        holders[()]["processes"] = processes
        for name, process in processes.items():
            if isinstance(process, dict):
                processes[name] = holders["processes", name] = dict(process)
    return holders


def read_text(path: Path) -> str:
    """Read a study file as UTF-8, with every line ending as a newline."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise DayzeroError(f"{path}: larger than the limit of 1 MiB for a study file")
        text = raw.decode("utf-8-sig")
    except OSError as error:
        raise DayzeroError(f"{path}: {error.strerror}; `dayzero init` writes a starter study") from None
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise DayzeroError(f"{path}, line {line}: not UTF-8; save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_source(path: Path, text: str | None = None) -> Source:
    """Parse a study file's YAML, or this `text` in its place, without validating its keys."""
    text = read_text(path) if text is None else text
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        lines = _lines(root, path) if root else {}
        data = loader.construct_document(root) if root else None
    except yaml.MarkedYAMLError as error:
        raise DayzeroError(_syntax_error(path, text, error)) from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise DayzeroError(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from None
    if not isinstance(data, dict):
        raise DayzeroError(f"{path}: expected the keys study, cases and deployments; see `dayzero init`")
    return Source(path, data, lines)


class _Loader(yaml.SafeLoader):
    """Keeps as text what YAML 1.1 would change: 0123, 1:30, 2026-10-23, and `no` or 3.10 as a key."""

    def _integer(self, node: yaml.ScalarNode) -> int | str:
        return int(node.value) if re.fullmatch(r"0|-?[1-9][0-9_]*", node.value) else str(node.value)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        self.flatten_mapping(node)
        for key, value in node.value:
            texts = [key, value] if key.value in _TEXT_KEYS else [key]
            if key.value == "env" and isinstance(value, yaml.MappingNode):
                texts += [setting for _, setting in value.value]
            if key.value == "sweep":
                texts += _swept_words(value)
            for text in texts:
                if isinstance(text, yaml.ScalarNode) and (text is key or not text.tag.endswith(":null")):
                    text.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


def _swept_words(node: yaml.Node) -> list[yaml.Node]:
    """Find `on`, `off`, `yes` and `no` in a sweep. They are text there, as in `--flash-attn: [on, off]`."""
    if isinstance(node, yaml.ScalarNode):
        return [node] if node.value.lower() in ("on", "off", "yes", "no") else []
    items = [value for _, value in node.value] if isinstance(node, yaml.MappingNode) else node.value
    return [word for item in items for word in _swept_words(item)]


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader._integer)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: str(node.value))


def _lines(root: yaml.Node, path: Path) -> dict[Place, int]:
    """Return the line of every key.

    This also refuses duplicate keys, of which YAML would keep the last, and anchors that expand without end.
    """
    lines: dict[Place, int] = {}
    pending: list[tuple[Place, yaml.Node]] = [((), root)]
    characters = 0
    for place, node in pending:
        characters += len(place[-1]) if place else 0
        characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if characters > MAX_EXPANDED:
            raise DayzeroError(f"{path}: its anchors expand to more than the limit of 4 MiB of text")
        if len(pending) > MAX_VALUES or len(place) > 40:
            raise DayzeroError(f"{path}: its anchors expand to more than {MAX_VALUES:,} values or 40 levels")
        if isinstance(node, yaml.SequenceNode):
            pending += [((*place, str(index)), item) for index, item in enumerate(node.value)]
        elif isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise DayzeroError(f"{path}, line {key.start_mark.line + 1}: a key must be plain text")
                here, line = (*place, str(key.value)), key.start_mark.line + 1
                if here in lines and key.value != "<<":
                    problem = f"{'.'.join(here)} is already set on line {lines[here]}; keep one"
                    raise DayzeroError(f"{path}, line {line}: {problem}")
                lines[here] = line
                pending.append((here, value))
    return lines


def _syntax_error(path: Path, text: str, error: yaml.MarkedYAMLError) -> str:
    number = error.problem_mark.line if error.problem_mark else 0
    line = "".join(text.split("\n")[number : number + 1])
    if "\t" in line:
        return f"{path}, line {number + 1}: YAML allows no tabs here; replace them with spaces"
    hint = "check its indentation and quotes; start a command with `command: |` and put it on the lines below"
    return f"{path}, line {number + 1}: {error.problem}; {hint}"
