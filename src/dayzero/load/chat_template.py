"""Renders a model's chat template here, as an engine would, from the files beside its tokenizer."""

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from dayzero.files import read_json
from dayzero.load.words import vocabulary

_SAMPLE = "the quick brown fox"


class ChatTemplate:
    """A model's chat template. `fields` are the extra fields of a request; some of them reach it."""

    def __init__(self, folder: Path, fields: Mapping[str, Any]) -> None:
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        self._folder = folder
        self._template = None
        config = read_json(folder / "tokenizer_config.json")
        source = read_json(folder / "chat_template.json").get("chat_template") or config.get("chat_template")
        with suppress(OSError, ValueError):
            source = (folder / "chat_template.jinja").read_text(encoding="utf-8")
        if not isinstance(source, str) or {"chat_template", "add_generation_prompt"} & fields.keys():
            return
        variables = {
            name: token.get("content") if isinstance(token, dict) else token
            for name, token in config.items()
            if name.endswith("_token") and token
        }
        if "reasoning_effort" in fields:
            variables["reasoning_effort"] = fields["reasoning_effort"]
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.globals["strftime_now"] = time.strftime
        # As in the engines. Jinja's own filter sorts keys and escapes HTML.
        environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
        with suppress(Exception):  # a template is a program, and may need what only the engine gives it
            variables |= fields.get("chat_template_kwargs") or {}
            self._template = environment.from_string(source, variables)

    def render(self, messages: Sequence[object], tools: Sequence[object] = ()) -> str | None:
        """Render a conversation. None if the model has no template, or the template fails here."""
        with suppress(Exception):
            if self._template:
                more = {"tools": tools} if tools else {}
                return self._template.render(messages=messages, add_generation_prompt=True, **more)
        return None

    def added_tokens(self) -> int | None:
        """How many tokens it puts around one user's message, or None if that is unknown."""
        text = self.render([{"role": "user", "content": _SAMPLE}])
        with suppress(Exception):  # the tokenizer may be missing or damaged
            if text and _SAMPLE in text:
                words = vocabulary(str(self._folder / "tokenizer.json"))
                return words.count(text) - words.count(_SAMPLE)
        return None
