"""Compares a site's pages and figures with those that are built again from its records."""

import base64
import hashlib
import io
import json
import re
from itertools import zip_longest
from pathlib import Path
from typing import Any

from PIL import Image

from dayzero.publishing import site as sites
from dayzero.publishing.audits import charts
from dayzero.publishing.audits.outcome import Audit
from dayzero.report.export.exporters import data_address
from dayzero.study.report import SINGLE_FILE

_DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


def compare_reports(site: Path, rebuilt: Path, seal: sites.Seal, audit: Audit) -> None:
    built = (path.relative_to(rebuilt).as_posix() for path in rebuilt.rglob("*") if path.is_file())
    theirs = {name for name in sites.site_files(site) if not name.startswith("results/")}
    ours = {name for name in built if not name.startswith("results/")}
    same_painter = seal.painter == sites.painter()
    for name in sorted((theirs | ours) - {sites.SUMS, sites.SEAL, sites.NO_JEKYLL}):
        if name not in theirs or name not in ours:
            audit.fail(name, "it is missing" if name in ours else "it is no part of the report")
            continue
        try:
            if name.startswith("figures/"):
                problem = _figure_problem(site / name, rebuilt / name, same_painter, audit)
            else:
                problem = _file_problem(site / name, rebuilt / name)
        except (*_DAMAGE, Image.DecompressionBombError):
            problem = "it is damaged"
        if problem:
            audit.fail(name, problem)
    audit.checked["report"] += 1


def _file_problem(theirs: Path, ours: Path) -> str | None:
    if theirs.read_bytes() == ours.read_bytes():
        return None
    stated, derived = _as_text(theirs), _as_text(ours)
    return None if stated == derived else _difference(stated, derived)


def _figure_problem(theirs: Path, ours: Path, same_painter: bool, audit: Audit) -> str | None:
    """Compare a figure. If another machine drew it, only its lettering and layout may differ."""
    problem = _file_problem(theirs, ours)
    if not problem:
        if theirs.suffix == ".svg":  # a chart also has a PNG, and is counted once
            audit.checked["chart"] += 1
        return None
    if same_painter:
        return problem
    if theirs.suffix == ".svg":
        audit.checked["foreign chart"] += 1
        audit.skip("the lettering and layout of {} drawn on another kind of machine", "chart")
        return charts.svg_difference(theirs.read_bytes(), ours.read_bytes())
    drawings = [path.with_suffix(".svg") for path in (theirs, ours)]
    if all(map(Path.exists, drawings)) and drawings[0].read_bytes() == drawings[1].read_bytes():
        alike = charts.look_alike(theirs.read_bytes(), ours.read_bytes())
        return None if alike else "it is not a picture of the chart that the records give"
    audit.skip("{} of charts drawn on another kind of machine, in article.md and the notebooks", "PNG file")
    return None


def _as_text(path: Path) -> str:
    """Read a file as text, without the parts that depend on the machine that built it."""
    content = path.read_bytes()
    if path.suffix == ".png":
        return _pixels(content)
    if path.suffix in (".jpg", ".gif", ".webp"):
        return f"a picture with the hash {hashlib.sha256(content).hexdigest()[:16]}"
    if path.name == SINGLE_FILE:
        # Each of its charts is also a file in figures/, and is compared as that.
        drawings = sorted(path.parent.glob("figures/*.svg"))
        names = {data_address(file.name, file.read_bytes()): file.name for file in drawings}
        return re.sub(r'data:image/[^"]*', lambda match: names.get(match[0], match[0]), content.decode())
    if path.suffix != ".ipynb":
        return content.decode()
    notebook: dict[str, Any] = json.loads(content)
    notebook["metadata"].pop("language_info", None)
    # Each picture of our notebooks is also a file in figures/, and is compared as that.
    figures = {_pixels(file.read_bytes()): file.name for file in sorted(path.parent.glob("figures/*.png"))}
    for output in (output for cell in notebook["cells"] for output in cell.get("outputs", ())):
        if "image/png" in (data := output.get("data", {})):
            pixels = _pixels(base64.b64decode("".join(data["image/png"])))
            data["image/png"] = figures.get(pixels, pixels)
    return json.dumps(notebook, indent=0, sort_keys=True, ensure_ascii=False)


def _pixels(png: bytes) -> str:
    with Image.open(io.BytesIO(png), formats=["PNG"]) as image:
        digest = hashlib.sha256(repr(image.size).encode() + image.convert("RGBA").tobytes())
    return f"a picture with the pixels {digest.hexdigest()[:16]}"


def _difference(theirs: str, ours: str) -> str:
    index = next(index for index, (one, other) in enumerate(zip_longest(theirs, ours)) if one != other)
    shown = (" ".join(text[max(index - 50, 0) : index + 30].split()) for text in (theirs, ours))
    return "it has “{}”, where the records give “{}”".format(*shown)
