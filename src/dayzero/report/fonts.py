"""Which fonts figures use, and what becomes of text that none of them can draw."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from matplotlib import font_manager
from rich.cells import cell_len

from dayzero.wording import printable

_BASE = "DejaVu Sans"  # ships with matplotlib
_CJK = (
    "Noto Sans CJK SC",
    "Noto Sans SC",
    "Source Han Sans SC",
    "Source Han Sans CN",
    "PingFang SC",
    "Hiragino Sans GB",
    "Microsoft YaHei",
    "WenQuanYi Micro Hei",
    "WenQuanYi Zen Hei",
    "Noto Sans CJK JP",
    "SimHei",
    "Droid Sans Fallback",
    "Arial Unicode MS",
)


@cache
def families() -> tuple[str, ...]:
    """Return the base font, and the preferred CJK font if one is installed."""
    # matplotlib's list is a cache, which knows nothing of fonts installed or removed since.
    manager = font_manager.fontManager
    for file in sorted({*font_manager.findSystemFonts()} - {font.fname for font in manager.ttflist}):
        with suppress(OSError, RuntimeError, ValueError):  # bitmap fonts and broken files
            manager.addfont(file)
    installed = {font.name for font in manager.ttflist if Path(font.fname).exists()}
    for name in _CJK:
        if name in installed:
            return _BASE, name
    return (_BASE,)


@cache
def _has_glyph(character: str) -> bool:
    files = (font_manager.findfont(font_manager.FontProperties(family=[name])) for name in families())
    return any(font_manager.get_font(file).get_char_index(ord(character)) for file in files)


def drawable(text: str, fallback: str = "") -> str:
    """Return text that can be drawn. If a glyph is missing, use the fallback, or else put "…" for it."""
    text = " ".join(printable(text).split())
    if all(map(_has_glyph, text)):
        return text
    if fallback:
        return fallback
    return re.sub("…+", "…", "".join(character if _has_glyph(character) else "…" for character in text))


def wrapped(text: str, limit: int) -> str:
    """Break text into lines at spaces, and inside a word that is too long. A Chinese letter counts as two."""
    lines = [""]
    for word in text.split():
        if lines[-1] and cell_len(f"{lines[-1]} {word}") > limit:
            lines.append("")
        separator = " " if lines[-1] else ""
        for character in separator + word:
            if cell_len(lines[-1] + character) > limit:
                lines.append("")
            lines[-1] += character
    return "\n".join(lines)
