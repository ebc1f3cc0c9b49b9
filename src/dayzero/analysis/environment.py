"""What each deployment ran on, from the records of the starts that served its results."""

from collections.abc import Iterator, Mapping

import pandas as pd

from dayzero.analysis.results import DeploymentResults, StudyResults
from dayzero.analysis.settings import loaded_models, settings_by_deployment
from dayzero.engines.registry import ENGINE_PACKAGES
from dayzero.hardware.vendors import VENDORS
from dayzero.records.provenance import Weights
from dayzero.records.starts import StartRecord
from dayzero.wording import count, grouped

HARDWARE = (*dict.fromkeys(vendor.noun for vendor in VENDORS.values()), "CPU", "Stated hardware")
"""The facts that say what a deployment ran on, the most informative first."""


def environment_facts(study: StudyResults) -> dict[str, dict[str, str]]:
    """Collect each deployment's facts. A fact that changed between starts lists each of its values."""
    return {deployment.name: _facts(deployment) for deployment in study.deployments}


def by_deployment(facts: Mapping[str, Mapping[str, str]]) -> pd.DataFrame:
    """A row for each item, and a column for each deployment of which anything is known."""
    known = {deployment: items for deployment, items in facts.items() if items}
    items = list(dict.fromkeys(item for own in known.values() for item in own))
    return pd.DataFrame(known, index=items).rename_axis(index="item", columns="deployment")


def environment_frame(study: StudyResults) -> pd.DataFrame:
    return by_deployment(environment_facts(study))


def settings_frame(study: StudyResults) -> pd.DataFrame:
    return by_deployment(settings_by_deployment(study))


def _facts(deployment: DeploymentResults) -> dict[str, str]:
    pairs = [("Engine", deployment.plan.engine), ("Stated hardware", deployment.plan.hardware)]
    for start in deployment.serving_starts:
        pairs += _start_facts(start, loaded_models(deployment, start))
    by_name = grouped(dict.fromkeys(pair for pair in pairs if pair[1]), lambda pair: pair[0])
    return {name: " / ".join(value for _, value in same) for name, same in by_name.items()}


def _start_facts(start: StartRecord, models: dict[str, Weights]) -> Iterator[tuple[str, str]]:
    provenance = start.provenance
    yield "Engine version", start.engine_version or ""
    for package in ENGINE_PACKAGES:
        yield "Engine package", provenance.packages.get(package, "")
    yield "Launcher", start.launcher
    yield "Served name", start.served_name or ""
    for name, weights in models.items():
        model = "Model" if name == "model" else f"Model {name}"
        size = sum(file.size for file in weights.files)
        yield model, weights.source
        yield f"{model} revision", weights.revision or ""
        yield f"{model} files", f"{count(len(weights.files), 'file')}, {size / 1e9:,.2f} GB" if size else ""
        yield f"{model} digest", weights.digest
        for file in weights.derived:
            yield f"{model} as converted", f"{file.path}, {file.size / 1e9:,.2f} GB, SHA256 {file.sha256}"
    for image in provenance.images.values():
        yield "Image", image
    for sha256 in provenance.image_files.values():
        yield "Image file", f"SHA256 {sha256}"
    for path, sha256 in provenance.mounts.items():
        yield f"Mount {path}", f"SHA256 {sha256}"
    for probe in start.probes:
        yield from probe.facts.items()
