"""A report's folder, which may also hold a user's own files. Only what dayzero wrote is ever removed."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from dayzero.errors import DayzeroError
from dayzero.files import is_regular, locked, require_replaceable, write_atomic
from dayzero.progress import Say
from dayzero.study.report import NOTEBOOKS

FILE_LIST = ".dayzero-files.json"
"""Has the hash of each file that the last build wrote."""
OUTDATED = "OUTDATED.txt"
"""Lies beside a report from when its tables are written again until a new report takes its place."""
EDITED_FOLDER = "edited"
"""Holds the files that a user had changed, in a numbered folder for each build that found some."""
AUTHOR_FOLDER = "author"
"""Holds the author's pictures, and the figures of the author's notebooks."""
Files = Mapping[str, str | bytes]


def page_file(notebook: str) -> str:
    return "index.html" if notebook == "summary" else f"{notebook}.html"


_ALWAYS_OURS = [*map(page_file, NOTEBOOKS), "article.md", *(f"{name}.ipynb" for name in NOTEBOOKS)]


def write_files(folder: Path, files: Files) -> None:
    for name, content in files.items():
        write_atomic(folder / name, content)


@dataclass(frozen=True)
class ReportFolder:
    """A new report is built in a folder of its own, and takes the last one's place only when it is whole."""

    path: Path

    @property
    def is_outdated(self) -> bool:
        return (self.path / OUTDATED).exists()

    def mark_outdated(self) -> None:
        if (self.path / "index.html").exists():
            text = "This report is older than the results. `dayzero report` builds it again.\n"
            write_atomic(self.path / OUTDATED, text)

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """Lock the folder, and give an empty one to build in. It is inside, to be on the same file system."""
        self.path.mkdir(parents=True, exist_ok=True)
        draft = self.path / ".dayzero-draft"
        with locked(self.path):
            shutil.rmtree(draft, ignore_errors=True)  # that of a build that was killed
            draft.mkdir()
            try:
                yield draft
            finally:
                shutil.rmtree(draft, ignore_errors=True)

    def swap_in(self, draft: Path, say: Say) -> None:
        """Put a draft's files in place of the last report's. One that the user has changed is set aside."""
        files = sorted(file for file in draft.rglob("*") if file.is_file())
        new = {file.relative_to(draft).as_posix(): sha256_of(file) for file in files}
        last = self._listed()
        for name in new:
            require_replaceable(self.path / name)
            if (parent := (self.path / name).parent) != self.path and parent.is_symlink():
                raise DayzeroError(f"{parent} is a link, and the report needs a folder there; move it away")
        present = {name: sha256_of(self.path / name) for name in sorted({*last, *new}) if self._holds(name)}
        edited = [name for name, found in present.items() if found not in (last.get(name), new.get(name))]
        for name in edited:
            if name not in last and "/" not in name:
                raise DayzeroError(f"the report would overwrite your file {self.path / name}; move it away")
        self.mark_outdated()
        self._set_aside(edited, say)
        for name in present.keys() - new.keys():
            (self.path / name).unlink(missing_ok=True)
        # The list comes first, so that it also covers a swap that is killed.
        write_atomic(self.path / FILE_LIST, json.dumps(new, indent=1) + "\n")
        for name in sorted(new, key=lambda name: name == "index.html"):
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).replace(self.path / name)
        (self.path / OUTDATED).unlink(missing_ok=True)
        for folder in (f"{AUTHOR_FOLDER}/figures", f"{AUTHOR_FOLDER}/pictures", AUTHOR_FOLDER):
            with suppress(OSError):
                (self.path / folder).rmdir()

    def _set_aside(self, names: list[str], say: Say) -> None:
        folders = (self.path / EDITED_FOLDER / str(number) for number in count(1))
        aside = next(folder for folder in folders if not folder.exists())
        for name in names:
            (aside / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).rename(aside / name)
        if names:
            say(f"report: these may have your edits, so they are kept in {aside}: {', '.join(names)}")

    def _listed(self) -> dict[str, str]:
        """The hash of each file of the last report. It is empty where it is not known."""
        hashes = dict.fromkeys(_ALWAYS_OURS, "")
        with suppress(FileNotFoundError, ValueError, AttributeError, TypeError):
            for name, entry in json.loads((self.path / FILE_LIST).read_bytes()).items():
                # 0.2 listed the names of each step's files.
                hashes |= {name: entry} if isinstance(entry, str) else dict.fromkeys(map(str, entry), "")
        return hashes

    def _holds(self, name: str) -> bool:
        """Whether there is such a file here. The list may be a stranger's, and lead out of the folder."""
        file = self.path / name
        return is_regular(file) and file.resolve() == self.path.resolve() / name.lstrip("/")


def sha256_of(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
