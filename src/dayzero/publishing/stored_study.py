"""Reads the study file and the manifest that are stored with results. They may come from a stranger."""

import tempfile
from pathlib import Path
from typing import Any

from dayzero.errors import DayzeroError
from dayzero.publishing.private import SECRET
from dayzero.records.base import DamagedRecord
from dayzero.records.layout import ResultsDir
from dayzero.records.manifest import Manifest
from dayzero.redaction import MASK
from dayzero.study.fields import MAX_ROUNDS, check_name
from dayzero.study.inheritance import IGNORED_PREFIXES
from dayzero.study.pasting import Pasting
from dayzero.study.reader import read_study
from dayzero.study.schema import Study
from dayzero.study.source import read_source, read_text
from dayzero.yaml_text import yaml_text


def checked_manifest(results: ResultsDir) -> Manifest:
    """Read the manifest, and refuse names that would lead to files outside its folder."""
    manifest = results.manifest()
    try:
        for deployment in manifest.deployments:
            for name in deployment.name, *(case.name for case in deployment.cases):
                check_name(name)
            if any("/" in group for group in deployment.checks):
                raise ValueError("a group of checks is named by a path")
            if any(case.rounds > MAX_ROUNDS for case in deployment.cases):
                raise ValueError(f"a case has more than {MAX_ROUNDS} rounds")
    except ValueError as error:
        raise DamagedRecord(f"{results.manifest_file} is damaged: {error}") from None
    return manifest


def ran_literally(manifest: Manifest) -> bool:
    """Whether a release that changed no command wrote these results."""
    return (manifest.dayzero_version or "0.1.").startswith(("0.1.", "0.2."))


def study_as_run(results: ResultsDir) -> dict[str, Any]:
    """The study as data, with the keys that `--config` replaced, and without comments or unused anchors.

    A `docker run` is given as its keys, since it could not be read once its words are withheld.
    """
    manifest = results.manifest()
    data = read_yaml(results.study_file) | manifest.overrides()
    data = data if ran_literally(manifest) else Pasting(data).study()
    used = (key for key in data if not key.startswith(IGNORED_PREFIXES))
    return {key: data[key] for key in used if data[key] is not None}


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a stored file. A secret's mask is replaced first, because YAML would read it as a list."""
    text = read_text(path).replace(MASK, SECRET)
    try:
        return read_source(path, text).data
    except DayzeroError as error:
        raise DamagedRecord(str(error)) from None


def study_from(data: dict[str, Any], **reading: bool) -> Study:
    """Read a study's data in a folder that holds nothing else. `reading` has the options of `read_study`."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "study.yaml")
        file.write_text(yaml_text(data), "utf-8")
        try:
            return read_study(file, None, **reading)
        except DayzeroError as error:
            raise DamagedRecord(str(error).replace(str(file), file.name)) from None
