"""Rewrites pasted commands as one plain call of the engine, before `extends`, `flags` and `sweep` apply.

A `docker run` becomes the keys of its deployment, since dayzero must own the container.
"""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from dayzero.engines.registry import COMMAND_LINES
from dayzero.study.command import Command, parse_command
from dayzero.study.command_arguments import NOT_SERVERS, Invocation, assignments_of, file_name
from dayzero.study.command_edits import mended, tidy, with_arguments_in_place
from dayzero.study.command_mistakes import beyond_limits
from dayzero.study.command_syntax import CONTAINER_PROGRAMS, SHELLS, Lookup, Word
from dayzero.study.source import Keys, Mistakes, Place, command_holders, mapping

_SWITCHES = re.compile(
    r"-[ditP]+|--(?:rm|detach|interactive|tty|privileged|init|read-only|replace|publish-all|no-healthcheck)"
)
_SET_BY_DAYZERO = re.compile(
    r"-[ditPp]+|--(?:rm|detach|interactive|tty|init|replace|publish(?:-all)?|name|gpus|restart|pull)"
)
_LEFT_OUT = ("--runtime nvidia", "--network none", "--net none")
_ENTRY_POINTS = {"llama-server": "/app/llama-server"}
"""Where an engine's image has its program, if that is not on its PATH."""


@dataclass
class Pasting:
    """Rewrites the keys of a study as they are typed, and collects what it changed and what it could not."""

    shared: Keys
    """The study's top-level keys."""
    changes: dict[str, list[str]] = field(default_factory=dict)
    """By deployment."""
    mistakes: Mistakes = field(default_factory=list)

    def study(self) -> Keys:
        deployments = mapping(self.shared.get("deployments"))
        plain = {name: self.deployment(name, own) for name, own in deployments.items() if mapping(own)}
        return self.shared | {"deployments": deployments | plain} if plain else self.shared

    def deployment(self, name: str, typed: Keys) -> Keys:
        holders = command_holders(typed)
        for place, process in holders.items():
            self._rewrite(process, holders[()], ("deployments", name, *place))
        return holders[()]

    def _rewrite(self, process: Keys, deployment: Keys, place: Place) -> None:
        typed = process.get("command")
        if not isinstance(typed, str) or beyond_limits(typed):
            return
        changes = self.changes.setdefault(place[1], [])
        if (command := mended(typed)) != tidy(typed):
            changes.append("a prompt, comment or empty line that would break the command is removed")
        if (plain := with_arguments_in_place(command)) != command:
            changes.append("the arguments that a variable held are written in its place")
        if plain != tidy(typed):
            process["command"] = plain
        try:
            if run := _container_run(parse_command(plain), has_port=bool(process.get("port"))):
                self._take_keys(run, process, deployment)
                changes.append(f"dayzero runs the image in place of `{run.name} run`, so that it is pinned")
        except ValueError as error:
            self.mistakes.append(((*place, "command"), str(error)))

    def _take_keys(self, run: Invocation, process: Keys, deployment: Keys) -> None:
        """Add the keys of a `docker run`. Those that the study states come first."""
        keys, options = _as_keys(run)
        if process.get("image") not in (None, keys["image"]):
            raise ValueError(f"it runs {keys['image']}, but `image` is {process['image']}; keep one")
        stated = mapping(self.shared.get("container")) | mapping(deployment.get("container"))
        if re.search("apptainer|singularity", str(stated.get("runtime"))):
            options = {key: value for key, value in options.items() if key == "volumes"}
        if options and not (self.shared | deployment).get("kubernetes"):
            for key in {"volumes", "options"} & options.keys() & stated.keys():
                earlier = stated[key] if isinstance(stated[key], list) else [stated[key]]
                stated[key] = [*earlier, *(item for item in options[key] if item not in earlier)]
            deployment["container"] = options | stated
        if env := keys.pop("env") | mapping(process.get("env")):
            process["env"] = env
        process["command"] = keys.pop("command")
        process |= {key: value for key, value in keys.items() if value and process.get(key) is None}


def _container_run(command: Command, *, has_port: bool) -> Invocation | None:
    """Find the `run` that starts the server. None if dayzero can supervise the command as it is."""
    if command.server and command.server.engine:
        return next((call for call in command.programs if _opens_shell(call, command.server)), None)
    has_port = has_port or "PORT" in command.variables_read
    # What follows a `run`, such as a client, is the server only if it is told where to listen.
    has_run = not has_port and any(_runs(call, "run") for call in command.programs)
    if not command.server or not (has_run or command.server.name in CONTAINER_PROGRAMS):
        return None
    programs = [
        call
        for call in command.programs
        if call.name not in NOT_SERVERS and not call.command.piped and not _waits_with_curl(call)
    ]
    others = [call for call in programs if not _runs(call, "pull", "logs", "rm", "stop", "ps", "login")]
    run = next((call for call in reversed(others) if call.name in CONTAINER_PROGRAMS), command.server)
    # Podman has no daemon, so a container in the foreground is among the command's own processes.
    detached = run.flag("-d", "--detach", "-itd", "-dit") or run.command.ampersand
    if run.name == "podman" and has_port and not detached:
        return None
    if len(others) > 1 and all(_runs(call, "run") for call in others):
        raise ValueError("it starts several containers; give each a deployment, or one of `processes:`")
    if len(others) != 1 or not _runs(run, "run"):
        remedy = "keep only its `run`, or name the image with `image:` and give the engine's own command"
        raise ValueError(f"dayzero cannot pin or stop what these calls of {run.name} start; {remedy}")
    return run


def _opens_shell(run: Invocation, server: Invocation) -> bool:
    """Whether a `run` gives its reader a prompt, at which the recipe has them type the engine's command."""
    if not _runs(run, "run") or run.command.end > server.command.start:
        return False
    options, words = _split_options(run.arguments[1:])
    program = [word for name, word in options if name == "--entrypoint"] + words[1:]
    is_detached = any(re.fullmatch(r"-[it]*d[it]*|--detach", name) for name, _ in options)
    return len(program) == 1 and file_name(program[0]) in SHELLS and not is_detached


def _waits_with_curl(call: Invocation) -> bool:
    return call.name in SHELLS and "curl " in call.program[-1].text


def _runs(call: Invocation, *subcommands: str) -> bool:
    return call.name in CONTAINER_PROGRAMS and any(word.text in subcommands for word in call.arguments[:1])


def _as_keys(run: Invocation) -> tuple[Keys, Keys]:
    """Convert a `run` to the keys `image`, `env`, `devices` and `command`, and to those of `container`."""
    # Variables from outside stay as they are written, since they may hold secrets.
    outside = {name: f"${name}" for name in run.whole.variables_read if f"${{{name}:" not in run.source}
    lookup = run.variables(outside | {"HOME": "~", "PWD": "."}, complete=True)
    options, words = _split_options(run.arguments[1:])
    if not words:
        raise ValueError(f"its `{run.name} run` names no image")
    image, entrypoint = _expanded(words.pop(0), lookup), ""
    keys: Keys = {"image": image, "env": {}}
    container: Keys = {"volumes": [], "options": []}
    for name, word in options:
        if name in ("-e", "--env"):
            variable, equals, text = (word.expand(lookup) or word.text).partition("=")
            keys["env"][variable] = text if equals else lookup(variable) or f"${variable}"
        elif name == "--gpus" and (listed := re.fullmatch(r'"?device=([\d,]+)"?', _expanded(word, lookup))):
            keys["devices"] = [int(number) for number in re.findall(r"\d+", listed[1])]
        elif _SET_BY_DAYZERO.fullmatch(name) or f"{name} {word.text}" in _LEFT_OUT:
            continue
        elif name == "--entrypoint":
            entrypoint = word.text
        elif name in ("--net", "--network"):
            container["network"] = _expanded(word, lookup)
        elif name == "--shm-size":
            container["shm_size"] = _expanded(word, lookup).lower().removesuffix("b")
        elif name not in ("-v", "--volume"):
            option = f"{name}={shlex.quote(_expanded(word, lookup))}" if word.raw else name
            container["options"].append(option)
        elif not word.text.endswith(".cache/huggingface"):  # dayzero mounts the verified weights
            container["volumes"].append(_expanded(word, lookup))
    if run.name != "docker" or any(word.text == "sudo" for word in run.wrappers):
        container["runtime"] = f"sudo -E {run.name}" if run.wrappers else run.name
    keys["command"] = _inner_command(run, words, entrypoint, image)
    return keys, {key: value for key, value in container.items() if value}


def _split_options(arguments: Sequence[Word]) -> tuple[list[tuple[str, Word]], list[Word]]:
    """Split the arguments of `run` into the runtime's options, and the words from the image on.

    `read_flags` does not fit: these options end at the image, and the flags after it are the engine's.
    """
    words = list(arguments)
    options = []
    while words and words[0].text.startswith("-"):
        name, value = words.pop(0).partition()
        if not value.raw and not _SWITCHES.fullmatch(name) and words:
            value = words.pop(0)
        options.append((name, value))
    return options, words


def _expanded(word: Word, lookup: Lookup) -> str:
    """Expand variables now, because no shell reads these keys later."""
    text = Word(re.sub(r"\$\(pwd\)|`pwd`", ".", word.raw), 0).expand(lookup)
    if text is None or "$" in os.path.expandvars(text):
        raise ValueError(f"the value of {word.raw} is not known; export its variables, or write it out")
    return os.path.expandvars(text)


def _inner_command(run: Invocation, words: list[Word], entrypoint: str, image: str) -> str:
    texts = [*entrypoint.split(), *(word.text for word in words)]
    arguments = re.sub(r"\n\s+", "\n  ", run.source[words[0].start : words[-1].end]) if words else ""
    command = f"{entrypoint} {arguments}".strip()
    program = texts[0].rpartition("/")[2] if texts else ""
    call = parse_command(command).server
    if run.whole.server and _opens_shell(run, run.whole.server):
        command = run.source[run.command.end :].lstrip("; \n")
    elif program in SHELLS and len(texts) == 3 and texts[1].endswith("c"):
        command = texts[2].strip()
    elif program in (*SHELLS, "sleep", "tail") and not (call and call.script and len(texts) > 1):
        raise ValueError("its container runs no server; put the engine's command after the image")
    elif not (entrypoint or program.startswith("python") or program in SHELLS or (call and call.engine)):
        # These are arguments of the image's entry point.
        named = (facts for facts in COMMAND_LINES.values() for name in facts.image_names if name in image)
        if not (facts := next(named, None)):
            raise ValueError(f"the entry point of {image} is not known; name it with --entrypoint")
        command = f"{_ENTRY_POINTS.get(facts.programs[0], facts.programs[0])} {arguments}".strip()
    before = [step for step in run.whole.steps if step.end < run.command.start and assignments_of(step)]
    assigned = {word.partition()[0] for step in before for word in assignments_of(step)}
    if not assigned & parse_command(command).variables_read:
        return command
    return "\n".join([*(run.source[step.start : step.end] for step in before), command])
