"""A published study, read from its site as data, and written into a folder where it can run."""

from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from dayzero.analysis import load
from dayzero.errors import DayzeroError
from dayzero.files import write_atomic
from dayzero.progress import Say
from dayzero.provenance.conda_file import conda_platform, read_conda_file
from dayzero.provenance.lock import Lock, environment_key, environment_of, pins, write_lock
from dayzero.provenance.remote import HERE
from dayzero.provenance.traffic_files import case_pins
from dayzero.provenance.weights import scan
from dayzero.publishing import site as sites
from dayzero.publishing.author_files import source_files
from dayzero.publishing.stored_study import checked_manifest, study_as_run, study_from
from dayzero.records.inputs import PICTURES, named_inputs, stored_inputs, traffic_inputs
from dayzero.records.manifest import PlannedDeployment
from dayzero.report.export.folder import write_files
from dayzero.reproducing.values import filled, map_texts, placeholders_in, with_named_secrets
from dayzero.study.deployments import Deployment
from dayzero.study.reader import read_study
from dayzero.study.schema import Study
from dayzero.wording import count, printable
from dayzero.yaml_text import yaml_text

STUDY_FILE = "study.yaml"
ORIGIN_FILE = "reproduces.txt"
"""Contains the digest of the site that a folder reproduces, so that an interrupted run can continue there."""
_RESERVED_NAMES = (STUDY_FILE, "results", "reports", "profiles", "source", "inputs", "..")
# These keys only affect requests and verdicts. All others are shown, including keys that are added later.
_NOT_SHOWN = {
    *("name", "cases", "rounds", "starts", "seed", "validity", "timeouts", "telemetry_interval", "gates"),
    *("check_sampling", "markers", "reasoning", "recall", "agreement", "retests"),
}


class PublishedStudy:
    def __init__(self, site: Path, with_author_files: bool) -> None:
        self.seal = sites.read_seal(site)
        if sites.digest_of(sites.hash_site(site), self.seal) != self.seal.digest:
            raise DayzeroError(f"{site} has changed since it was published; `dayzero audit` says where")
        self.results = sites.site_results(site, self.seal.study)
        self.manifest = checked_manifest(self.results)
        if not self.results.study_file.exists():
            raise DayzeroError(f"{site} holds imported results, and no study that could be run")
        self.with_author_files = with_author_files
        self._data = map_texts(study_as_run(self.results), with_named_secrets)
        if not with_author_files:
            self._data.pop("report", None)
        self.study = study_from(self._data)
        """The study with its placeholders still in it, for the preview."""
        named = named_inputs(self.study)
        self.inputs = [stored for stored in stored_inputs(self.results) if stored[0] in named]
        """The site's inputs that the study names, in the form of `stored_inputs`."""

    def preview(self, study: Study) -> str:
        """Show what it would do here: each deployment's commands, images and addresses, and the files."""
        lines = []
        for name, deployment in study.deployments.items():
            rounds = sum(deployment.rounds_of(case) for case in deployment.matrix)
            lines.append(f"# {name}: {count(rounds, 'round')} of {count(len(deployment.matrix), 'case')}")
            lines.append(yaml_text(deployment.stated(exclude=_NOT_SHOWN)))
        lines += [f"The study uses this file of the site: {file}" for _, _, file in self.inputs]
        remedy = "get it from the author, and put it beside the study"
        lines += [f"The site does not hold {name}; {remedy}." for name in self.absent_traffic()]
        lines += [f"The author's notebook {name} will be run." for name in study.report.notebooks]
        if self.manifest.report.files and not self.with_author_files and not study.report.notebooks:
            lines.append(
                "The author's text and notebooks are left out, and not run; --author-files includes them."
            )
        return printable("\n".join(lines))

    def absent_traffic(self) -> list[str]:
        """The data sets and traces that the study names, and the site does not hold."""
        return sorted(traffic_inputs(self.study).keys() - {written for written, _, _ in self.inputs})

    def _scrubbed_text(self, written: str, file: Path) -> str | None:
        """The text of an input that may hold placeholders. None for a picture, a data set or a trace."""
        if file.suffix in PICTURES or written in traffic_inputs(self.study):
            return None
        return with_named_secrets(file.read_bytes().decode(errors="replace"), "")

    def withheld_values(self) -> dict[str, str]:
        """The placeholders that the run needs values for, each with where it stands."""
        study = self._with_local_inputs(Path()) | {"title": None}
        files = [{str(_local_path(name)): self._scrubbed_text(name, file)} for name, _, file in self.inputs]
        return placeholders_in([study, *files])

    def was_prepared_in(self, folder: Path) -> bool:
        origin = folder / ORIGIN_FILE
        if origin.is_file() and origin.read_text().strip() == self.seal.digest:
            return True
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise DayzeroError(f"{folder} is not empty; name a new folder with --output")
        return False

    def prepare(self, folder: Path, values: Mapping[str, str]) -> Study:
        """Write the study, its lock and its inputs, with the user's values."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # the values may be secrets
        for written, inside, file in self.inputs:
            text, target = self._scrubbed_text(written, file), folder / _local_path(written) / inside
            write_atomic(target, file.read_bytes() if text is None else filled(text, values))
            if target.suffix in (".sh", ".py"):  # a site keeps no file's mode
                target.chmod(0o700)
        if self.with_author_files:
            write_files(folder, source_files(self.results))
        write_atomic(folder / STUDY_FILE, yaml_text(filled(self._with_local_inputs(folder), values)))
        write_atomic(folder / ORIGIN_FILE, f"{self.seal.digest}\n")
        study = read_study(folder / STUDY_FILE)
        if self.results.lock_file.exists():
            write_lock(study, self._lock_for(study, values))
        return study

    def _lock_for(self, study: Study, values: Mapping[str, str]) -> Lock:
        """The site's lock, under the keys that the user's study gives."""
        lock = Lock.model_validate(filled(Lock.read(self.results.lock_file).model_dump(mode="json"), values))
        # An environment's key is made from the name and content of its file, which scrubbing may change.
        usable = {
            entry.digest: entry for key, entry in lock.environments.items() if key.endswith(conda_platform())
        }
        for planned, deployment in self._originals(study):
            spec, entry = environment_of(deployment), usable.get(planned.pins.get("environment", ""))
            if spec and entry:
                lock.environments[environment_key(read_conda_file(spec, study))] = entry
        return lock

    def _originals(self, study: Study) -> Iterator[tuple[PlannedDeployment, Deployment]]:
        """Each deployment of the site that the user's study still has, and what it is there."""
        for planned in self.manifest.deployments:
            if deployment := study.deployments.get(planned.name):
                yield planned, deployment

    def unlocked(self, study: Study, say: Say) -> Iterator[str]:
        """Name the weights, images and environments that will not be the original's."""
        for planned, deployment in self._originals(study):
            digests = pins(study, deployment).values()
            for name, digest in planned.pins.items():
                kind, _, model = name.partition(" ")
                if digest in digests or (kind not in ("weights", "image") and name != "environment"):
                    continue
                if kind != "weights" or not self._has_same_files(study, planned.name, model, say):
                    yield f"{name} of {planned.name}"

    def _has_same_files(self, study: Study, deployment: str, name: str, say: Say) -> bool:
        """Whether a local model has the content that the original served, under any file names.

        A site's lock leaves out a model that is one local file, whose name it would give away.
        """
        model = study.deployments[deployment].all_models.get(name)
        if not (model and model.path and study.locate(model.path).exists()):
            return False
        hashes = sorted(file["sha256"] for file in scan(model, study, HERE, say)[1])
        starts = load(self.results).deployment(deployment).serving_starts
        served = filter(None, (start.provenance.models.get(name) for start in starts))
        return any(hashes == sorted(file.sha256 for file in weights.files) for weights in served)

    def other_traffic(self, study: Study) -> list[str]:
        """Name the data sets and traces whose content differs from the original's."""
        names = set()
        for planned, deployment in self._originals(study):
            original = {case.name: case.pins for case in planned.cases}
            for case in deployment.matrix:
                source = case.dataset or case.trace
                if source and case_pins(study, case) != original.get(case.name):
                    names.add(source.name)
        return sorted(names)

    def _with_local_inputs(self, folder: Path) -> dict[str, Any]:
        """The study, in which an input with a withheld path is named by its copy in `folder`."""
        moved = {}
        for written, _, _ in self.inputs:
            if (local := _local_path(written)) != PurePosixPath(written):
                moved[written] = str((folder / local).absolute() if written.startswith("/") else local)

        def rename(text: str, _key: str) -> str:
            for written in sorted(moved, key=len, reverse=True):
                text = text.replace(written, moved[written])
            return text

        return dict(map_texts(self._data, rename))


def _local_path(written: str) -> PurePosixPath:
    """Choose an input's path in the new folder: its own path, if that is public and stays inside."""
    parts = PurePosixPath(written).parts
    is_inside = parts and not written.startswith(("/", "~")) and ".." not in parts
    if is_inside and "redacted-" not in written and parts[0] not in _RESERVED_NAMES:
        return PurePosixPath(written)
    return PurePosixPath("inputs", *(part.replace("redacted-", "") for part in parts if part.strip("/.")))
