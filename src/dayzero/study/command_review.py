"""What all reviews of a command share: the values of its variables, and the kinds of outcome."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dayzero.engines.registry import CONFIG_FLAGS
from dayzero.study.command import parse_command
from dayzero.study.command_arguments import Invocation
from dayzero.study.command_edits import without_assignments
from dayzero.study.command_mistakes import MAX_COMMAND, beyond_limits
from dayzero.study.command_syntax import Edit, Word
from dayzero.study.deployments import Deployment, Process
from dayzero.study.fields import model_variable, variable

# What the supplied variables stand for while a command is reviewed.
WEIGHTS = "/verified-weights/"
FREE_PORT = "free-port"
_POD_PORT = 8000
_KNOWN_AT_THE_START = ("HOST", "NODE_RANK", "NNODES", "HEAD_ADDR", "HEAD_PORT")


@dataclass(frozen=True)
class Change:
    """It must follow from the study's text alone, since an audit derives it again on another machine."""

    text: str
    edits: Sequence[Edit] = ()
    deployment_keys: dict[str, Any] = field(default_factory=dict)
    process_keys: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Refusal:
    text: str


@dataclass(frozen=True)
class Remark:
    text: str


Outcomes = Iterator[Change | Refusal | Remark]


@dataclass(frozen=True)
class Review:
    """The review of one call in the command of one process."""

    deployment: Deployment
    name: str
    call: Invocation
    here: bool
    """Whether it is about to run on this machine. Its files and variables must then exist."""

    @property
    def process(self) -> Process:
        return self.deployment.launches[self.name]

    @property
    def port(self) -> str:
        return str(self.process.port or (_POD_PORT if self.deployment.kubernetes else FREE_PORT))

    @property
    def has_own_image(self) -> bool:
        """Whether it runs in another image than the engine's usual one, which may hold anything."""
        image, facts = self.process.image, self.call.facts
        return bool(image) and not (facts and facts.image_names[0] in str(image))

    def stated(self, word: Word | None) -> str | None:
        """A word's value, if the study decides it."""
        return self.value(word, dict.fromkeys(os.environ))

    def value(self, word: Word | None, outside: Mapping[str, str | None] = os.environ) -> str | None:
        if word is None:
            return None
        given = {**outside, **dict.fromkeys(_KNOWN_AT_THE_START)}
        for peer in self.deployment.launches:
            given |= dict.fromkeys([variable(peer, "HOST"), variable(peer, "PORT")])
        given |= {model_variable(name): WEIGHTS + name for name in self.deployment.all_models}
        given |= {"PORT": self.port, variable(self.name, "PORT"): self.port}
        given |= {name: Word(f'"{value}"', 0).expand(given.get) for name, value in self.process.env.items()}
        return word.expand(self.call.variables(given, complete=not self.has_own_image))

    def reads(self, name: str) -> bool:
        texts = (self.call.source, *self.process.env.values())
        return any(name in parse_command(text).variables_read for text in texts)

    def replacing(self, word: Word, name: str) -> list[Edit]:
        """The edits that put one of dayzero's variables in the place of a word."""
        return [(word.start, word.end, f"${name}"), *without_assignments(self.call, name)]

    def adding(self, arguments: str) -> Edit:
        return self.call.command.end, self.call.command.end, f" {arguments}"

    def may_be_set_elsewhere(self, flag: str) -> bool:
        """Whether a config file, the engine's variable, or a word such as $EXTRA may set this flag."""
        name = self.call.facts.variables.get(flag) if self.call.facts else None
        if name and (name in self.call.source or name in self.process.env or name in os.environ):
            return True
        words = (word for word in self.call.arguments if word.text.startswith("$") and word.text != "$HOST")
        in_variable = any(value is None or flag in value for value in map(self.value, words))
        return in_variable or bool(self.call.flag(*CONFIG_FLAGS))

    def calls_in_script(self) -> list[Invocation]:
        """The engines that a wrapper script calls, if it is on this host and sources no other script."""
        script = self.call.script
        if not script or self.process.image or not Path(script).is_file():
            return []
        with Path(script).open(errors="replace") as file:
            text = file.read(MAX_COMMAND + 1)
        if beyond_limits(text) or parse_command(text).runs("source", "."):
            return []
        return [call for call in parse_command(text).calls if call.engine and not call.flag(*CONFIG_FLAGS)]
