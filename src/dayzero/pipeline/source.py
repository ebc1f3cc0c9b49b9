"""Where a run's study comes from: a file with overrides, or the config of an importing workflow."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from dayzero.errors import DayzeroError
from dayzero.study.reader import read_study
from dayzero.study.schema import Study
from dayzero.study.source import read_text
from dayzero.yaml_text import yaml_text


@dataclass(frozen=True)
class StudySource:
    study: Study
    text: str
    overrides: list[str]
    """Each as KEY=VALUE."""

    @classmethod
    def from_file(cls, file: Path, config: Mapping[str, Any]) -> Self:
        overrides = _study_keys(config)
        typed = [f"{key}={value}" for key, value in overrides.items()]
        return cls(read_study(file, overrides, here=True), read_text(file), typed)

    @classmethod
    def from_module(cls, config: Mapping[str, Any], files: Mapping[Path, Mapping[str, Any]]) -> Self:
        """Read the study from the config of a workflow that imports dayzero as a module.

        `files` are that workflow's config files, as Snakemake read them.

        If the config came from one of them, that is the study file, so its lock and its relative paths are
        the same as for `dayzero run`. Otherwise they are in the working folder.
        """
        if "deployments" not in config:
            raise DayzeroError(
                'the module\'s `config:` holds no study. Put `configfile: "study.yaml"` before the module, '
                "and `config: config` in it"
            )
        for file, stated in reversed(list(files.items())):
            if "deployments" in stated:
                keys = dict.fromkeys([*stated, *config])
                changed = {key: config.get(key) for key in keys if config.get(key) != stated.get(key)}
                return cls.from_file(file, changed)
        text = yaml_text(_study_keys(config))
        # The text may hold secrets, and only its owner can read a temporary file.
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".yaml") as temporary:
            temporary.write(text)
            temporary.flush()
            try:
                study = read_study(Path(temporary.name))
            except DayzeroError as error:
                raise DayzeroError(str(error).replace(temporary.name, "the module's config")) from None
        return cls(study.model_copy(update={"file": Path(f"{study.study}.yaml").absolute()}), text, [])


def _study_keys(config: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the keys that control the run."""
    return {key: value for key, value in config.items() if key not in ("only", "redo")}
