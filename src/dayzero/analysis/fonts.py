"""Which fonts figures use, and what becomes of text that none of them can draw."""

import re
import unicodedata
from contextlib import suppress
from functools import cache
from pathlib import Path

from matplotlib import font_manager

from dayzero.analysis.wording import printable

_BASE = "DejaVu Sans"  # ships with matplotlib
_CJK = (
    "Noto Sans CJK SC", "Noto Sans SC", "Source Han Sans SC", "Source Han Sans CN", "PingFang SC",
    "Hiragino Sans GB", "Microsoft YaHei", "WenQuanYi Micro Hei", "WenQuanYi Zen Hei", "Noto Sans CJK JP",
    "SimHei", "Droid Sans Fallback", "Arial Unicode MS",
)  # fmt: skip


@cache
def families() -> tuple[str, ...]:
    # matplotlib's list is a cache, which knows nothing of fonts installed or removed since.
    manager = font_manager.fontManager
    for file in sorted({*font_manager.findSystemFonts()} - {font.fname for font in manager.ttflist}):
        with suppress(OSError, RuntimeError, ValueError):  # bitmap fonts and broken files
            manager.addfont(file)
    installed = {font.name for font in manager.ttflist if Path(font.fname).exists()}
    return (_BASE, *[name for name in _CJK if name in installed][:1])


@cache
def _has_glyph(character: str) -> bool:
    files = (font_manager.findfont(font_manager.FontProperties(family=[name])) for name in families())
    return any(font_manager.get_font(file).get_char_index(ord(character)) for file in files)


def drawable(text: str, fallback: str = "") -> str:
    """The text if every character has a glyph; else the fallback, or the text less those characters."""
    text = " ".join(printable(text).split())
    if all(map(_has_glyph, text)):
        return text
    return fallback or re.sub("…+", "…", "".join(each if _has_glyph(each) else "…" for each in text))


def width(text: str) -> int:
    """In Latin letters; a Chinese character takes two."""
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in text)


def wrapped(text: str, limit: int) -> str:
    """Broken into lines at spaces, and inside a word that is too long for a line."""
    lines = [""]
    for word in text.split():
        if lines[-1] and width(f"{lines[-1]} {word}") > limit:
            lines.append("")
        for character in f" {word}" if lines[-1] else word:
            if width(lines[-1] + character) > limit:
                lines.append("")
            lines[-1] += character
    return "\n".join(lines)
