"""The outputs of the jobs that build the report, and whether they are still up to date."""

import hashlib
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from dayzero.errors import DayzeroError
from dayzero.files import bundled
from dayzero.records.layout import RECOMMENDATION, TABLES, ResultsDir
from dayzero.report.export.author_files import AuthorFiles
from dayzero.report.export.folder import ReportFolder
from dayzero.study.schema import Study


class ReportFiles:
    def __init__(self, study: Study, text: str, overrides: list[str]) -> None:
        self._study, self._source = study, (str(study.file), text, overrides)
        self._results = results = ResultsDir.of(study.study)
        tables = [*TABLES, RECOMMENDATION] if study.goal else TABLES
        notebooks = [f"{name}.ipynb" for name in study.report.all_notebook_names]
        self.tables = [results.folder / name for name in tables]
        self.executed = Path(".dayzero", "notebooks", study.study)
        """Where the notebooks' jobs write. Not in the report, as Snakemake deletes a job's output first."""
        self.notebooks = [self.executed / name for name in notebooks]
        self.pages = [results.report_dir / name for name in ("index.html", *notebooks)]
        """The files of the report that a workflow can ask for."""
        self.marker = Path(".dayzero", "tables", study.study)
        """Exists if the report need not be built again while the answer is current."""
        self.answer = Path(".dayzero", "answers", study.study)

    def report_is_whole(self) -> bool:
        """Whether the last build came to its end, and none of its notebooks has been deleted."""
        return not ReportFolder(self._results.report_dir).is_outdated and all(map(Path.exists, self.pages))

    def tables_are_current(self) -> bool:
        """Whether nothing that the report is made from has changed since the tables were written."""
        return all(map(Path.exists, [self.marker, *self.tables])) and self.current_answer() is not None

    def current_answer(self) -> str | None:
        """Read the stored answer, unless something that it was made from has changed since."""
        # Snakemake would ignore an error here, and take the last tables. The run raises it when it begins.
        with suppress(DayzeroError, OSError):
            fingerprint, _, answer = self.answer.read_text("utf-8").partition("\n")
            if fingerprint == self.fingerprint():
                return answer
        return None

    def fingerprint(self) -> str:
        """Hash what the report is made from: the author's files by content, and others by their times."""
        study, results = self._study, self._results
        digest = hashlib.sha256(repr((version("dayzero"), *self._source)).encode())
        digest.update(results.manifest_file.read_bytes())
        digest.update(b"".join(AuthorFiles(study, results).contents.values()))
        folders = map(results.deployment_dir, study.deployments)
        records = (file for folder in folders for file in folder.glob("*/**/*.json*"))
        for file in sorted([study.lock_file, *bundled("notebooks").glob("*.ipynb"), *records]):
            with suppress(FileNotFoundError):
                status = file.stat()
                digest.update(repr((str(file), status.st_size, status.st_mtime_ns)).encode())
        return digest.hexdigest()
