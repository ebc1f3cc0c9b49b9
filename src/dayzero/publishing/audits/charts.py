"""Compares charts that another machine drew, by the marks and the numbers in their SVG."""

import io
import re
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops
from rich.cells import cell_len

Points = NDArray[np.float64]
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")
_TOLERANCE = 0.004
"""A share of the axes' width and height: about one pixel, the amount by which matplotlib simplifies lines."""
_MAX_POINTS = 5000
_BLOCK_PIXELS = 4
_MAX_SHADE = 48


class _Mark(NamedTuple):
    """A bar, a line or a marker."""

    style: str
    points: Points
    """From 0 to 1 across its axes, so that the size of the lettering around them does not matter."""


def svg_difference(theirs: bytes, ours: bytes) -> str | None:
    """How two charts differ, apart from their layout and the shapes of their letters."""
    try:
        (stated_texts, stated), (texts, derived) = _read(theirs), _read(ours)
    except (ElementTree.ParseError, ValueError, LookupError, RecursionError):
        return "it is not a chart that dayzero drew"
    # Chinese letters become "…" where no font has them, and then only the numbers must agree.
    if any("…" in text or cell_len(text) > len(text) for text in texts):
        stated_texts, texts = _numbers_among(stated_texts), _numbers_among(texts)
    if stated_texts != texts:
        return "its labels are not those that the records give"
    if len(stated) != len(derived):
        return f"it has {len(stated)} marks, where the records give {len(derived)}"
    for one, other in zip(stated, derived, strict=True):
        distance = max(_distance(one.points, other.points), _distance(other.points, one.points))
        if one.style != other.style or not distance <= _TOLERANCE:
            return "a bar, a line or a marker is not where the records put it"
    return None


def look_alike(theirs: bytes, ours: bytes) -> bool:
    """Whether two PNG files with the same layout differ only in the smoothing of their edges."""
    one, other = (Image.open(io.BytesIO(png), formats=["PNG"]) for png in (theirs, ours))
    if one.size != other.size:
        return False
    blocks = (image.convert("RGB").reduce(_BLOCK_PIXELS) for image in (one, other))
    return int(np.asarray(ImageChops.difference(*blocks)).max()) <= _MAX_SHADE


def _numbers_among(texts: list[str]) -> list[str]:
    return [text for text in texts if _NUMBER.fullmatch(text.replace(",", ""))]


def _read(svg: bytes) -> tuple[list[str], list[_Mark]]:
    """Parse a chart into its labels and its marks. matplotlib clips each mark to its axes."""
    root = ElementTree.fromstring(svg)
    boxes = {
        f"url(#{clip.get('id')})": [float(clip[0].attrib[key]) for key in ("x", "y", "width", "height")]
        for clip in root.iterfind(".//{*}clipPath")
    }
    texts, marks = [], []
    for tag, element, clip in _drawn(root, ""):
        if tag == "text":
            texts.append("".join(element.itertext()).strip())
        elif clip and tag != "g":
            place = element.get("d", "") if tag == "path" else f"{element.get('x', 0)} {element.get('y', 0)}"
            points, box = np.array(_NUMBER.findall(place), float).reshape(-1, 2), boxes[clip]
            if len(points) > _MAX_POINTS:
                raise ValueError(f"our charts have no line with more than {_MAX_POINTS} points")
            colours = " ".join(re.findall(r"#[0-9a-f]{6}|none", element.get("style", "")))
            if len(points):
                marks.append(_Mark(colours, np.clip((points - box[:2]) / box[2:], 0, 1)))
    return texts, marks


def _drawn(element: ElementTree.Element, clip: str) -> Iterator[tuple[str, ElementTree.Element, str]]:
    """Each element that is shown, with its tag and the box that clips it."""
    tag, clip = element.tag.rpartition("}")[2], element.get("clip-path") or clip
    if tag not in ("svg", "g", "defs", "path", "use", "text"):
        raise ValueError(f"matplotlib draws no {tag} in our charts")
    if tag != "defs":
        yield tag, element, clip
        for child in () if tag == "text" else element:
            yield from _drawn(child, clip)


def _distance(points: Points, line: Points) -> float:
    """How far the farthest of the points is from a line through several points."""
    starts, steps = line, np.diff(line, axis=0, append=line[-1:])
    lengths = np.maximum((steps**2).sum(axis=1), 1e-18)
    farthest = 0.0
    for point in points:
        along = np.clip(((point - starts) * steps).sum(axis=1) / lengths, 0, 1)
        nearest = np.linalg.norm(starts + along[:, None] * steps - point, axis=1).min()
        farthest = max(farthest, float(nearest))
    return farthest
