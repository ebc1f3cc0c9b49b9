"""Where a study's records live. Names in a study never start with an underscore, so ours cannot clash."""

from collections.abc import Mapping
from pathlib import Path

from dayzero.errors import DayzeroError
from dayzero.records.base import Attempt
from dayzero.records.history import History
from dayzero.records.manifest import Manifest, PlannedDeployment
from dayzero.records.rounds import RoundRecord
from dayzero.records.slots import RECORD
from dayzero.records.starts import StartRecord
from dayzero.study.deployments import Deployment

TABLES = ("summary.csv", "checks.csv", "rounds.csv", "comparisons.csv", "findings.csv")
RECOMMENDATION = "recommendation.json"
"""Written with the tables, if the study has a goal."""


class ResultsDir:
    """The folder results/<study>.

    `renamed` maps each deployment whose results have yet to move to the name that they are stored under.
    """

    def __init__(self, folder: Path, renamed: Mapping[str, str] | None = None) -> None:
        self.folder, self.renamed = folder, renamed or {}
        self.report_dir = folder.parent.parent / "reports" / folder.name
        self.manifest_file = folder / "manifest.json"
        self.screening_file = folder / "screening.json"
        """What became of each candidate of a sweep."""
        self.study_file = folder / "_study" / "study.yaml"
        """A copy of the study file, without its secrets."""
        self.lock_file = self.study_file.with_suffix(".lock")
        self.author_dir = folder / "_study" / "report"
        """Copies of the author's text, pictures and notebooks, which `Manifest.report` lists."""
        self.inputs_dir = folder / "_study" / "inputs"
        """Copies of the small files that the study names. See records/inputs.py."""

    @classmethod
    def of(cls, study: str, renamed: Mapping[str, str] | None = None) -> "ResultsDir":
        return cls(Path("results", study), renamed)

    def deployment_dir(self, deployment: str) -> Path:
        return self.folder / self.renamed.get(deployment, deployment)

    def manifest(self) -> Manifest:
        if not self.manifest_file.exists():
            raise DayzeroError(f"{self.folder} holds no results; run or import the study first")
        return Manifest.read(self.manifest_file)

    def screening_starts(self, deployment: str) -> list[str]:
        """The starts that have served one of its screening rounds."""
        copies = map(RoundRecord.read_if_whole, self.deployment_dir(deployment).glob("[!_]*/screening.json"))
        return sorted({copy.start for copy in copies if copy})

    def attempts(self, deployment: str, folders: str = "*") -> list[Attempt]:
        """Every attempt in those of its folders that match, whatever it was made for."""
        files = self.deployment_dir(deployment).glob(f"{folders}/attempts/*/{RECORD}")
        return list(filter(None, map(Attempt.read_if_whole, files)))

    def last_plan(self, deployment: str) -> PlannedDeployment | None:
        manifest = Manifest.read_if_whole(self.manifest_file)
        if manifest is None or manifest.imported:
            return None
        stored_as = self.deployment_dir(deployment).name
        return next((plan for plan in manifest.deployments if plan.name == stored_as), None)

    def history_file(self, deployment: str) -> Path:
        return self.deployment_dir(deployment) / "_history.json"

    def history(self, deployment: str) -> History:
        """Read a deployment's history. Without that file, as in version 0.1, use the last run's manifest."""
        stored = History.read_if_whole(self.history_file(deployment)) or History()
        # That of 0.2 lacks some of what the manifest has.
        plan = None if stored.latest else self.last_plan(deployment)
        return stored.including(plan) if plan else stored

    def server_key(self, deployment: Deployment) -> str:
        """The key that the deployment's starts and results have here."""
        return self.history(deployment.name).key_of(deployment)

    def probes_file(self, deployment: str) -> Path:
        """A StartRecord with what the probes found ahead of the last run's rounds."""
        return self.deployment_dir(deployment) / "_probes.json"

    def start_dir(self, deployment: str, start: str) -> Path:
        """Holds start.json, telemetry.jsonl, and <process>.log for each process."""
        return self.deployment_dir(deployment) / "_starts" / start

    def starts(self, deployment: str) -> list[StartRecord]:
        """Every start, oldest first. One that failed in preparation has an `error` and no `launched_at`."""
        files = self.deployment_dir(deployment).glob("_starts/*/start.json")
        starts = [StartRecord.read_if_whole(file) for file in files]
        return sorted((start for start in starts if start), key=lambda start: start.began_at)
