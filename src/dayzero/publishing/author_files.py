"""Copies the author's text, pictures and notebooks into a site, if they hold nothing private."""

import html
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from dayzero.files import write_atomic
from dayzero.publishing import pictures
from dayzero.publishing.private import PrivateValues, Refusal
from dayzero.publishing.prose import require_public, without_comments
from dayzero.records.layout import ResultsDir
from dayzero.records.manifest import PlannedReport
from dayzero.report.export.author_text import read_author_text
from dayzero.report.export.notebook_files import code_cells, notebook_text, read_notebook
from dayzero.report.export.pictures import stored_stem

SOURCE_FOLDER = "source"
"""The folder of a site that has the author's files, at the paths that its study.yaml gives."""
_PICTURE_END = re.compile(r"\.(?:png|jpe?g|gif|webp|svg)\b", re.I)
_BEFORE_ADDRESS = "(<\"'=: \t\n"
_MAX_ADDRESS_LENGTH = 300


def copy_author_files(
    planned: PlannedReport, folder: Path, target: Path, private: PrivateValues
) -> PlannedReport:
    """Copy the files from `folder` into `target`, and return their new list.

    A picture's path may be private, so each is published as pictures/NUMBER, and the documents are told so.
    """
    new_names: dict[str, str] = {}

    def checked(document: str, text: str, place: str) -> str:
        for start, end, stored in reversed(list(_addresses(document, text, planned.pictures))):
            suffix = PurePosixPath(stored).suffix
            address = f"pictures/{planned.pictures.index(stored) + 1}{suffix}"
            new_names[stored] = stored_stem(document, address) + suffix
            text = text[:start] + address + text[end:]
        require_public(without_comments(text, keep_lines=True), place, private)
        return without_comments(text)

    if name := planned.text:
        text = checked(name, read_author_text(folder / name), name)
        write_atomic(target / name, pictures.with_embedded_scrubbed(text))
    for name in planned.notebooks:
        notebook = read_notebook(folder / name)
        for number, cell in enumerate(notebook.cells, 1):
            if cell.cell_type == "code":
                require_public(cell.source, f"{name}, cell {number}", private)
            else:
                cell.source = checked(name, cell.source, f"{name}, cell {number}")
            for file, attached in cell.get("attachments", {}).items():
                if drawing := attached.get("image/svg+xml"):
                    pictures.checked_svg(drawing.encode(), f"the text of {file} in {name}", private)
        write_atomic(target / name, pictures.with_embedded_scrubbed(notebook_text(notebook)))
    for name in planned.pictures:
        if name not in new_names:
            fix = "write it plainly, with its suffix"
            raise Refusal(f"the author's files do not spell out the path of {folder / name}; {fix}")
        write_atomic(target / new_names[name], pictures.scrubbed_picture(folder / name, private))
    return planned.model_copy(update={"pictures": sorted(new_names.values())})


def _addresses(document: str, text: str, stored: list[str]) -> Iterator[tuple[int, int, str]]:
    """Find the start, end and stored name of each picture's path. The name is derived from the path."""
    by_stem = {name.rpartition(".")[0]: name for name in stored}
    for match in _PICTURE_END.finditer(text):
        for start in range(max(match.start() - _MAX_ADDRESS_LENGTH, 1), match.start()):
            if text[start - 1] in _BEFORE_ADDRESS:
                stem = stored_stem(document, html.unescape(text[start : match.end()]))
                if stem in by_stem:
                    yield start, match.end(), by_stem[stem]
                    break


def require_public_outputs(path: Path, private: PrivateValues) -> None:
    """Check what an executed notebook of the author's printed."""
    for cell in code_cells(read_notebook(path)):
        first_line = cell.source.strip().partition("\n")[0]
        place = f"the output of “{first_line}” in {path.name}"
        for output in cell.outputs:
            printed = output.get("text") or output.get("evalue", "")
            for kind, content in {"text/plain": printed, **output.get("data", {})}.items():
                if kind == "image/svg+xml":
                    pictures.checked_svg(content.encode(), place, private)
                elif kind.startswith("image/"):
                    pictures.require_no_metadata(content, place)
                else:
                    require_public(str(content), place, private)


def report_key(planned: PlannedReport) -> dict[str, object]:
    """The `report:` key of a site's study.yaml."""
    key = {
        "text": planned.text and f"{SOURCE_FOLDER}/{planned.text}",
        "standalone": planned.standalone,
        "notebooks": [f"{SOURCE_FOLDER}/{name}" for name in planned.notebooks],
    }
    return {name: value for name, value in key.items() if value}


def source_files(published: ResultsDir) -> dict[str, bytes]:
    """The files that `report_key` names, with their pictures, by their paths in the site."""
    files = {}
    for name in published.manifest().report.files:
        # A stored picture's name is its address with a digest added.
        address = re.sub(r"^(pictures/.*)-[0-9a-f]{8}(?=\.\w+$)", r"\1", name)
        files[f"{SOURCE_FOLDER}/{address}"] = (published.author_dir / name).read_bytes()
    return files
