"""Opens the baseline or the candidate of `dayzero compare` as a study. A file is imported first."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from dayzero.analysis import load
from dayzero.analysis.environment import environment_facts
from dayzero.analysis.study import Study
from dayzero.errors import DayzeroError
from dayzero.files import bundled
from dayzero.importers.importing import import_results
from dayzero.importers.sources import read_text
from dayzero.records.layout import ResultsDir

PUBLISHED = "published:"


class Side:
    """The baseline or the candidate. `remark` says whose figures these are, or that they are unverified."""

    def __init__(self, name: str, study: Study, remark: str = "") -> None:
        self.name, self.study, self.remark = name, study, remark
        self.findings = study.findings  # made now, while the records of an imported file still exist
        self.facts = environment_facts(study)
        """The environment and the settings of each deployment."""
        for deployment in study.deployments:
            self.facts[deployment.name] |= dict(_settings(deployment.plan.settings))
        stated = study.rounds[study.rounds["engine_version"] != ""]  # a rounds.csv has no records of starts
        for owner, versions in stated.groupby("deployment")["engine_version"]:
            self.facts[str(owner)].setdefault("Engine version", " / ".join(versions.unique()))
        self.rows = study.matrix.groupby(["deployment", "case"])


def read_side(name: str) -> Side:
    shipped = {
        PUBLISHED + file.name.partition(".published")[0]: file
        for file in sorted(bundled("config/studies").glob("*.published.csv"))
    }
    path = shipped.get(name, Path(name))
    if path.is_file():
        return _from_file(name, path)
    sites = [file.parent for file in path.glob("results/*/manifest.json")]
    folders = [path, ResultsDir.of(name).folder]
    if len(sites) == 1:
        folders += sites
    for folder in folders:
        if ResultsDir(folder).manifest_file.is_file():
            study = load(folder)
            remark = "Imported from other tools; unverified." if study.manifest.imported else ""
            return Side(name, study, remark)
    studies = [file.parent.name for file in sorted(Path("results").glob("*/manifest.json"))]
    raise DayzeroError(
        f"{name} is no study in results/, no results folder or site, and no file; "
        f"choose from {', '.join([*studies, *shipped])}"
    )


def _from_file(name: str, path: Path) -> Side:
    """Import a file. A comment such as `# vllm: GPUs: 8` is a fact of a deployment; others are the remark."""
    comments = re.findall(r"^# *(.*?)\s*$", read_text(path), re.M)
    with tempfile.TemporaryDirectory() as scratch:
        results = ResultsDir(Path(scratch, "side"))
        import_results([path], results, pool=True, summary=True)
        study = load(results)
        fact = re.compile(f"({'|'.join(map(re.escape, study.names))}): (.*?): (.*)")
        side = Side(name, study, " ".join(line for line in comments if not fact.match(line)))
    for stated in filter(None, map(fact.match, comments)):
        side.facts[stated[1]][stated[2]] = stated[3]
    return side


def _settings(settings: Mapping[str, object], prefix: str = "Setting ") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _settings(value, f"{prefix}{key}.")
        else:
            yield prefix + key, str(value)
