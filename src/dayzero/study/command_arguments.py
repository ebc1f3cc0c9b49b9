"""Finds the server's own invocation in a command, and divides its arguments into flags and values."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from dayzero.engines.facts import CommandLine
from dayzero.engines.registry import COMMAND_LINES
from dayzero.study.command_syntax import (
    CONTAINER_PROGRAMS,
    SHELLS,
    Lookup,
    SimpleCommand,
    Word,
    is_assignment,
)

if TYPE_CHECKING:
    from dayzero.study.command import Command

DECLARATIONS = ("export", "declare", "readonly", "local")
NOT_SERVERS = (
    *DECLARATIONS,
    *["", "unset", "cd", "set", "ulimit", "source", ".", "exit", "echo", "printf", "cat", "grep", "sed"],
    *["curl", "wget", "sleep", "disown", "jobs", "ps", "mkdir", "rm", "touch", "which", "pip", "pip3"],
    *["wait", "tail", "tee", "trap", "kill", "pkill", "pgrep", "true", ":"],
)
ENVIRONMENT_RUNNERS = ("uv", "uvx", "conda", "mamba", "micromamba", "pixi", "poetry", "pipenv")
"""Programs that choose a Python environment and run another program in it."""
HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")
"""A model's name on a hub, such as `org/name`."""

_RUNNERS = (*ENVIRONMENT_RUNNERS, "srun")
# For each wrapper, its options that take a value. A known engine is found behind any wrapper. An unknown
# program is found only behind these.
_WRAPPERS = {
    "exec": ("-a",),
    "env": ("-u", "-C"),
    "nohup": (),
    "time": (),
    "setsid": (),
    "sudo": ("-u", "-g"),
    "nice": ("-n",),
    "stdbuf": ("-o", "-e", "-i"),
    "numactl": ("-N", "-m", "-C", "-i", "--cpunodebind", "--membind", "--physcpubind", "--interleave"),
    "taskset": (),
    "timeout": ("-s", "-k"),
}
_SWITCH = re.compile(r"--(?:enable|disable|no|skip)-.*|--trust-remote-code|--enforce-eager")
_SWITCH_VALUES = ("true", "false", "on", "off", "0", "1")
_FLAG = re.compile(r"--?[A-Za-z][\w.+-]*(?==|$)")


@dataclass(frozen=True)
class Flag:
    name: str
    """With hyphens in place of underscores."""
    word: Word
    values: tuple[Word, ...]

    @property
    def end(self) -> int:
        return (self.values or (self.word,))[-1].end


@dataclass(frozen=True)
class Invocation:
    """One call of a program. `engine` is None if the program is not a known engine."""

    whole: "Command"
    command: SimpleCommand
    engine: str | None
    wrappers: tuple[Word, ...]
    program: tuple[Word, ...]
    """Such as `vllm serve`, or `python3 -m sglang.launch_server`."""
    arguments: tuple[Word, ...]

    @property
    def source(self) -> str:
        return self.whole.text

    @property
    def facts(self) -> CommandLine | None:
        return COMMAND_LINES.get(self.engine or "")

    @property
    def name(self) -> str:
        return file_name(self.program[0])

    @property
    def script(self) -> str | None:
        """The path of the shell script that is called, if it is one."""
        path = self.program[-1].text
        return path if self.name in SHELLS or path.endswith(".sh") else None

    @property
    def assignments(self) -> list[Word]:
        """The variables that are set for this program alone."""
        return [*self.command.assignments, *filter(is_assignment, self.wrappers)]

    @cached_property
    def flags(self) -> list[Flag]:
        return read_flags(self.arguments, several_values=bool(self.engine))

    @property
    def positionals(self) -> list[Word]:
        taken = {word.end for flag in self.flags for word in (flag.word, *flag.values)}
        return [word for word in self.arguments if word.end not in taken]

    def flag(self, *names: str) -> Flag | None:
        """The last flag with one of these names, which is the one that the engine obeys."""
        return next((flag for flag in reversed(self.flags) if flag.name in names), None)

    def value(self, *names: str) -> Word | None:
        flag = self.flag(*names)
        return flag.values[0] if flag and flag.values else None

    @property
    def model(self) -> Word | None:
        """The argument that names the weights."""
        if not self.facts:
            return None
        flagged = self.value(*self.facts.model_flags)
        if self.facts.positional_model and self.positionals:
            first = self.positionals[0]
            # A variable among the flags, such as $EXTRA, may hold further flags.
            if not flagged or (first == self.arguments[0] and "$" not in first.raw):
                return first
        return flagged

    def variables(self, given: Mapping[str, str | None], *, complete: bool = False) -> Lookup:
        """Return a lookup of the variables at the time when this program starts.

        `complete` means that no variable except those in `given` is set from outside.
        """
        known = dict(given)

        def lookup(name: str) -> str | None:
            return known.get(name, "" if complete else None)

        for command in self.whole.steps:
            if command.start >= self.command.start:
                break
            if command.name in ("source", ".", "eval", "module") or command.conditional:
                complete = False
            for word in assignments_of(command):
                name, value = word.partition()
                certain = not command.conditional and not name.endswith("+")
                known[name.removesuffix("+")] = value.expand(lookup) if certain else None
        return lookup


def assignments_of(command: SimpleCommand) -> list[Word]:
    """The assignments that stay in effect after this command."""
    if command.name in DECLARATIONS:
        return list(filter(is_assignment, command.words))
    return [] if command.words else list(command.assignments)


def read_flags(words: Sequence[Word], *, several_values: bool = False) -> list[Flag]:
    flags: list[Flag] = []
    expects_value = False
    for word in words:
        if match := _FLAG.match(word.text):
            expects_value = "=" not in word.raw
            values = () if expects_value else (_inline_value(word),)
            flags.append(Flag(match[0].replace("_", "-"), word, values))
        elif expects_value and _takes_value(flags[-1], word, several_values):
            flags[-1] = Flag(flags[-1].name, flags[-1].word, (*flags[-1].values, word))
        else:
            expects_value = False
    return flags


def _inline_value(word: Word) -> Word:
    name, value = word.partition()
    # In "--name=value" the opening quote comes before the name.
    return Word(name[0] + value.raw, value.start - 1) if name[0] in "'\"" else value


def _takes_value(flag: Flag, word: Word, several_values: bool) -> bool:
    if not flag.values:
        return not _SWITCH.fullmatch(flag.name) or word.text.lower() in _SWITCH_VALUES
    # The values of a list are of one kind, so in `--port 80 org/name` the name is not a second port.
    same_kind = word.text.isdigit() == flag.values[0].text.isdigit()
    return several_values and same_kind and "$" not in word.raw and "$" not in flag.values[0].raw


def file_name(word: Word) -> str:
    return word.text.rpartition("/")[2]


def call_of(whole: "Command", command: SimpleCommand) -> Invocation | None:
    """Find the call of a known engine in a command, or else that of the program behind its wrappers."""
    words = command.words
    first = _after_wrappers(words)
    if first == len(words):
        return None
    program = file_name(words[first])
    for start in range(first, len(words)) if program not in (*NOT_SERVERS, *CONTAINER_PROGRAMS) else ():
        engine, end = _engine_at(words, start)
        # The last word of `./bench.py --server llama-server` is a flag's value, not a program.
        follows_flag = start > first and re.fullmatch(r"--[\w-]+", words[start - 1].text)
        if engine and not (follows_flag and end == start + 1 and program not in _RUNNERS):
            return Invocation(whole, command, engine, words[:start], words[start:end], words[end:])
    end = _program_end(words, first)
    return Invocation(whole, command, None, words[:first], words[first:end], words[end:])


def _after_wrappers(words: Sequence[Word]) -> int:
    index = 0
    while index < len(words) and (wrapper := file_name(words[index])) in _WRAPPERS:
        index += 1
        while index < len(words) and (re.match(r"-|\d", words[index].text) or is_assignment(words[index])):
            index += 2 if words[index].text in _WRAPPERS[wrapper] else 1
    return min(index, len(words))


def _program_end(words: Sequence[Word], start: int) -> int:
    """Find where the program's words end. They include an interpreter's options, and its script or module."""
    name, end = file_name(words[start]), start + 1
    if not (name.startswith("python") or name in SHELLS or re.search(r"\$\{?\w*PY", words[start].raw)):
        return end
    while end < len(words) and words[end].text.startswith("-"):
        end += 2 if words[end].text in ("-X", "-W") else 1
    return min(end + 1, len(words))


def _engine_at(words: Sequence[Word], start: int) -> tuple[str | None, int]:
    """The engine whose program begins at this word, if any, and where its arguments begin."""
    end = _program_end(words, start)
    called = [file_name(words[end - 1]), *(word.text for word in words[end : end + 1])]
    for engine, facts in COMMAND_LINES.items():
        for program in map(str.split, facts.programs):
            if called[: len(program)] == program and called[-1] not in facts.other_subcommands:
                return engine, end + len(program) - 1
    return None, end
