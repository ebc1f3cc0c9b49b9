"""A serving command, parsed once. Only the server's own arguments are read as flags."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import PurePosixPath

from dayzero.engines.facts import CommandLine
from dayzero.engines.registry import API_KEY_VARIABLES, ASSUMED, COMMAND_LINES
from dayzero.study.command_arguments import DECLARATIONS, NOT_SERVERS, Invocation, assignments_of, call_of
from dayzero.study.command_syntax import Lookup, SimpleCommand, Word, expansions, simple_commands

_SETUP_PROGRAMS = (*DECLARATIONS, "", "unset", "source", ".", "cd", "ulimit", "module")
_WRITING_NO_FILES = (
    *[*DECLARATIONS, "", "unset"],
    *["set", "echo", "printf", "mkdir", "rm", "sleep", "kill", "pkill", "sysctl", "pip", "pip3", "ray"],
)


@dataclass(frozen=True)
class Command:
    """Get one from `parse_command`, or as `Process.parsed`."""

    text: str

    @cached_property
    def steps(self) -> tuple[SimpleCommand, ...]:
        return simple_commands(self.text)

    @cached_property
    def programs(self) -> tuple[Invocation, ...]:
        return tuple(call for step in self.steps if (call := call_of(self, step)))

    @cached_property
    def calls(self) -> tuple[Invocation, ...]:
        """Each call of a known engine, or else the last call of a program that could be a server."""
        others = [call for call in self.programs if not call.command.piped and call.name not in NOT_SERVERS]
        return tuple([call for call in self.programs if call.engine] or others[-1:])

    @property
    def server(self) -> Invocation | None:
        return self.calls[-1] if self.calls else None

    def runs(self, *programs: str) -> bool:
        return any(step.name in programs for step in self.steps)

    def may_make(self, path: str) -> bool:
        """Whether a path may lead to a file only once the command has run up to its server."""
        if self.runs("cd") and not path.startswith(("/", "~")):
            return True
        start = self.server.command.start if self.server else 0
        if PurePosixPath(path).name in "".join(re.findall(r">\s*(\S+)", self.text[:start])):
            return True
        before = (step for step in self.steps if step.end < start)
        return not all(_writes_no_files(step) or _is_setup(step) for step in before)

    @property
    def downloaded_folders(self) -> list[str]:
        """The folders that `hf download`, `modelscope download` or `git clone` fill."""
        folders = [word.text for call in self.programs if (word := call.value("--local-dir"))]
        clones = (call for call in self.programs if call.name == "git" and call.positionals[1:])
        return folders + [call.positionals[-1].text.removesuffix(".git").split("/")[-1] for call in clones]

    def value(self, *flags: str) -> str | None:
        """The last value that the server is given for one of these flags, without its quotes."""
        word = self.server.value(*(flag.replace("_", "-") for flag in flags)) if self.server else None
        return word.text if word else None

    @cached_property
    def variables_read(self) -> frozenset[str]:
        """The variables that it expands, including those that it sets itself."""
        scripts = [self.text[step.start : step.end] for step in self.steps if step.quote == "'"]
        return frozenset(found.name for text in (self.text, *scripts) for found in expansions(text))

    @property
    def assignments(self) -> list[tuple[SimpleCommand, Word]]:
        """Those that stay in effect, and then those for a server alone."""
        lasting = [(step, word) for step in self.steps for word in assignments_of(step)]
        return lasting + [(call.command, word) for call in self.calls for word in call.assignments]

    @property
    def words(self) -> list[str]:
        """Every word that contains no variable, without its quotes. `--a=b` and `A=b` also give `b`."""
        words = (word for step in self.steps for word in (*step.assignments, *step.words))
        found = []
        for text in filter(None, (word.expand(lambda name: None) for word in words)):
            found.append(text)
            if re.match(r"[\w.-]+=.", text):
                found.append(text.partition("=")[2])
        return found

    @property
    def setup(self) -> str:
        """The shell lines that set up the engine's environment.

        Lines that do other work, such as `pip install`, are left out: every probe runs the setup again.
        """
        call = self.server
        end = call.command.start if call else len(self.text)
        lines = [
            self.text[step.start : step.end] for step in self.steps if step.end <= end and _is_setup(step)
        ]
        if call and call.assignments:
            lines.append(" ".join(["export", *(word.raw for word in call.assignments)]))
        return "\n".join(lines)

    @property
    def program(self) -> str:
        """The server's program, as it is written."""
        return self.server.program[0].raw if self.server else ""

    def context_length(self, engine: str, env: Mapping[str, str]) -> int | None:
        """The longest request that the command allows, as the engine reads its flags."""
        limits = []
        for call in self.calls:
            lookup = call.variables({name: value for name, value in env.items() if "$" not in value})
            # The context is in some keys, so a newer engine's flags count only if the deployment names it.
            if known := COMMAND_LINES.get(call.engine if call.engine in ASSUMED else engine):
                candidates = [known]
            else:
                candidates = [COMMAND_LINES[name] for name in ASSUMED if not COMMAND_LINES[name].slot_flags]
            limits += [_context_of_call(call, facts, lookup) for facts in candidates]
        # Several calls are either branches or replicas, and a request needs to fit only one.
        return max(limits, default=0) or None

    def api_key(self, env: Mapping[str, str], environ: Mapping[str, str]) -> str | None:
        """The key that the command gives its server, by a flag or by the engine's variable."""
        call = self.server
        if not call:
            return None
        known = {name: Word(f'"{text}"', 0).expand(environ.get) for name, text in env.items() if "$" in text}
        lookup = call.variables({**environ, **env, **known}, complete=True)
        inline = dict(word.partition() for word in call.assignments)
        words = [call.value("--api-key"), *map(inline.get, API_KEY_VARIABLES)]
        keys = [word.expand(lookup) for word in words if word]
        stated = [name for name in API_KEY_VARIABLES if name in self.text or name in env]
        return next(filter(None, [*keys, *map(lookup, stated)]), None)


@lru_cache(maxsize=256)
def parse_command(text: str) -> Command:
    return Command(text)


def _is_setup(command: SimpleCommand) -> bool:
    texts = [word.text for word in command.words]
    activates = texts[1:2] == ["activate"] or (command.name == "eval" and "hook" in " ".join(texts))
    return not command.conditional and (command.name in _SETUP_PROGRAMS or activates)


def _writes_no_files(command: SimpleCommand) -> bool:
    words = [word.text for word in command.words if word.text not in ("sudo", "uv")]
    program = words[0] if words else ""
    return program in _WRITING_NO_FILES or (program == "tee" and words[-1].startswith(("/sys/", "/proc/")))


def _context_of_call(call: Invocation, facts: CommandLine, lookup: Lookup) -> int:
    def number(flags: tuple[str, ...]) -> int:
        """The value of one of these flags, or 0 if it is absent or cannot be read."""
        word = call.value(*flags)
        text = word.expand(lookup) if word else None
        match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?)([A-Za-z]*)", text or "")
        if not match:
            return 0
        factors = {"": 1, **facts.suffixes}
        return int(float(match[1]) * factors.get(match[2], 0))

    length = number(facts.context_flags)
    if not facts.slot_flags:
        return length
    # Each of the engine's slots gets an equal share, in whole blocks of 256, unless they share one cache.
    slots = 1 if call.flag(*facts.shared_cache_flags) else number(facts.slot_flags) or 1
    return math.ceil(length / slots / 256) * 256
