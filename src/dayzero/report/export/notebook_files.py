"""Reads notebooks from anywhere, finds their sections, and writes them without traces of the machine."""

import json
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from dayzero.errors import DayzeroError
from dayzero.files import bundled
from dayzero.study.report import NOTEBOOKS

OPENING = "opening"
METHOD = "method"
MAX_NOTEBOOK_BYTES = 50 * 2**20
_WRONG_STRUCTURE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
_KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}


def read_limited(path: Path, limit: int, kind: str) -> bytes:
    """Read a file of the author's. `kind` is what it should be, such as "a notebook"."""
    if not path.is_file():
        raise DayzeroError(f"{path}: no such file; expected {kind}")
    if path.stat().st_size > limit:
        size = f"{limit // 2**20} MiB" if limit >= 2**20 else f"{limit // 2**10} KiB"
        raise DayzeroError(f"{path}: larger than the limit of {size} for {kind}")
    return path.read_bytes()


def read_notebook(path: Path, limit: int = MAX_NOTEBOOK_BYTES) -> NotebookNode:
    content = read_limited(path, limit, "a notebook")
    try:
        notebook: NotebookNode = nbformat.convert(nbformat.reader.reads(content.decode("utf-8-sig")), 4)  # type: ignore[no-untyped-call]
        notebook.nbformat_minor = 5
        _remove_traces(notebook)
        with warnings.catch_warnings(action="ignore"):
            nbformat.validate(notebook, relax_add_props=True)
    except (*_WRONG_STRUCTURE, nbformat.ValidationError) as error:
        cause = str(error).partition("\n")[0][:120]
        raise DayzeroError(
            f"{path}: not a valid notebook ({cause}); open it in Jupyter and save it"
        ) from None
    return notebook


def notebook_text(notebook: NotebookNode) -> str:
    _remove_traces(notebook)
    return nbformat.v4.writes(notebook) + "\n"  # type: ignore[no-untyped-call, no-any-return]


def read_source(path: Path) -> NotebookNode:
    """Read a notebook without the outputs and metadata of earlier runs, for the ordinary Python kernel."""
    notebook = read_notebook(path)
    language = str(notebook.metadata.get("kernelspec", {}).get("language", "python"))
    if not language.lower().startswith("python"):
        raise DayzeroError(f"{path}: written in {json.dumps(language)}; a report runs only Python notebooks")
    notebook.metadata = {"kernelspec": _KERNEL, "language_info": {"name": "python"}}
    for cell in code_cells(notebook):
        cell.outputs, cell.execution_count = [], None
    return notebook


def _remove_traces(notebook: NotebookNode) -> None:
    """Keep only the cells' tags, replace their random ids, and count them as if they had run alone."""
    for position, cell in enumerate(notebook.cells):
        cell.id = f"cell-{position}"
        cell.metadata = {"tags": cell.metadata.tags} if cell.metadata.get("tags") else {}
    for number, cell in enumerate(code_cells(notebook), 1):
        for node in (cell, *cell.outputs):
            if node.get("execution_count"):
                node.execution_count = number


def code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def tag_value(cell: NotebookNode, prefix: str) -> str:
    """What follows the prefix in the cell's first tag that has it, or ""."""
    tags = cell.metadata.get("tags", ())
    return next((tag.removeprefix(prefix) for tag in tags if tag.startswith(prefix)), "")


def has_tag(cell: NotebookNode, tag: str) -> bool:
    return tag in cell.metadata.get("tags", ())


@dataclass(frozen=True)
class Section:
    """The cells from one that is tagged `section:NAME` to the next such cell."""

    name: str
    """Empty for cells outside any section."""
    cells: list[NotebookNode]

    @property
    def page_cells(self) -> list[NotebookNode]:
        return [cell for cell in self.cells if not has_tag(cell, "notebook-only")]

    @property
    def shows_nothing(self) -> bool:
        return bool(self.name) and not any(cell.get("outputs") for cell in self.page_cells)


def sections(notebook: NotebookNode) -> list[Section]:
    found = [Section("", [])]
    for cell in notebook.cells:
        name = tag_value(cell, "section:")
        if name:
            # A section that begins with code may have a heading for Jupyter just above it.
            above = found[-1].cells
            is_remark = above and above[-1].cell_type == "markdown" and has_tag(above[-1], "notebook-only")
            is_introduced = is_remark and name != OPENING and cell.cell_type == "code"
            found.append(Section(name, [above.pop()] if is_introduced else []))
        found[-1].cells.append(cell)
        # The article leaves out the openings of its chapters, so a cell added below must not belong to one.
        if name == OPENING:
            found.append(Section("", []))
    return found


def drop_empty_sections(executed: NotebookNode) -> None:
    """Remove each section that showed nothing, except its cells tagged `setup`, which later ones need."""
    executed.cells = [
        cell
        for section in sections(executed)
        for cell in section.cells
        if not section.shows_nothing or has_tag(cell, "setup")
    ]


@cache
def section_names() -> list[str]:
    """The generated sections that a text can place."""
    notebooks = [read_notebook(bundled("notebooks") / f"{name}.ipynb") for name in NOTEBOOKS]
    names = [section.name for notebook in notebooks for section in sections(notebook)]
    return [name for name in names if name not in ("", OPENING)]
