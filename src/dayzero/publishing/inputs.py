"""Copies the study's small inputs into a site, each scrubbed as its kind needs."""

import json
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from dayzero.files import write_atomic
from dayzero.publishing.pictures import scrubbed_picture
from dayzero.publishing.private import SECRET
from dayzero.publishing.prose import require_public
from dayzero.publishing.scrubbing import Scrubber
from dayzero.publishing.stored_study import read_yaml, study_as_run
from dayzero.publishing.study_keys import entries
from dayzero.records.base import DamagedRecord
from dayzero.records.inputs import ONLY_TRAFFIC, PICTURES, SCRIPTS, SETTINGS, stored_inputs, stored_path
from dayzero.records.layout import ResultsDir
from dayzero.redaction import MASK, map_texts
from dayzero.study.traffic import FILE_KEYS
from dayzero.yaml_text import yaml_text

_OF_PROMPTS = (*PICTURES, *ONLY_TRAFFIC, ".jsonl", ".csv")


@dataclass(frozen=True)
class Input:
    path: Path
    written: str
    """The path of the file or its folder, as the study writes it."""
    inside: PurePosixPath
    is_prompts: bool
    """Whether it holds the user's prompts, pictures or evaluation sets. These are not scrubbed."""

    @property
    def name(self) -> str:
        return str(PurePosixPath(self.written, self.inside))

    def goes_out(self, scrubber: Scrubber) -> bool:
        return self.written not in scrubber.hidden and (scrubber.prompts or not self.is_prompts)

    @property
    def _is_code(self) -> bool:
        return not self.is_prompts and self.path.suffix.lower() not in (*SCRIPTS, *SETTINGS)

    def copy(self, target: Path, scrubber: Scrubber) -> None:
        """Write any copy under its scrubbed path. `target` only gives the results folder."""
        if self.goes_out(scrubber):
            results = ResultsDir(target.parents[len(self.inside.parts) + 2])
            path = stored_path(results, scrubber.setting(self.written)) / self.inside
            write_atomic(path, self._content(scrubber))

    def require_public(self, scrubber: Scrubber) -> None:
        """Check code and templates, which are the author's words and so are never rewritten."""
        if self._is_code:
            remedy = f"leave the file out with --hide {self.written}"
            require_public(self._text(), self.name, scrubber, remedy)

    def _content(self, scrubber: Scrubber) -> str | bytes:
        """Shell and YAML files lose their comments."""
        suffix = self.path.suffix.lower()
        if suffix in PICTURES:
            return scrubbed_picture(self.path, scrubber)
        if self.is_prompts or self._is_code:
            return self.path.read_bytes()
        if suffix in SCRIPTS:
            shebang = "#!/usr/bin/env bash\n" if self._text().startswith("#!") else ""
            return shebang + scrubber.command(self._text()).lstrip()
        try:
            data = json.loads(self._text()) if suffix == ".json" else read_yaml(self.path)
        except (ValueError, DamagedRecord):
            return scrubber.said(self._text())
        if isinstance(data, dict) and isinstance(data.get("dependencies"), list):
            lists = {key: data[key] for key in ("channels", "dependencies") if key in data}
            return yaml_text(map_texts(lists, lambda entry: _package(entry, scrubber)))
        clean = scrubber.fields(data)
        if suffix != ".json":
            return yaml_text(clean)
        return self._text() if clean == data else json.dumps(clean, indent=1) + "\n"

    def _text(self) -> str:
        return self.path.read_bytes().decode("utf-8-sig", "replace").replace(MASK, SECRET)


def _package(entry: str, scrubber: Scrubber) -> str:
    """Scrub an entry of a conda file. It declares its packages and channels, but not their addresses."""
    if "/" not in entry:
        return entry
    words = entry.split()
    return " ".join(word if word[0] == "-" and "=" not in word else scrubber.setting(word) for word in words)


def study_inputs(results: ResultsDir) -> list[Input]:
    if not results.study_file.exists():
        return []
    of_prompts = {
        value
        for section, key, value in entries(study_as_run(results))
        if isinstance(value, str) and (key in (*FILE_KEYS, "task_folder") or section in FILE_KEYS)
    }
    return [
        Input(path, written, inside, written in of_prompts or path.suffix.lower() in _OF_PROMPTS)
        for written, inside, path in stored_inputs(results)
    ]
