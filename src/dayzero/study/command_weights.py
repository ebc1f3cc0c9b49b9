"""Pins the models that a command names, and gives the engine their verified files."""

import json
import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from dayzero.engines.facts import CommandLine
from dayzero.files import cache_dir
from dayzero.study.command_arguments import HUB_NAME
from dayzero.study.command_review import WEIGHTS, Change, Outcomes, Refusal, Remark, Review
from dayzero.study.command_syntax import Word, expansions
from dayzero.study.fields import model_variable
from dayzero.study.weights import QUANTIZATION, Model

_ON_A_HUB = re.compile(
    r"(?P<repo>\w[\w.-]*/\w[\w.-]*|[a-z][a-z\d.-]*)(?<!\.gguf)(?::(?P<tag>[\w-]+))?", re.ASCII
)
"""Only the hub's oldest models, such as gpt2, have no owner. Any other single name is a folder's."""
_PLACEHOLDER = re.compile(r"[\w-]*model[\w-]*|user/repo(:.*)?", re.I)
_FILE_FLAGS = ("-hff", "--hf-file")


class WeightsReview(Review):
    def outcomes(self) -> Outcomes:
        if self.call.facts:
            yield from self._main_model(self.call.facts)
            yield from self._draft(self.call.facts)
        else:
            yield from self._unknown_program()
        sets_model = "MODEL" in self.process.env or re.search(r"MODEL=|\$\{MODEL:", self.call.source)
        if self.reads("MODEL") and not (self.deployment.model or sets_model or "MODEL" in os.environ):
            yield Refusal("the command uses $MODEL, but there is no model; add model: with a repo or path")

    def _main_model(self, facts: CommandLine) -> Outcomes:
        call = self.call
        word = call.value(*(flag for flag in facts.download_flags if flag not in _FILE_FLAGS)) or call.model
        if not word:
            yield from self._missing_model(facts)
            return
        value = self.stated(word) or ""
        name = self._name_of(value)
        if not name or not self._has_files_of(name, word):
            yield from self._pin("model", word)
            return
        downloads = [flag for flag in call.flags if flag.name in facts.download_flags]
        edits = self.replacing(word, model_variable(name))
        if downloads:
            edits[:1] = [(flag.word.start, flag.end, "") for flag in downloads]
            edits.append((call.program[-1].end, call.program[-1].end, f" -m ${model_variable(name)}"))
        # Requests go on naming the model as the recipe did, and not by the path of the verified copy.
        is_named = call.flag(*facts.name_flags, *facts.config_flags)
        if not is_named and (self.deployment.all_models[name].repo or value == self.deployment.served_name):
            edits.append(self.adding(f"{facts.name_flags[0]} {shlex.quote(value)}"))
        projector = "; for images, add --mmproj" if downloads and not call.flag("--mmproj", "-mm") else ""
        yield Change(f"${model_variable(name)}, the verified copy, stands for {value}{projector}", edits)

    def _missing_model(self, facts: CommandLine) -> Outcomes:
        end = self.call.program[-1].end
        if self.call.positionals or any(map(self.may_be_set_elsewhere, facts.model_flags[:1])):
            return
        if self.deployment.model:
            is_positional = self.call.program[-1].text == "serve" or not facts.model_flags
            text = " $MODEL" if is_positional else f" {facts.model_flags[0]} $MODEL"
            yield Change("the engine is given $MODEL", [(end, end, text)])
        else:
            yield Refusal("the command names no model, and neither does the study; add one")

    def _draft(self, facts: CommandLine) -> Outcomes:
        for flag in facts.draft_flags:
            word, value = self._draft_under(flag)
            if not (word and value and "/" in value):  # `ngram` and the like are methods
                continue
            if not (name := self._name_of(value)):
                yield from self._pin("draft", Word(shlex.quote(value), 0))
                continue
            variable = model_variable(name)
            edits = self.replacing(word, variable)
            if (setting := self.stated(word) or "") != value:
                text = shlex.quote(setting).replace(f'"{value}"', f'"\'"${variable}"\'"')
                edits[0] = word.start, word.end, text
            elif "hf" in flag and (download := self.call.flag(flag)):
                edits[0] = download.word.start, download.end, f"-md ${variable}"
            yield Change(f"${variable}, the verified copy, stands for {value}", edits)

    def _draft_under(self, flag: str) -> tuple[Word | None, str | None]:
        """The word that names a draft by this flag, alone or inside JSON, and that name."""
        if word := self.call.value(flag):
            return word, self.stated(word)
        parent, _, key = flag.partition(".")
        word = self.call.value(parent, "-sc") if key else None
        try:
            return word, str(json.loads(self.stated(word) or "")[key])
        except (ValueError, LookupError, TypeError, RecursionError):
            return None, None

    def _name_of(self, value: str) -> str | None:
        """Which of the deployment's models a hub's name or a path is."""
        source = self._source(value) or {}
        for name, model in self.deployment.all_models.items():
            is_same_repo = model.repo and model.repo.lower() == source.get("repo", "").lower()
            if is_same_repo or (model.path and not model.gguf and model.path == source.get("path")):
                return name
        return None

    def _has_files_of(self, name: str, word: Word) -> bool:
        """Whether the model has the revision and the files that the command asks for, or the study's own."""
        model, asked = self.deployment.all_models[name], self._asked_for(word) or {}
        has_files = model.include or model.gguf or "include" not in asked
        return bool(has_files) and asked.get("revision") in (None, model.revision)

    def _pin(self, name: str, word: Word) -> Outcomes:
        """Make what a word names one of the deployment's models, or say why it cannot be."""
        value, model = self.value(word), self.deployment.all_models.get(name)
        shown, variable = value or word.raw, model_variable(name)
        source = self._asked_for(word) if name == "model" else self._source(value or "")
        if (value == "" and (self.here or not model)) or self._may_be_verified(value, model):
            return
        path, known = (source or {}).get("path"), model.stated() if model else {}
        is_missing = path and self._is_missing(path)
        only_adds = source and "repo" in source and "repo" in known and source | known == known | source
        if model and not only_adds:
            yield Refusal(
                f"the engine is given {shown}, but the study's {name} is {model.repo or model.path}"
                + (f" at {model.revision}" if model.revision else "")
                + f"; write ${variable} in its place, or name the same in both"
            )
        elif _PLACEHOLDER.fullmatch(shown) and not (
            self.call.whole.may_make(shown) or (path and not is_missing)
        ):
            yield Refusal(f"{shown} looks like a placeholder; write the model's owner/name, or its path")
        elif is_missing:
            yield Refusal(f"there is no {path}; a path is relative to the study file")
        elif source:
            source = known | source
            others = {key: other.stated() for key, other in self.deployment.models.items()}
            keys = {"model": source} if name == "model" else {"models": others | {name: source}}
            yield Change(f"{shown} is pinned as the {name}", deployment_keys=keys)
        elif self.process.image and shown.startswith("/") and not self._may_exist_inside(shown):
            yield Refusal(f"the image has no {shown}; add model: with a repo or path, and write ${variable}")
        else:
            yield Remark(f"{shown} is not pinned, so the report cannot name the {name}")

    def _asked_for(self, word: Word) -> dict[str, Any] | None:
        """The keys of the main model, with what other flags say about it."""
        source = self._source(self.stated(word) or "")
        if not source or "repo" not in source:
            return source
        if revision := self.call.value("--revision"):
            source["revision"] = self.stated(revision)
        if file := self.call.value(*_FILE_FLAGS):
            source["include"] = [re.sub(r"-\d{5}(?=-of-)", "-*", file.text)]
        return source

    def _source(self, value: str) -> dict[str, Any] | None:
        """The keys of the model that a hub's name or a path stands for. None if it cannot be pinned."""
        pod, is_llama = self.deployment.kubernetes, self.call.engine == "llama.cpp"
        if not value or "://" in value or value.startswith(WEIGHTS) or (pod and not pod.claim):
            return None
        if "MODEL" in self.process.env and not self.deployment.model:
            return None
        if _is_under(value, self.call.whole.downloaded_folders):
            return None
        if (named := _ON_A_HUB.fullmatch(value)) and not Path(self.deployment._folder or "", value).is_dir():
            source: dict[str, Any] = {"repo": named["repo"]}
            if named["tag"] or is_llama:
                source["include"] = [QUANTIZATION + (named["tag"] or "")]
            settings = f"{self.call.source} {self.process.env}"
            if re.search(r"USE_MODELSCOPE\W+(true|1)\b", settings, re.I):
                source["hub"] = "modelscope"
            return source
        if self.call.whole.may_make(value):
            return None
        if not self.process.image:
            return {"path": value}
        if pod:
            return None if self._is_mounted_in_pod(value) else {"path": value}
        for volume in self.deployment.container.volumes if self.deployment.container else ():
            outside, _, inside = volume.removesuffix(":ro").removesuffix(":rw").partition(":")
            if inside and outside[:1] in "/.~" and _is_under(value, [inside]):
                return {"path": str(PurePosixPath(outside, PurePosixPath(value).relative_to(inside)))}
        return None

    def _is_missing(self, path: str) -> bool:
        """Whether a path is known not to exist."""
        container = self.deployment.container
        is_elsewhere = self.deployment.kubernetes or self.process.host or (container and container.context)
        return self.here and not is_elsewhere and not self._beside_study(path).exists()

    def _beside_study(self, path: str) -> Path:
        return Path(self.deployment._folder or "", os.path.expanduser(path))  # noqa: PTH111 (~nobody would raise)

    def _is_mounted_in_pod(self, path: str) -> bool:
        patch = json.dumps(self.deployment.kubernetes.patch if self.deployment.kubernetes else {})
        return _is_under(path, re.findall(r'"mountPath": "(.*?)"', patch))

    def _may_exist_inside(self, path: str) -> bool:
        return self.has_own_image or self.call.whole.may_make(path) or self._is_mounted(path)

    def _is_mounted(self, path: str) -> bool:
        container = None if self.deployment.kubernetes else self.deployment.container
        has_volumes = container and (container.volumes or re.search("mount|bind|-v", str(container.options)))
        return bool(has_volumes) or _is_under(path, self.deployment.mounts) or self._is_mounted_in_pod(path)

    def _may_be_verified(self, value: str | None, stated: Model | None) -> bool:
        """Whether a value may lead to one of the study's models, or to a copy of the `stated` one.

        The running server is asked later.
        """
        models = self.deployment.all_models
        if not models or (value and HUB_NAME.fullmatch(value) and not Path(value).exists()):
            return False
        if value is None:
            is_local = self.process.image or any(model.path for model in models.values())
            return bool(is_local or self.reads("MODEL") or self.call.whole.runs("source", ".", "eval"))
        before = self.call.source[: self.call.command.start]
        copied = {found.name for found in expansions(before)} & set(map(model_variable, models))
        if value.startswith(WEIGHTS) or (stated and copied and value.startswith(("/", ".", "~"))):
            return True
        if self.process.image:
            is_ours = "model" in models and _is_under(value, ["/model"])
            return is_ours or bool(stated and value.startswith("/") and self._is_mounted(value))
        return any(self._holds(model, value) for model in models.values())

    def _holds(self, model: Model, value: str) -> bool:
        path = Path(os.path.realpath(os.path.expanduser(value)))  # noqa: PTH111
        if model.path and not model.gguf:
            may_move = not value.startswith("/") and self.call.whole.runs("cd")
            return may_move or path.is_relative_to(self._beside_study(model.path).resolve())
        in_hubs_cache = f"models--{model.repo}".replace("/", "--") in path.parts
        return in_hubs_cache or path.is_relative_to(cache_dir().resolve())

    def _unknown_program(self) -> Outcomes:
        model, calls = self.deployment.model, self.calls_in_script()
        if not model:
            return
        names = [call.model.expand(call.variables({})) or "" if call.model else "" for call in calls]
        on_a_hub = [name for name in names if HUB_NAME.fullmatch(name) and not Path(name).exists()]
        if calls and on_a_hub == names and not calls[0].whole.runs("cd"):
            yield Refusal(
                f'{self.call.script} gives the engine {names[0]}; write "$MODEL" there in its place'
            )
        for word in (*self.call.positionals, self.call.value("--model", "--model-path", "--model-id")):
            if word and word.text == model.repo and not (self.reads("MODEL") or self.call.script):
                yield Change(
                    f"$MODEL, the verified copy, stands for {word.text}", self.replacing(word, "MODEL")
                )


def _is_under(path: str, folders: Iterable[str]) -> bool:
    return any(map(PurePosixPath(path).is_relative_to, folders))
