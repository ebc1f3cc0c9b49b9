"""Removes the metadata of an author's pictures. What the pixels show cannot be scrubbed."""

import base64
import io
import re
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from PIL import Image, ImageOps, ImageSequence

from dayzero.publishing.private import PrivateValues, Refusal
from dayzero.publishing.prose import require_public
from dayzero.report.export.pictures import checked_picture

_METADATA = {"exif", "xmp", "comment", "photoshop"}
_APPEARANCE = ("transparency", "icc_profile", "loop")
_BREAK, _DIGITS = r"(?:\s|\\n|&#10;)", r"[A-Za-z0-9+/=]++"
_EMBEDDED = re.compile(
    rf"(?:iVBORw0KGgo|/9j/|R0lGOD|UklGR){_DIGITS}(?:(?:{_BREAK}++{_DIGITS})++(?={_BREAK}*+\\?[\"']))?"
)
"""A PNG, a JPEG, a GIF or a WebP picture in base64. Inside quotes, it may be broken into lines."""
_SVG_DRAWING = {"d", "points", "transform", "style", "href"}
"""Attributes that hold no words, and whose numbers may look like addresses."""


def scrubbed_picture(path: Path, private: PrivateValues) -> bytes:
    content = path.read_bytes()
    if path.suffix == ".svg":
        drawing = checked_svg(content, f"the text of {path.name}", private)
        return with_embedded_scrubbed(drawing).encode()
    return _without_metadata(content)


def with_embedded_scrubbed(document: str) -> str:
    """Remove the metadata of each picture that a text, a notebook or an SVG holds in base64."""

    def scrubbed(match: re.Match[str]) -> str:
        try:
            content = base64.b64decode(re.sub(_BREAK, "", match[0]))
            cleaned = _without_metadata(content)
        except (ValueError, OSError):  # it only begins like a picture
            return match[0]
        return match[0] if cleaned == content else base64.b64encode(cleaned).decode()

    return _EMBEDDED.sub(scrubbed, document)


def require_no_metadata(encoded: str, place: str) -> None:
    """Check a picture that the author's code has shown. A chart's note of its software is harmless."""
    with suppress(ValueError, OSError), Image.open(io.BytesIO(base64.b64decode(encoded))) as image:
        if found := sorted(_METADATA & image.info.keys()):
            raise Refusal(f"{place} is a picture with metadata ({found[0]}); show it from a Markdown cell")


def _without_metadata(content: bytes) -> bytes:
    """A picture that has none is unchanged."""
    with Image.open(io.BytesIO(content)) as image:
        image.load()
        if not (_METADATA & image.info.keys() or getattr(image, "text", None)):
            return content
        kind, options = image.format, {key: image.info[key] for key in _APPEARANCE if key in image.info}
        if kind == "MPO":  # a camera's JPEG, whose further frames are previews
            kind, frames = "JPEG", [ImageOps.exif_transpose(image)]
        else:
            frames = ImageSequence.all_frames(image, ImageOps.exif_transpose)
    if len(frames) > 1:
        options |= {"append_images": frames[1:], "duration": [one.info.get("duration", 0) for one in frames]}
    for frame in frames:
        frame.info = {}
    saved = io.BytesIO()
    frames[0].save(saved, kind, quality=95, **options)
    return saved.getvalue()


def checked_svg(content: bytes, place: str, private: PrivateValues) -> str:
    """Return the drawing without comments, if its words hold nothing private."""
    try:
        drawing = content if b"<" in content else base64.b64decode(content)  # as Jupyter attaches it
        root = ElementTree.fromstring(checked_picture(drawing)[0])
    except (ValueError, ElementTree.ParseError) as error:
        raise Refusal(f"an SVG of the author's is damaged: {error}") from None
    words = list(root.itertext())
    for element in root.iter():
        words += [value for name, value in element.items() if name.rpartition("}")[2] not in _SVG_DRAWING]
    require_public("\n".join(filter(str.strip, words)), place, private)
    return ElementTree.tostring(root, encoding="unicode")
