"""Tracks the values that a site withholds, gives them placeholders, and finds them in other texts."""

import os
import re
import socket
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from dayzero.errors import DayzeroError
from dayzero.records import starts, timings
from dayzero.redaction import is_secret_name

SECRET = "redacted-secret"
"""Replaces a secret that is already masked in the records. Unlike the mask, it is plain text to a shell."""
_OWN_WORDS = {
    *(timings.NOT_SENT, timings.SESSION_ENDED, timings.STOPPED_EARLY, timings.WORKER_DIED),
    *(timings.INTERRUPTED, starts.INTERRUPTED),
    *("", "stop", "length", "tool_calls", "content_filter", "abort", "error"),
}
"""What dayzero and the protocol write where a server's text can stand. Rules read them."""
_SHORTEST = {"prompt": 20, "answer": 20}
"""By kind, the shortest value that is searched for, if that is not 4. A short answer is no giveaway."""


class Refusal(DayzeroError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"nothing was published, because {reason}")


class Withheld(NamedTuple):
    kind: str
    name: str
    """Where it was first found."""


_OF_SERVERS = (Withheld("value", "served_name"), Withheld("value", "engine_version"))
"""A server's words for itself. They are withheld, but the author may well say them."""


class PrivateValues:
    def __init__(self, hide: Iterable[str] = (), keep: Iterable[str] = (), *, prompts: bool = False) -> None:
        self.hidden, self.keep, self.prompts = set(hide) - {""}, set(keep), prompts
        self.declared: set[str] = set()
        """The names that the study declares, in lower case."""
        self.public: set[str] = set()
        """The settings that went out, in lower case. Under another name, such a value gives nothing away."""
        self.questions: set[str] = set()
        """The user's own prompts to checks, where they are withheld."""
        self.placeholders: dict[str, str] = {}
        self.withheld: dict[str, Withheld] = {}
        self.of_setup: dict[str, Withheld] = {}
        """Those of the withheld values that the study, its inputs or its starts hold."""
        self.counts: Counter[str] = Counter()
        self._branches: dict[int, list[str]] = {}
        self._searched: dict[str, Withheld] = {}
        self._unmistakable: list[str] = []
        for value in sorted(self.hidden):
            self.placeholder("name", value, "--hide")

    def placeholder(self, kind: str, value: str, name: str = "") -> str:
        """Withhold a value. Only equal values get the same number."""
        if value not in self.placeholders:
            self.counts[kind] += 1
            self.placeholders[value] = f"redacted-{kind}-{self.counts[kind]}"
            self.withheld[value] = Withheld(kind, name)
        return self.placeholders[value]

    def said(self, text: str) -> str:
        """Withhold someone else's text whole. An HTTP status in it stays."""
        if text in _OWN_WORDS:
            return text
        status = re.search(r"\bHTTP [1-5]\d\d\b", text)
        return (f"{status[0]}: " if status else "") + self.placeholder("text", text)

    def identity(self, text: str) -> str:
        """Withhold a fingerprint, since a short setting could be found by trying values against it."""
        is_digest = re.fullmatch(r"(sha256:)?[0-9a-f]{64}", text)
        return text if is_digest or not text else self.placeholder("id", text)

    def shape_of(self, output: str) -> str:
        """Replace a model's output by letters that show only where it parts from the other outputs."""
        letters = []
        for position, character in enumerate(output):
            branches = self._branches.setdefault(hash(output[:position]), [])
            if character not in branches:
                branches.append(character)
            letters.append(chr(ord("a") + branches.index(character)))
        return "".join(letters)

    def unhidden(self, text: str) -> str:
        return self._replaced(text, self.hidden)

    def answer(self, text: str) -> str:
        """A model's words, without any secret or address that its server has slipped in."""
        return self._replaced(text, self._unmistakable)

    def _replaced(self, text: str, values: Iterable[str]) -> str:
        for value in sorted((value for value in values if value in text), key=len, reverse=True):
            text = text.replace(value, self.placeholder("value", value))
        return text

    def begin_searching(self, folders: Iterable[Path] = ()) -> None:
        """Fix what is searched for: the settings withheld so far, and what gives this machine away."""
        self.of_setup = {
            value: entry for value, entry in self.withheld.items() if entry.kind not in ("text", "id")
        }
        found = {value: entry for value, entry in self.of_setup.items() if entry not in _OF_SERVERS}
        found |= {socket.gethostname(): Withheld("host", "this machine's name")}
        for folder in Path.cwd(), Path(os.environ.get("HOME", "/")), *folders:
            if len(folder.parts) > 2:
                found[str(folder)] = Withheld("path", "a folder of this machine")
        for name in filter(is_secret_name, os.environ):
            value = os.environ[name].strip()
            if len(value) >= (12 if value.isalpha() else 8):  # a stand-in such as `dummy` is no secret
                found[value] = Withheld("secret", f"this machine's {name}")
        for value, entry in list(found.items()):
            if entry.kind == "host" and entry.name.endswith(("host", "machine's name")):
                found.setdefault(value.partition(".")[0], entry)  # gpu7.example.org is also gpu7
            elif entry.kind == "host":
                found.setdefault(re.split("[:/]", value)[0], entry)
        public = {*self.public, *self.declared, "localhost"}
        for value, entry in found.items():
            kind, is_hidden = entry.kind, value in self.hidden
            is_public = kind == "server" or value in self.keep or value.lower() in public
            if not is_hidden and (is_public or len(value) < _SHORTEST.get(kind, 4) or value.isdigit()):
                continue
            self._searched[value] = entry
            is_no_word = kind in ("secret", "host") and len(value) > 5 and not value.isalpha()
            if is_hidden or is_no_word or (kind == "path" and value.count("/") > 1):
                self._unmistakable.append(value)

    def find(self, text: str, *, in_prose: bool = False) -> str | None:
        """Describe a withheld value that a text holds. A plain word counts only in prose."""
        for value in self._searched if in_prose else self._unmistakable:
            as_word = rf"(?<![A-Za-z0-9]){re.escape(value)}(?![A-Za-z0-9])" if value in text else None
            if as_word and (value in self.hidden or re.search(as_word, text)):
                kind, name = self._searched[value]
                return f"the private value {f'{value[:3]}…' if kind == 'secret' else value} ({name or kind})"
        return None
