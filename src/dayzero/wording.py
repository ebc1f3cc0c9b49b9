"""Small helpers that put numbers, lists and outside text into sentences."""

import math
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from string import Formatter
from typing import Any, TypeVar

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
NONE = "–"
"""Stands in a table where there is no value."""
_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# Control characters, and the marks that would reverse the direction of the text after them.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_OPTIONAL = re.compile(r"\[\[(?P<text>[^{]*\{(?P<name>\w+).*?)\]\]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", _ESCAPE_SEQUENCE.sub("", re.sub(r"\r\n?", "\n", text)))


def fixed(value: float | None, decimals: int) -> str:
    """Format a number with that many decimals, or with more if it would have under two significant digits."""
    if value is None or not math.isfinite(value):
        return NONE
    if value and decimals:
        decimals = min(6, max(decimals, 1 - math.floor(math.log10(abs(value)))))
    return f"{value:.{decimals}f}"


def significant(value: float) -> str:
    """Format with three significant digits, and no exponent."""
    decimals = max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def money(value: float | None, currency: str | None) -> str:
    """Such as "$0.81" or "12.50 CNY"."""
    if value is None or math.isnan(value):
        return NONE
    amount = f"{value:,.2f}" if value >= 0.1 else significant(value)
    return f"${amount}" if currency == "USD" else f"{amount} {currency or ''}".rstrip()


def percent(share: float) -> str:
    return f"{fixed(share * 100, 0 if abs(share) >= 0.0995 else 1)}%"


def signed_percent(share: float) -> str:
    if not math.isfinite(share):
        return NONE
    return f"+{percent(share)}" if share > 0 else percent(share)


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f}".removesuffix(".0") + " s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 120:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if rest else f"{minutes} min"


def rough_duration(seconds: float) -> str:
    """Word an estimate: in whole seconds, or from one minute on in whole minutes."""
    if seconds < 60:
        return f"{max(round(seconds), 1)} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def tokens(length: int) -> str:
    """4096 is 4K, as in context lengths."""
    for size, suffix in ((1024**2, "M"), (1024, "K")):
        if length and length % size == 0:
            return f"{length // size}{suffix}"
    return f"{length:,}"


def count(number: int, noun: str, plural: str = "") -> str:
    if number == 1:
        return f"{number:,} {noun}"
    return f"{number:,} {plural or noun + 's'}"


def listing(items: Iterable[str], limit: int = 6) -> str:
    """Join distinct items as "a, b and c". Past the limit, say how many more there are."""
    names = list(dict.fromkeys(items))
    if len(names) > limit + 1:
        names = [*names[:limit], f"{len(names) - limit:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def brief(text: str, limit: int = 240) -> str:
    """The first line of a message, fit to stand inside a sentence."""
    line = text.strip().partition("\n")[0].rstrip(" .:")
    return line if len(line) <= limit else re.sub(r"[\s,;:]+\S{0,20}$", "", line[:limit]) + " […]"


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Group items by a key. The groups are in order of first appearance."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


class _Sentences(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        name, _, argument = format_spec.partition(" ")
        if name in _FORMATS:
            return _FORMATS[name](value, *([int(argument)] if argument else []))
        return count(round(value), argument) if name == "count" else format(value, format_spec)


_FORMATS: dict[str, Callable[..., str]] = {
    "list": listing,
    "brief": brief,
    "percent": percent,
    "duration": duration,
    "rough_duration": rough_duration,
    "significant": significant,
    "range": lambda ends: " to ".join(map(str, dict.fromkeys(ends))),
}


def fill(template: str, values: Mapping[str, object]) -> str:
    """Fill a template as `str.format` does, with more formats.

    `{n:count round}` gives "3 rounds", `{names:list}` "a, b and c", and `{ends:range}` "3 to 5". `percent`,
    `duration`, `rough_duration`, `significant` and `brief` are the functions of those names.
    `list` and `brief` may be followed by a limit. A part such as `[[ during {names:list}]]` is left out
    if its first value is absent, None or empty.
    """

    def optional(part: re.Match[str]) -> str:
        value = values.get(part["name"])
        return part["text"] if value or isinstance(value, int | float) else ""

    return _Sentences().vformat(_OPTIONAL.sub(optional, template), (), values)
