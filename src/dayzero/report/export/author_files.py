"""Checks the author's text, pictures and notebooks, and copies them into the results folder.

A report then needs only that folder. The libraries for this are imported only if the study has such files.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from dayzero.errors import DayzeroError
from dayzero.records.layout import ResultsDir
from dayzero.records.manifest import PlannedReport
from dayzero.report.blocks import Part
from dayzero.report.export.folder import write_files
from dayzero.study.report import ImportedStudy, page_name
from dayzero.study.schema import Study

MAX_PICTURES = 100


def store_author_files(study: Study | ImportedStudy, results: ResultsDir) -> PlannedReport:
    """Replace the copies in `results.author_dir`. After an error, the earlier copies are as they were."""
    read = AuthorFiles(study, results)
    write_files(results.author_dir, read.contents)
    for path in sorted(results.author_dir.rglob("*")):
        if path.is_file() and path.relative_to(results.author_dir).as_posix() not in read.contents:
            path.unlink()
    return read.planned


class AuthorFiles:
    """Reads the files that a study's `report:` key names, and finds the mistakes that need no results."""

    def __init__(self, study: Study | ImportedStudy, results: ResultsDir) -> None:
        self._study, self._results, report = study, results, study.report
        self._pictures: set[str] = set()
        self.contents: dict[str, bytes] = {}
        """Each file by the name of its copy."""
        self.planned = PlannedReport(
            text=self._read_text(self._locate(report.text)) if report.text else None,
            notebooks=[self._read_notebook(written) for written in report.notebooks],
            pictures=sorted(self._pictures),
            standalone=report.standalone,
        )

    def _locate(self, written: str) -> Path:
        path = self._study.locate(written)
        for folder in (self._results.report_dir, self._results.author_dir):
            if path.resolve().is_relative_to(folder.resolve()):
                raise DayzeroError(f"{path}: each build overwrites {folder}; move it beside the study file")
        return path

    def _read_text(self, path: Path) -> str:
        from dayzero.report.export.author_text import TextFunctions, read_author_text

        study, text = self._study, read_author_text(path)
        if isinstance(study, Study):
            cases = {name: [case.name for case in one.matrix] for name, one in study.deployments.items()}
        else:
            plans = self._results.manifest().deployments
            cases = {plan.name: [case.name for case in plan.cases] for plan in plans}
        cells = {name: {case: dict[str, object]() for case in own} for name, own in cases.items()}
        pages = dict.fromkeys(study.report.all_notebook_names, ())
        functions = TextFunctions(cells, pages, goal=study.goal if isinstance(study, Study) else None)
        name = (re.sub(r"\W+", "-", path.stem).strip("-_")[:64] or "text") + ".md"
        self.contents[name] = text.encode()
        self._read_pictures(functions.fill_in(text, str(path)), path, name, text.split("\n"))
        return name

    def _read_notebook(self, written: str) -> str:
        from dayzero.report.export.notebook_files import notebook_text, read_source

        path, name = self._locate(written), f"{page_name(written)}.ipynb"
        notebook = read_source(path)
        self.contents[name] = notebook_text(notebook).encode()
        for cell in notebook.cells:
            if cell.cell_type == "markdown":
                self._read_pictures([cell.source], path, name)
        return name

    def _read_pictures(self, parts: list[Part], document: Path, name: str, text: Sequence[str] = ()) -> None:
        """Read the pictures that the parts of a document show. An error names one of the lines in `text`."""
        from dayzero.report.export.author_text import text_blocks
        from dayzero.report.export.pictures import read_picture, stored_stem

        addresses: list[str] = []
        place = str(document)
        try:
            text_blocks(parts, addresses.append)
            for address in dict.fromkeys(addresses):
                if not address or address.startswith(("data:", "attachment:")):
                    continue
                relative = unquote(address)
                lines = [number for number, line in enumerate(text, 1) if relative in unquote(line)]
                place = f"{document}, line {lines[0]}" if lines else str(document)
                if Path(relative).is_absolute():
                    raise DayzeroError(f"{relative}: write the path of a picture relative to this file")
                content, suffix = read_picture(document.parent / relative)
                self.contents[stored := stored_stem(name, address) + suffix] = content
                self._pictures.add(stored)
                if len(self._pictures) > MAX_PICTURES:
                    raise DayzeroError(f"the report has more than the limit of {MAX_PICTURES} pictures")
        except DayzeroError as error:
            raise DayzeroError(f"{place}: {error}") from None
